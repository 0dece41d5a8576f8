include: [fig5, large-batches.yaml]
