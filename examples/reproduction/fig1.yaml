# Its training was not tuned for a deeper MLP.
include: [fig1, spread-training.yaml]
