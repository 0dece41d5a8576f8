# Deep linear MLPs: more steps in the prompt are learned sooner, and from one example.
include: tuned.yaml
figure: fig6
set:
  task.kind: deep_linear
grid:
  mode: [icl, cot_2, cot_3, cot_6]
scales:
  fast:
    set:
      model.copying: 0.3
      train:  # at the usual rates, CoT-3 stays near least squares for far longer
        <<: &recipe {curriculum: none, late_weight: 0, batch: 32, beta1: 0.9, beta2: 0.99, decay: 0.3}
        matrix_lr: 0.0015
        lr: 0.002
        steps: 30000
      history: {points: 200, prompts: 256}
  laptop:
    set:
      model.copying: 0.3
      train: {<<: *recipe, examples: 5, matrix_lr: 0.002, lr: 0.003, steps: 15000}
      history: {points: 150, prompts: 128}
  smoke: {set: {train.curriculum: none, history.points: 20}}
