# Figure 4's standard CoT-I at half the rate for its matrices, which are twice as wide as small's.
include: fig4.yaml
at_scale: fast
figure: null
seeds: [100]
set:
  train.matrix_lr: 0.0015
  eval.prompts: 1000
grid:
  mode: [cot_i]
  model.size, model.copying: [[standard, 0.27]]
