include: fig3.yaml
figure: fig11
