# With a training that takes CoT-2 off its plateau. All but the last steps have short prompts.
include: fig6
pin: {train.precision: bf16}
scales:
  fast:
    set:
      model.copying: 0
      train: {steps: 40000, batch: 128, late_weight: 1, decay: 0.5, grow_matrices: 0.45,
              curriculum: staged, curriculum_steps: 0, stage_lengths: [0.2], stage_ends: [0.96]}
      history: {points: 100, prompts: 1024, filtered: false}
      eval.probes: [composed]
