"""The PyTorch backend, which runs the engine on CUDA."""
