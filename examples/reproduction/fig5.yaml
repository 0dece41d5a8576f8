include: [fig5, spread-training.yaml]
