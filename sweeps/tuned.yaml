# The recipe that recipe.yaml found. Its curricula end at fixed steps, so raising train.steps goes
# on from a stored run. It has no scales, so it means the same on any machine.
set:
  model: {init: tuned, tied: 0.3, copying: 0.6}
  train:
    {optimizer: soap, matrix_lr: 0.003, lr: 0.0015, beta1: 0.87, beta2: 0.99, warmup: 50, decay: 0.5,
     clip: 1, batch: 16, steps: 1800, curriculum_steps: 1400, grow_dims: 0.3, curriculum: staged,
     stage_lengths: [0.3, 0.65], stage_ends: [0.6, 1]}
  eval.prompts: 1000
  history: {points: 5, prompts: 32}
