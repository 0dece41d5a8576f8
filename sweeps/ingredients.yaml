# What each ingredient of the tuned recipe is worth: the recipe, and then one change at a time.
# It has the laptop's model on the paper's task, and other seeds than the figures.
include: tuned.yaml
at_scale: laptop
set:
  seed: 100
  task: {d: 10, k: 8}
  eval: {seed: 100, probes: [composed]}
  history.points: 1
grid:
  - seed: [100, 101]  # how much chance alone changes
  - {train.optimizer: adam, train.lr: 0.002}
  - train.grow_dims: 0
  - model.lookback: 0
  - model.tied: 0
  - model.copying: 0.6
  - train.late_weight: 0
  - train.decay: 0
