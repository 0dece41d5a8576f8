# A task of your own, in every mode and on three seeds.
include: base  # the bundled scales
code: sparse.py
set:
  task: {kind: sparse, d: 6, keep: 3}
grid:
  mode: [icl, cot_i, cot_io]
seeds: [0, 1, 2]
scales:
  laptop:
    set:
      train: {examples: 16, steps: 1000, stage_lengths: [0.75, 0.75]}
      eval.prompts: 1000
