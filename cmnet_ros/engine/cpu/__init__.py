"""The CPU backend: ONNX Runtime for the network and Numba kernels for the pixels."""
