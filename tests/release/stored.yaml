# `results/` beside this file is what the first release stored for it, stopped in the last seed.
code: own.py
set:
  task: {d: 3}
  model: {size: 1/2/8, init: tuned}
  train: {steps: 8, batch: 4, examples: 4, lr: 0.003}
  eval.prompts: 20
  history: {points: 2, prompts: 20}
grid:
  - mode: [icl, cot_io]
  - {task.kind: squares, train.optimizer: soap, train.decay: 0.5}
  - seed: 1
