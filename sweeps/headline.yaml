# The paper's central result at the paper's size: CoT-I/O, small GPT-2, d = 10, k = 8.
include: tuned.yaml
at_scale: fast
set:
  model.copying: 0
  train: {steps: 1500, matrix_lr: 0.004, lr: 0.008}  # quicker at k = 8, but they fail at k = 64
  eval: {prompts: 1000, probes: [composed]}  # and per_layer; the filtering probes take as long again
seeds: [0, 1, 2]
