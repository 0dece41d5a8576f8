# Why claim 4 fails. Figure 3's recipe, with half its d, N, layers and width, and so half its largest k.
include: tuned
at_scale: fast
seeds: [0, 1, 2]
set:
  task.d: 5
  train: {examples: 50, precision: bf16}
  eval: {prompts: 2000, probes: [composed]}
grid:
  task.k: [2, 32]
  mode, task.only_layer, model.size:
    - [cot_io, 0, 3/4/64]
    - [cot_io, 0, 3/4/128]  # twice as wide
    - [icl, 1, 3/4/64]  # with no layer 2 to learn
