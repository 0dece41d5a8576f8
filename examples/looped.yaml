# A backbone of your own: does looping one block stand in for depth?
include: base
code: looped.py
set:
  backbone.kind: looped
grid:
  model.layers: [2]
  backbone.loops: [1, 2, 3]
