# When each layer of Figure 6's models is learned, and whether it filters the prompt.
include: fig6.yaml
figure: fig7
