# The growing spread on a small problem, over 1,080 steps and over 5,400.
include: tuned
at_scale: laptop
seeds: [0, 1, 2]
set:
  mode: cot_i
  model: {size: 6/4/64, copying: 0.6}
  train: {examples: 24, steps: 9000, curriculum: none, grow_dims: 0, decay: 0.3,
          matrix_lr: 0.003, lr: 0.0015}
  eval: {prompts: 4000, probes: [blind]}
grid:
  train.grow_spread: [0, 0.6]
  train.curriculum_steps: [1800, 9000]
