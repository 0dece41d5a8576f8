include: fig6
pin: {train.precision: bf16}
scales:
  fast: {set: {train.steps: 7500}}  # a quarter of the bundled length
