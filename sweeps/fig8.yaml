# Figure 2's models ignore the prompt's y when they predict layer 1.
include: fig2.yaml
figure: fig8
scales:
  fast:
    grid:
      task.k, eval.probes:
        - [4, [composed]]
        - [8, [y_zero, y_random, filtered_control]]
        - [16, [composed]]
