"""Array libraries, devices, memory and threads, and the hot kernels on each."""

import array_api_compat
import numpy as np

from lowdim.backends.cpu import CpuBackend
from lowdim.backends.portable import Backend
from lowdim.backends.precision import Array, Precision

__all__ = ["CPU", "Array", "Backend", "Precision", "backend_of"]

CPU = CpuBackend()


def backend_of(array: Array) -> Backend:
    """The back end that computes where `array` lives. Other containers are NumPy's."""
    if isinstance(array, np.ndarray | np.generic) or not array_api_compat.is_array_api_obj(array):
        return CPU
    return Backend(array_api_compat.array_namespace(array), array_api_compat.device(array))
