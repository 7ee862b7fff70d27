"""NumPy with Numba kernels."""

from lowdim.backends.cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
