# The four scales with the earlier recipe, whose curricula stretch with the run. tuned.yaml is newer.
scales:
  paper: {}  # every default is the paper's value

  fast:
    set:
      model.init: tuned
      train:
        <<: &recipe
          optimizer: soap
          matrix_lr: 0.005
          lr: 0.008
          position_rate: 0
          beta2: 0.95
          warmup: 50
          decay: 0.5
          clip: 1
          batch: 16
          late_weight: 1
          curriculum: staged
        steps: 1600
        beta1: 0.85
        grow_dims: 0.24
        grow_rank: 0.68
        stage_lengths: [0.28, 0.6]
        stage_ends: [0.68, 0.95]
      eval.prompts: 1000
      history: {points: 5, prompts: 32}

  laptop:  # half the paper's d, k and N
    set:
      task: {d: 5, k: 4}
      model: {init: tuned, size: 3/4/64}
      train:
        <<: *recipe
        examples: 50
        steps: 2400
        grow_dims: 0.3
        stage_lengths: [0.36, 0.56]
        stage_ends: [0.5, 0.88]
      eval.prompts: 2000
      history: {points: 8, prompts: 128}

  smoke:
    set:
      task: {d: 3, k: 2}
      model: {init: tuned, size: 2/2/16}
      train:
        {<<: *recipe, examples: 12, steps: 20, warmup: 2, batch: 8, grow_dims: 0.25,
         stage_lengths: [0.28, 0.56], stage_ends: [0.55, 0.92]}
      eval.prompts: 40
      history: {points: 2, prompts: 20}
