# Whether Figure 10's 12 blocks are worse than its 6 on other seeds too.
include: tuned
at_scale: fast
set:
  train.precision: bf16
  eval: {prompts: 1000, probes: [composed]}
  history: {points: 10, prompts: 32}
grid:
  model.layers, model.copying, seed:
    - [6, 0.6, 100]
    - [12, 0.6, 100]
    - [12, 0.6, 101]
    - [12, 0.6, 102]
    - [12, 0.27, 100]  # these 11 blocks copy as much in all as the 5 do
