# The composed risk, taken apart into the risk of each layer.
include: base.yaml
figure: fig3
grid:
  task.k: [4, 16, 64]
scales:
  laptop: {grid: {task.k: [2, 8, 24]}}
  smoke: {grid: {task.k: [1, 3, 8]}}
