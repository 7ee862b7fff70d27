"""CuPy and PyTorch on a GPU, with Numba CUDA kernels. Each is imported on first use."""
