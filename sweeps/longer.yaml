# The headline's task and model, trained longer to need fewer examples. Short prompts are cheap, and
# are where that is decided.
include: headline.yaml
set:
  model.copying: 0.6
  train:
    {matrix_lr: 0.0016, lr: 0.001, position_rate: 1, beta1: 0.9, beta2: 0.99, batch: 32, decay: 0.8,
     steps: 28000, curriculum_steps: 28000, grow_dims: 0.02, stage_lengths: [0.28, 0.56],
     stage_ends: [0.92, 0.98]}
  eval.prompts: 6000
  history: {points: 20, prompts: 256, examples: 28}
seeds: [0]
