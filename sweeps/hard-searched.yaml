# hard.yaml in bf16, with the values that recipe-search.yaml picked in place of the headline's.
include: tuned.yaml
at_scale: fast
set:
  model.copying: 0.6
  train:
    {precision: bf16, matrix_lr: 0.003, lr: 0.0015, beta2: 0.99, position_rate: 1, late_weight: 0,
     steps: 1800, curriculum_steps: 1400, grow_dims: 0.3, stage_ends: [0.6, 1]}
  eval: {prompts: 1000, stratified: false, probes: [composed]}
grid:
  - task.k: 64
  - {task.d: 20, train: {steps: 4400, curriculum_steps: 2800, stage_lengths: [0.5, 0.65]}}
  - {task.kind: deep_linear, train.curriculum: none, history.points: 18}
