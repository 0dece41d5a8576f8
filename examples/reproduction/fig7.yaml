include: fig6.yaml
figure: fig7
