# What each ingredient of the `base` recipe is worth: the recipe, and then one change at a time.
# It uses other seeds than the figures do.
include: base.yaml
set: {eval.seed: 100}
seeds: [100, 101]
grid:
  - train.optimizer: [soap, muon]
  - train.optimizer, train.lr: [[adam, 0.002]]
  - model.init: gpt2
  - model.lookback: 0
  - train.position_rate: 1
  - train.grow_dims: 0
  - {train.curriculum: none, train.steps: [2400, 1450]}  # as many steps; about as much time
  - train.late_weight: 0
  - train.decay: 0
  # Whether the one recipe suits the three modes equally.
  - {mode: [icl, cot_i, cot_io], train.matrix_lr: [0.0025, 0.005, 0.01]}
  - {mode: [icl, cot_i, cot_io], train.grow_rank: 0.6}
scales:
  laptop: {set: {task: {d: 10, k: 8}, eval.prompts: 1000}}
