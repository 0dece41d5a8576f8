include: fig2
pin: {train.precision: bf16}
