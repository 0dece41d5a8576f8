# What each ingredient of the tuned recipe is worth: the recipe, and then one change at a time.
# Search for a better one by adding values. It uses other seeds than the figures do.
include: base.yaml
set: {seed: 100, eval.seed: 100}
grid:
  - train.optimizer: [soap, muon]
  - train.optimizer, train.lr: [[adam, 0.002]]
  - model.init: gpt2
  - model.lookback: 0
  - train.position_rate: 1
  - train.grow_dims: 0
  - train.grow_rank: 0.6
  - train.curriculum: none
  - train.late_weight: 0
  - train.decay: 0
scales:
  laptop: {set: {task: {d: 10, k: 8}, eval.prompts: 1000}}
