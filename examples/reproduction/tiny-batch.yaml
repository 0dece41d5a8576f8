# Where larger batches take Figure 4's tiny models, on which claim 7 turns.
include: [fig4, large-batches.yaml]
at_scale: fast
figure: null
seeds: [100]
grid:
  mode: [icl, cot_i, cot_io]
  model.size, train.matrix_lr, eval.prompts: [[tiny, 0.004, 1000]]
  train.batch: [128, 256]
