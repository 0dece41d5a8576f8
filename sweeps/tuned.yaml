# The four scales, with the tuned recipe. Include this file to give a sweep of your own the same ones.
# Curricula end at fixed steps, so raising train.steps goes on from a stored run.
scales:
  paper: {}  # every default is the paper's value

  fast:  # the paper's sizes
    set:
      model: {<<: &start {init: tuned, tied: 0.3}, copying: 0.6}
      train:
        <<: &recipe
          {optimizer: soap, matrix_lr: 0.005, lr: 0.008, position_rate: 0, beta2: 0.95, warmup: 50,
           decay: 0.5, clip: 1, batch: 16, late_weight: 1, grow_dims: 0.2, curriculum: staged,
           stage_lengths: [0.32, 0.56], stage_ends: [0.6, 1]}
        matrix_lr: 0.003
        lr: 0.0015
        beta1: 0.87
        steps: 5000
        curriculum_steps: 1250
        grow_dims: 0.33
        stage_lengths: [0.3, 0.65]
        stage_ends: [0.62, 1]
      eval: {prompts: 6000, stratified: true}
      history: {points: 5, prompts: 32}

  laptop:  # half the paper's d, k and N
    set:
      task: {d: 5, k: 4}
      model: {<<: *start, size: 3/4/64}
      train: {<<: *recipe, examples: 50, steps: 2000, curriculum_steps: 1800}
      eval: {prompts: 1500, stratified: true}
      history: {points: 8, prompts: 64}

  smoke:
    set:
      task: {d: 3, k: 2}
      model: {<<: *start, size: 2/2/16}
      train: {<<: *recipe, examples: 12, batch: 8, warmup: 2, steps: 20, curriculum_steps: 18}
      eval: {prompts: 40, stratified: true}
      history: {points: 2, prompts: 20}
