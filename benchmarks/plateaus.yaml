# A table of fully trained models, on which search_replay.py replays searches and stopping rules.
set:
  task: {d: 5, k: 4}
  model: {init: tuned, size: 2/2/32}
  train:
    {optimizer: soap, position_rate: 0, beta2: 0.95, warmup: 30, decay: 0.5, clip: 1, batch: 16,
     examples: 20, steps: 640, curriculum: none}
  eval: {prompts: 1000, seed: 100}
  history: {points: 16, prompts: 128}
grid:
  train.matrix_lr: [0.001, 0.002, 0.004, 0.008, 0.016, 0.032]
  train.lr: [0.001, 0.003, 0.009, 0.027]
  train.grow_dims: [0, 0.2, 0.5, 0.8]
  train.beta1: [0.7, 0.9]
seeds: [100]
