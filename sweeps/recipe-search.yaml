# The search that tuned.yaml started from. Every mode gets the same one, on other seeds than the figures use.
set:
  task: {d: 10, k: 16}
  model: {init: tuned, size: 3/4/64}
  train:
    {precision: bf16, optimizer: soap, examples: 40, steps: 1200, batch: 16, warmup: 50, decay: 0.5,
     clip: 1, curriculum: none, curriculum_steps: 1000}
  eval: {prompts: 500, seed: 100}
  history: {points: 5, prompts: 128}
grid:
  mode: [icl, cot_i, cot_io]
seeds: [100]
search:
  space:
    train.matrix_lr: {loguniform: [0.0015, 0.012]}
    train.lr: {loguniform: [0.001, 0.03]}
    train.beta1: {uniform: [0.6, 0.95]}
    train.beta2: {choice: [0.9, 0.95, 0.99]}
    train.grow_dims: {uniform: [0.1, 0.45]}
    model.tied: {choice: [0, 0.3, 0.6]}
    model.copying: {choice: [0, 0.3, 0.6]}
  num_samples: 20
  search_alg: optuna
  scheduler: {grace_period: 0.4, reduction_factor: 3}
  metric: {first: 20}
scales:
  smoke:
    set:
      {task: {d: 3, k: 2}, model.size: 2/2/16, train: {precision: fp32, steps: 20}, eval.prompts: 20}
