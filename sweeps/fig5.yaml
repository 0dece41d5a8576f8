# The three modes at three widths of the MLP.
include: tuned.yaml
figure: fig5
grid:
  mode: [icl, cot_i, cot_io]
  task.k: [4, 8, 16]
scales:
  laptop: {grid: {task.k: [2, 4, 8]}}
  smoke: {grid: {task.k: [1, 2, 3]}}
