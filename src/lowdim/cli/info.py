"""`lowdim info`: versions, threads, devices, and the kernels in use on each."""

import platform
import warnings
from argparse import Namespace
from importlib import metadata

from threadpoolctl import threadpool_info

import lowdim
from lowdim.backends.choice import CPU, USES_NUMBA, DeviceError, cupy_gpu, gpu_count
from lowdim.backends.cuda.backend import CudaBackend
from lowdim.backends.cuda.plain import GpuBackend
from lowdim.backends.cuda.variants import all_variants
from lowdim.backends.memory import format_size

_PACKAGES = ("numpy", "scipy", "scikit-learn", "numba", "array-api-compat", "finufft")
_OPTIONAL = ("cupy", "cupy-cuda12x", "cupy-cuda13x", "numba-cuda", "torch")


def run(flags: Namespace) -> None:
    print(f"lowdim {lowdim.__version__}, Python {platform.python_version()}, {platform.platform()}")
    for name in (*_PACKAGES, *_OPTIONAL):
        if found := next(iter(metadata.distributions(name=name)), None):
            print(f"  {name} {found.version}")
    kernels = "Numba kernels" if USES_NUMBA else "portable kernels"
    print(f"cpu: {CPU.thread_count()} threads, {format_size(CPU.free_memory())} free, {kernels}")
    for pool in threadpool_info():
        print(
            f"  {pool['internal_api']} {pool['version'] or ''}".rstrip()
            + f", {pool['num_threads']} threads"
        )
    try:
        count = gpu_count()
    except DeviceError as error:
        print(f"cuda: {error}")
        count = 0
    are_whole = [_describe(cupy_gpu(index)) for index in range(count)]
    if flags.require_gpu and not any(are_whole):
        raise DeviceError("No GPU runs all CUDA kernels. The lines above give the cause.")


def _describe(gpu: GpuBackend) -> bool:
    """Whether all of its kernels work."""
    print(f"cuda:{gpu.runtime.index}: {gpu.runtime.name()}, {format_size(gpu.free_memory())} free")
    if not isinstance(gpu, CudaBackend):
        print("  portable kernels")
        return False
    variants = all_variants("float32") + all_variants("float64")
    one_of_each = {variant.kernel: variant for variant in reversed(variants)}
    for name, variant in one_of_each.items():
        with gpu.activate(), warnings.catch_warnings(action="ignore"):
            works = gpu.works(variant)
        print(
            f"  {name}: " + ("Numba CUDA" if works else f"portable twin ({gpu.failures[variant]})")
        )
    return not gpu.failures
