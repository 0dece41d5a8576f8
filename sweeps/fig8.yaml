# Figure 2's models ignore the prompt's y when they predict layer 1.
include: fig2.yaml
figure: fig8
scales:
  fast:  # the filtering probes are slow, and only d = 10, k = 8 is drawn with them
    grid:
      eval.probes: [[composed], &filtering [y_zero, y_random, filtered_control]]
    exclude:
      - {eval.probes: [composed], task.d: 10, task.k: 8}
      - {eval.probes: *filtering, task.d: 20}
      - {eval.probes: *filtering, task.k: 4}
      - {eval.probes: *filtering, task.k: 16}
