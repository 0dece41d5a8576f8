# Raventós et al. (2023): with enough functions in training, a model handles fresh ones.
code: [noisy.py, estimators.py]
set:
  mode: icl
  task: {kind: noisy_linear, d: 4}
  model: {size: 3/4/64, init: tuned}
  train:
    {examples: 8, steps: 1500, batch: 64, precision: bf16, optimizer: soap, matrix_lr: 0.005, lr: 0.004, beta2: 0.95,
     warmup: 50, decay: 0.5, clip: 1}
  eval.prompts: 4000
  history: {points: 3, prompts: 64}
grid:
  train.pool: [4, 32, 256, 2048]
  eval.fresh: [false, true]
seeds: [0, 1, 2]
