# Claim 13 is about the end of a plateau. CoT-6 with the recipe, and then from GPT-2's own start.
include: tuned
at_scale: laptop
seeds: [100]
set:
  task.kind: deep_linear
  model.copying: 0.3
  train: {curriculum: none, late_weight: 0, batch: 32, beta2: 0.99, decay: 0.3, examples: 5,
          matrix_lr: 0.002, lr: 0.003, steps: 3000}
  history: {points: 100, prompts: 256, filtered: false}
  eval.probes: [composed]
grid:
  - model.init: tuned
  - model.init: gpt2
  - {model.init: gpt2, train: {optimizer: adam, lr: 0.001}}
