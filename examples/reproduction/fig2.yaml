include: fig2
pin: {train.precision: bf16}
seeds: [0, 1, 2]
scales:
  fast: {set: {train.steps: 10000}}  # twice the bundled length
