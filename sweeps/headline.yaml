# The paper's central result at the paper's size: CoT-I/O, small GPT-2, d = 10, k = 8.
# It is the `fast` scale of base.yaml, written out so that it runs the same on any machine.
set:
  model.init: tuned
  train:
    {optimizer: soap, matrix_lr: 0.005, lr: 0.008, position_rate: 0, beta1: 0.85, beta2: 0.95,
     warmup: 50, decay: 0.5, clip: 1, batch: 16, late_weight: 1, steps: 1600, grow_dims: 0.24,
     grow_rank: 0.68, curriculum: staged, stage_lengths: [0.28, 0.6], stage_ends: [0.68, 0.95]}
  eval.prompts: 1000
  history: {points: 5, prompts: 32}
seeds: [0, 1, 2]
