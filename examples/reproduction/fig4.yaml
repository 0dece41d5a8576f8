include: [fig4, large-batches.yaml]
scales:
  fast:
    grid:
      mode: [icl, cot_i, cot_io]
      # standard has 11 blocks that copy, and in all they copy as much as small's 5. Its matrices are
      # twice as wide, so they get half the rate. Half the batch keeps it under two hours on a core.
      model.size, model.copying, train.batch, train.matrix_lr:
        - [tiny, 0.6, 64, 0.002]
        - [small, 0.6, 64, 0.002]
        - [standard, 0.27, 32, 0.001]
