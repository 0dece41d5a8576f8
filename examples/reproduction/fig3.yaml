include: fig3
pin: {train.precision: bf16}
