# Fine-tunes the result of euvp.yaml. Pass those weights with --from.
extends: euvp.yaml
epochs: 4
learning_rate: 5e-4
weight_decay: 0
seed: 1
losses: {log_mse: 0.05}
