# The standard CoT-I at the small model's rate for its matrices, and at half of it.
include: [fig4, spread-training.yaml]
at_scale: fast
figure: null
grid:
  mode: [cot_i]
  model.size, model.copying: [[standard, 0.27]]
  seed, train.matrix_lr, eval.prompts: [[0, 0.003, 4000], [100, 0.0015, 1000]]
