# The three modes at three sizes of GPT-2.
include: tuned.yaml
figure: fig4
grid:
  mode: [icl, cot_i, cot_io]
  model.size: [tiny, small, standard]
scales:
  laptop: {grid: {model.size: [2/2/32, 3/4/64, 5/5/80]}}  # layers/heads/width
  smoke: {grid: {model.size: [1/1/8, 2/2/16, 3/4/32]}}
