"""Array libraries, devices, memory and threads, and the hot kernels on each."""

from lowdim.backends.choice import CPU, backend_for, backend_of, is_dask, move
from lowdim.backends.portable import Backend
from lowdim.backends.precision import Array, Precision

__all__ = ["CPU", "Array", "Backend", "Precision", "backend_for", "backend_of", "is_dask", "move"]
