# Depth, heads and width, one at a time.
include: tuned.yaml
figure: fig10
grid:
  - model.layers: [3, 6, 12]
  - model.heads: [2, 4, 8]
  - model.width: [64, 128, 256]
scales:
  laptop:
    grid: [model.layers: [2, 3, 6], model.heads: [2, 4, 8], model.width: [32, 64, 128]]
  smoke:
    grid: [model.layers: [1, 2, 3], model.heads: [1, 2, 4], model.width: [8, 16, 32]]
