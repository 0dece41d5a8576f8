# Each layer of Figure 2's models beside ICL on that layer alone.
include: fig2.yaml
figure: fig9
grid:
  mode, task.only_layer:
    - [cot_io, 0]  # 0 is the whole chain
    - [icl, 1]
    - [icl, 2]
