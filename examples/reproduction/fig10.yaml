include: fig10
pin: {train.precision: bf16}
set: {eval.probes: [composed]}  # the others would add a third to the cost, and are not drawn
