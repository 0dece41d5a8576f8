# A search around the tuned recipe. Every mode gets the same one, on other seeds than the figures use.
include: tuned.yaml
at_scale: laptop
set:
  train: {examples: 30, steps: 1000, curriculum_steps: 600}
  eval: {prompts: 500, seed: 100, probes: [composed]}
  history: {points: 5, prompts: 128}
grid:
  mode: [icl, cot_i, cot_io]
seeds: [100]
search:
  space:
    train.matrix_lr: {loguniform: [0.002, 0.012]}
    train.lr: {loguniform: [0.001, 0.03]}
    train.beta2: {choice: [0.95, 0.99]}
    train.late_weight: {choice: [0, 1]}
    model.tied: {choice: [0, 0.3]}
    model.copying: {choice: [0, 0.6]}
  num_samples: 16
  search_alg: optuna
  scheduler: {grace_period: 0.6, reduction_factor: 2}
scales:
  smoke:
    set:
      task: {d: 3, k: 2}
      model.size: 2/2/16
      train: {steps: 20, curriculum_steps: 10}
      eval.prompts: 20
