# The paper's Table 1 on a CPU: a small network like `compact`, with EUVP's references as targets.
extends: paper.yaml
network:
  resolution: 64
  levels: true
  maps: true
  lattice: 9
  base_width: 16
  condition: strided
  condition_widths: [16, 32, 64, 64]
  condition_dropout: 0.2
  local_widths: [16, 32, 64, 96]
  global_width: 4
  heads: 2
epochs: 26
batch_size: 16
optimizer: muon
learning_rate: 3e-3
schedule: linear
weight_decay: 0.2
max_gradient_norm: 0.5
examples: cropped_pairs
resolutions: {64: 1}
losses: {l1: 0.25, log_mse: 0.05}
