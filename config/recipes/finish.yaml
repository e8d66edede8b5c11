# The second stage of the bundled weights: more real pairs, and a stricter penalty on overexposure.
extends: shipped.yaml
epochs: 65
learning_rate: 0.0004
seed: 2
scenes:
  real: 0.4
  varied: 0.15
  glare: 0.015
  mono: 0.015
  submerged: 0.02
  silt: 0.19
  cloud: 0.04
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
  blown: 5.0
