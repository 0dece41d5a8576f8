# Depth alone, on the small problem.
include: cot-i-small.yaml
seeds: [0]
grid:
  model.size: [3/4/64, 6/4/64, 12/4/64]
  train.grow_spread: [0]
  train.curriculum_steps: [9000]
