# Figure 3's layers beside gradient descent and least squares.
include: fig3.yaml
figure: fig11
