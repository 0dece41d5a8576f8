# What fig6.yaml needs, on a smaller model with N = 2.
include: fig6.yaml
at_scale: fast
figure: null
seeds: [100]
set:
  model.size: 3/4/64
  train: {steps: 8000, examples: 2, curriculum: none, decay: 0.3, matrix_lr: 0.002, lr: 0.003}
  history: {points: 10, prompts: 256}
grid:
  mode: [cot_2]
  train.grow_matrices: [0, 0.6]
  model.copying: [0, 0.3]
