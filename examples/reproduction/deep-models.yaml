# Why Figure 10's 12 blocks are worse than its 6. At 0.27, their 11 copy as much in all as its 5 do.
include: tuned
at_scale: fast
seeds: [100]
set:
  train.precision: bf16
  eval: {prompts: 1000, probes: [composed]}
  history: {points: 10, prompts: 32}
grid:
  model.layers, model.copying, train.matrix_lr:
    - [6, 0.6, 0.003]
    - [12, 0.6, 0.003]
    - [12, 0.27, 0.003]
    - [12, 0.6, 0.0015]
    - [12, 0.27, 0.0015]
