include: fig8
pin: {train.precision: bf16}
