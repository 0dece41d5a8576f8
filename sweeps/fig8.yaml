# Figure 2's models ignore the prompt's y when they predict layer 1.
include: fig2.yaml
figure: fig8
