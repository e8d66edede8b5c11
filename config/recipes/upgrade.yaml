# The first stage of the bundled weights. It starts from the color mapping of an earlier network.
extends: shipped.yaml
warm_start: true
epochs: 110
