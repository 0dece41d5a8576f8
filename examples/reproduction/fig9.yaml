include: fig9
pin: {train.precision: bf16}
