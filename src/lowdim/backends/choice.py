"""Which back end holds an array, which one computes on it, and moving arrays between them."""

import os
from functools import cache, partial
from importlib import import_module

import array_api_compat
import numpy as np

from lowdim.backends.cpu.plain import NumpyBackend
from lowdim.backends.cuda.backend import CudaBackend
from lowdim.backends.cuda.plain import GpuBackend
from lowdim.backends.cuda.runtime import CupyRuntime, Runtime, TorchRuntime
from lowdim.backends.portable import Backend
from lowdim.backends.precision import Array
from lowdim.backends.setting import Setting

_KERNELS = os.environ.get("LOWDIM_KERNELS") or "numba"
if _KERNELS not in ("numba", "portable"):
    raise ValueError(f"LOWDIM_KERNELS={_KERNELS} is not valid. It must be numba or portable.")
USES_NUMBA = _KERNELS == "numba" and not import_module("numba").config.DISABLE_JIT
CPU: NumpyBackend = (
    import_module("lowdim.backends.cpu.backend").CpuBackend() if USES_NUMBA else NumpyBackend()
)

_HOW_TO_INSTALL = (
    'In a clone of lowdim, run pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows CUDA 12.'
)


#: Within this, the CPU runs the portable kernels, which need no loading. No fit may be under way.
PORTABLE_CPU = Setting(partial(type, CPU), partial(setattr, CPU, "__class__"), NumpyBackend)


class DeviceError(RuntimeError, ValueError):
    """The GPU that was asked for is not there."""


@cache
def gpu(runtime: type[Runtime], index: int) -> GpuBackend:
    return (CudaBackend if USES_NUMBA else GpuBackend)(runtime(index))


def is_dask(data: object) -> bool:
    return type(data).__module__.startswith(("dask.", "dask_"))


def backend_of(array: Array) -> Backend:
    """The back end that holds `array`. Other containers, Dask's too, are NumPy's."""
    if isinstance(array, np.ndarray | np.generic) or not array_api_compat.is_array_api_obj(array):
        return CPU
    if is_dask(array):
        return CPU
    if array_api_compat.is_cupy_array(array):
        return gpu(CupyRuntime, array.device.id)
    if array_api_compat.is_torch_array(array) and array.is_cuda:
        return gpu(TorchRuntime, array.device.index)
    return Backend(array_api_compat.array_namespace(array), array_api_compat.device(array))


def shares_host_memory(backend: Backend) -> bool:
    return array_api_compat.is_torch_namespace(backend.xp) and backend.device.type == "cpu"


def backend_for(home: Backend, device: str | None) -> Backend:
    """The back end that computes on arrays of `home`, given an estimator's `device`."""
    if device is None:
        return CPU if USES_NUMBA and shares_host_memory(home) else home
    if device == "cpu":
        return CPU
    number = device.partition(":")[2]
    if isinstance(home, GpuBackend) and (not number or int(number) == home.runtime.index):
        return home
    return cupy_gpu(int(number) if number else None)


def has_gpu(device: str) -> bool:
    try:
        backend_for(CPU, device)
    except DeviceError:
        return False
    return True


def cupy_gpu(index: int | None = None) -> GpuBackend:
    """By default, CuPy's current one."""
    count = gpu_count()
    index = import_module("cupy").cuda.runtime.getDevice() if index is None else index
    if index >= count:
        raise DeviceError(
            f"There is no GPU cuda:{index}. CuPy sees {count}, numbered from 0; "
            "CUDA_VISIBLE_DEVICES may hide others."
        )
    return gpu(CupyRuntime, index)


def gpu_count() -> int:
    """At least one, or an error that says what to install."""
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        raise DeviceError(f"A GPU needs CuPy, which did not load. {_HOW_TO_INSTALL}") from error
    try:
        return cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise DeviceError(
            f"CuPy finds no GPU ({error}). Install NVIDIA's driver, and the CuPy that suits it. "
            f"{_HOW_TO_INSTALL}"
        ) from error


def move(array: Array, backend: Backend, *, again: bool = False) -> Array:
    """`array` on `backend`, sharing its memory if it can. `again` announces one more like it."""
    source = backend_of(array)
    return array if source == backend else backend.upload(source.to_host(array), again=again)
