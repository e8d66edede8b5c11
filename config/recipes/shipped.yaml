# The defaults of `cmnet train`. Your own recipe needs only the keys that differ from these.
epochs: 240
batch_size: 24
optimizer: muon
learning_rate: 0.0012
schedule: linear
weight_decay: 0.1
max_gradient_norm: 0.5
seed: 0
mixed_precision: true
coarse_lattice: 9
examples: dives
overlay_fraction: 0.25
scenes:
  real: 0.33
  varied: 0.19
  glare: 0.015
  mono: 0.015
  submerged: 0.02
  silt: 0.21
  cloud: 0.05
  water: 0.025
  night: 0.055
  dim: 0.03
  air: 0.015
  dusk: 0.005
  photograph: 0.04
losses:
  l1: 0.5
  log_mse: 0.03
  ssim: 0.15
  contrast: 0.2
  magenta: 0.3
  blown: 3.5
