# The headline's recipe and model on the paper's hardest tasks.
include: headline.yaml
grid:
  - task.k: 64
  - {task.d: 20, train: {steps: 4400, curriculum_steps: 2800, stage_lengths: [0.5, 0.65]}}
  - {task.kind: deep_linear, train.curriculum: none, history.points: 18}
seeds: [0]
