# Theorem 1's transformer, whose weights are constructed: nothing trains.
figure: theorem1
set:
  mode: none
  task: {activation: leaky_relu, slope: 0.5}
  eval: {prompts: 40, examples: 16}
grid:
  task.d, task.k: [[4, 4], [8, 4], [4, 8]]
  eval.descent_steps: [1, 4, 16, 64, 256, 1024]
scales:
  smoke: {set: {eval: {prompts: 20, examples: 9}}, grid: {eval.descent_steps: [1, 4]}}
