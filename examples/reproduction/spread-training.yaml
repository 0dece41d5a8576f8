# With the growing spread, without which CoT-I hardly reads its steps. Most steps have short prompts.
pin: {train.precision: bf16}
scales:
  fast:
    set:
      train: {steps: 8000, decay: 0.3, curriculum_steps: 7200, grow_dims: 0.056, grow_spread: 0.75,
              stage_lengths: [0.31, 0.63], stage_ends: [0.89, 1]}
      eval: {prompts: 4000, probes: [composed, blind]}
