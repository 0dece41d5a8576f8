# The headline model trained longer, to need fewer examples. A longer run wants lower rates.
include: headline.yaml
set:
  train:
    {steps: 10000, batch: 24, matrix_lr: 0.0022, lr: 0.0035, beta1: 0.9, decay: 0.7,
     grow_dims: 0.06, grow_rank: 0, stage_lengths: [0.32, 0.56], stage_ends: [0.82, 0.95]}
  history: {points: 20, prompts: 128, examples: 32}
seeds: [0]
