# The composed risk, taken apart into the risk of each layer.
include: tuned.yaml
figure: fig3
grid:
  task.k: [4, 16, 64]
scales:
  fast: {set: {eval.probes: [composed]}}  # as in Figure 2, which shares two of the models
  laptop: {grid: {task.k: [2, 8, 24]}}
  smoke: {grid: {task.k: [1, 3, 8]}}
