# What a CoT-I prompt allows. cot_internal is our addition: CoT-I, taught its steps at first.
include: tuned.yaml
at_scale: laptop
set:
  model.size: 6/4/64
  train: {examples: 24, steps: 3000, curriculum: none}
  eval: {prompts: 4000, probes: [blind]}
grid:
  mode: [icl, cot_i, cot_internal]
