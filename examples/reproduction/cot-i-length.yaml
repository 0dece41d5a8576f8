# Longer training alone, on the small problem.
include: cot-i-small.yaml
seeds: [100]
grid:
  mode: [icl, cot_i]
  train.steps: [3000, 12000]
  train.grow_spread: [0]
  train.curriculum_steps: [0]
