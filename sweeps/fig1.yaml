# The three modes on a 3-layer MLP.
include: tuned.yaml
figure: fig1
set:
  task.depth: 3
grid:
  mode: [icl, cot_i, cot_io]
