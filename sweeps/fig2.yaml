# Universality in k: the examples that CoT-I/O needs grow with d, and hardly with k.
include: base.yaml
figure: fig2
grid:
  task.d: [10, 20]
  task.k: [4, 8, 16]
scales:
  laptop: {grid: {task.d: [5, 10], task.k: [2, 4, 8]}}
  smoke: {grid: {task.d: [3, 6], task.k: [1, 2, 3]}}
