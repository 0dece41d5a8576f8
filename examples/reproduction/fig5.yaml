# CoT-I at k = 16 does not read its steps with batches of 16.
include: [fig5, spread-training.yaml]
scales:
  fast:
    set:
      train: {steps: 5000, batch: 64, matrix_lr: 0.002, curriculum_steps: 4500, grow_spread: 0.85,
              spread_power: 1.5}
