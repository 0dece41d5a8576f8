include: [fig4, spread-training.yaml]
scales:
  fast:
    grid:
      mode: [icl, cot_i, cot_io]
      # standard has 11 blocks that copy, and in all they copy as much as small's 5.
      model.size, model.copying: [[tiny, 0.6], [small, 0.6], [standard, 0.27]]
