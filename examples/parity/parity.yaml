# Kim and Suzuki (2024): a parity that cannot be learned directly is learned with its steps.
code: parity.py
figure: analysis.py
claims: analysis.py
set:
  task: {kind: parity, d: 64, k: 32}
  model: {size: 1/2/128, init: tuned, lookback: 0}
  train:
    {examples: 0, pool: 1, steps: 600, batch: 256, optimizer: soap, matrix_lr: 0.004, lr: 0.004,
     beta2: 0.95, warmup: 50, decay: 0.3, clip: 1}
  history: {points: 24, prompts: 256}
grid:
  mode: [icl, cot_io]
seeds: [0, 1, 2]
scales:
  smoke:
    set: {task: {d: 6, k: 4}, model.size: 1/2/16, train.steps: 8, eval.prompts: 20,
          history: {points: 2, prompts: 20}}
