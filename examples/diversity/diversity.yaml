# Raventós et al. (2023): with enough functions in training, a model handles fresh ones.
code: [noisy.py, estimators.py]
figure: analysis.py
claims: analysis.py
set:
  mode: icl
  task: {kind: noisy_linear, d: 8}
  model: {size: 3/4/64, init: tuned}
  train:
    {examples: 16, steps: 2000, batch: 48, optimizer: soap, matrix_lr: 0.005, lr: 0.004,
     beta2: 0.95, warmup: 50, decay: 0.5, clip: 1}
  eval.prompts: 2000
  history: {points: 4, prompts: 64}
grid:
  train.pool: [4, 32, 256, 2048]
  eval.fresh: [false, true]
seeds: [0, 1, 2]
scales:
  smoke:
    set: {task.d: 2, model.size: 1/2/16, train: {examples: 4, steps: 4, batch: 8},
          eval.prompts: 20, history: {points: 1, prompts: 20}}
    grid: {train.pool: [2, 8]}
