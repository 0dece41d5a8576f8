# With batches of 16, CoT-I does not read steps that are wide or deep.
include: spread-training.yaml
scales:
  fast:
    set:
      train: {steps: 5000, batch: 64, matrix_lr: 0.002, curriculum_steps: 4500, grow_spread: 0.85,
              spread_power: 1.5}
      eval.prompts: 6000
