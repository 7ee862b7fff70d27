"""NumPy, with and without Numba kernels."""
