# New questions for the models of sparse.yaml: cotsweep eval sparse-wrong.yaml
include: sparse.yaml
grid:
  eval.wrong: [0, 0.25, 0.5]
