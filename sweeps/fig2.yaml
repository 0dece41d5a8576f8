# Universality in k: the examples that CoT-I/O needs grow with d, and hardly with k.
include: tuned.yaml
figure: fig2
grid:
  task.d: [10, 20]
  task.k: [4, 8, 16]
scales:
  fast:
    set: {eval.probes: [composed]}  # and per_layer; the others take twice as long again
    grid:  # twice the d needs a slower curriculum, and longer prompts at first
      task.d, train.curriculum_steps, train.grow_dims, train.stage_lengths:
        - [10, 1250, 0.33, [0.3, 0.65]]
        - [20, 1800, 0.5, [0.5, 0.65]]
  laptop: {grid: {task.d: [5, 10], task.k: [2, 4, 8]}}
  smoke: {grid: {task.d: [3, 6], task.k: [1, 2, 3]}}
