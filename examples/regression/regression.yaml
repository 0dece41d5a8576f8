# Garg et al. (2022): in-context regression matches least squares. Here also beyond its length.
code: regression.py
claims: claims.py
set:
  mode: icl
  task: {kind: linear, d: 5}
  model: {size: 4/4/64, init: tuned}
  train:
    {examples: 12, steps: 3000, batch: 64, optimizer: soap, matrix_lr: 0.005, lr: 0.004,
     beta2: 0.95, warmup: 50, decay: 0.5, clip: 1, grow_dims: 0.3, curriculum_steps: 1500,
     curriculum: none}
  eval: {examples: 24, stratified: true}
  history: {points: 10, prompts: 128}
grid:
  backbone.kind: [gpt2_absolute, llama, gpt2_no_positions]
seeds: [0, 1, 2]
scales:
  smoke:
    set: {task.d: 2, model.size: 1/2/16, train: {examples: 4, steps: 6},
          eval: {examples: 8, prompts: 20}, history: {points: 1, prompts: 20}}
