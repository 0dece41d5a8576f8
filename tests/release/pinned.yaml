# The trials that test_pins.py holds to the first release.
code: own.py
set:
  task: {d: 4}
  model.size: 2/2/8
  train: {steps: 6, batch: 32, examples: 6, lr: 0.003}
  eval.prompts: 20
grid:
  - mode: [icl, cot_i, cot_io]
  - {task.widths: [3, 5], task.activation: [leaky_relu, tanh]}
  - {task.depth: 3, model.shared_steps: false, train.noise: 0.3}
  - {task.only_layer: [1, 2]}
  - {task.kind: deep_linear, mode: [icl, cot_2, cot_3, cot_6]}
  - {train.optimizer: [muon, soap], train.matrix_lr: 0.003}
  - {train.precision: bf16}
  - model.init: tuned
    train:
      {position_rate: 0, warmup: 2, decay: 0.5, clip: 1, late_weight: 1, curriculum: staged,
       grow_dims: 0.3, grow_rank: 0.7}
  - {task.kind: squares, mode: [icl, cot_i, cot_io], train.grow_dims: 0.5}
  - {backbone.kind: [gru, repeated], train.position_rate: 0}
