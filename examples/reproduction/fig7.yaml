# Figure 6's task with no curriculum, which would set the times at which the layers are learned.
include: fig7
pin: {train.precision: bf16}
scales:
  fast: {set: {train.steps: 7500}}  # a quarter of the bundled length
