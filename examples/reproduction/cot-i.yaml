# CoT-I on Figure 5's k = 4, with and without the growing spread. Most steps have short prompts.
include: tuned
at_scale: fast
set:
  task.k: 4
  train: {steps: 10000, decay: 0.3, curriculum_steps: 9000, grow_dims: 0.045,
          stage_lengths: [0.32, 0.6], stage_ends: [0.89, 1]}
  eval: {prompts: 4000, probes: [blind]}
grid:
  mode, train.grow_spread:
    - [icl, 0.6]
    - [cot_i, 0]
    - [cot_i, 0.6]
