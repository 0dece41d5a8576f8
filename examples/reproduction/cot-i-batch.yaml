# What the batch and the rate do for CoT-I. The runs on seed 100 led to Figure 5's training.
include: [fig5, spread-training.yaml]
at_scale: fast
figure: null
grid:
  mode: [cot_i]
  task.k, seed, train.batch, train.matrix_lr, train.steps, eval.prompts:
    - [4, 0, 16, 0.003, 8000, 4000]
    - [8, 0, 16, 0.003, 8000, 4000]
    - [8, 100, 16, 0.0015, 8000, 1000]
    - [8, 100, 64, 0.003, 4000, 1000]
    - [16, 0, 16, 0.003, 8000, 4000]
    - [16, 100, 16, 0.0007, 8000, 400]
    - [16, 100, 64, 0.003, 5000, 400]
