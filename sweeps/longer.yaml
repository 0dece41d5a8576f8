# The headline's task and model, trained longer with the recipe of base.yaml to need fewer examples.
set:
  model.init: tuned
  train:
    {optimizer: soap, matrix_lr: 0.0022, lr: 0.0035, position_rate: 0, beta2: 0.95, warmup: 50,
     decay: 0.7, clip: 1, batch: 24, late_weight: 1, steps: 10000, grow_dims: 0.06,
     curriculum: staged, stage_lengths: [0.32, 0.56], stage_ends: [0.82, 0.95]}
  eval.prompts: 1000
  history: {points: 20, prompts: 128, examples: 32}
seeds: [0]
