# Overfits the full-size network to a few pairs, as a sanity check. Copy each pair 15 times to
# lengthen the epochs, because each epoch writes 0.5 GB of output.
extends: paper.yaml
network: {resolution: 64}
epochs: 5
batch_size: 1
learning_rate: 2e-4
schedule: linear
max_gradient_norm: 0.5
resolutions: {64: 1}
