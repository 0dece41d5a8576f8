# What each ingredient of the tuned recipe is worth: the recipe, and then one change at a time.
# It uses a smaller model and shorter prompts than the figures do, and other seeds.
include: headline.yaml
set:
  model.size: 3/4/64
  train: {precision: bf16, examples: 40}
  eval.seed: 100
  history.points: 1
seeds: [100, 101]
grid:
  - train.optimizer: soap
  - train.optimizer: adam
  - train.grow_dims: 0
  - train.decay: 0
  - model.lookback: 0
  - model.tied: 0
  - model.copying: 0
  - {task.k: 32}
  - {task.k: 32, model.tied: 0}
  - {task.k: 32, model.copying: 0}
