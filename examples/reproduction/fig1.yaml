# Its training was not tuned for a deeper MLP.
include: [fig1, large-batches.yaml]
