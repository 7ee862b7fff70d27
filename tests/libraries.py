"""The array libraries that the shared tests run on. `pytest --library` chooses among them."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import array_api_strict
import numpy as np
import pytest

from lowdim.backends import choice
from lowdim.backends.cuda.plain import GpuBackend
from lowdim.backends.cuda.runtime import Runtime
from lowdim.backends.portable import Backend

HOST = array_api_strict.Device("CPU_DEVICE")


@dataclass(frozen=True)
class Library:
    """Moves test data to an array library, and results back after checking that they stayed."""

    put: Callable
    get: Callable
    #: Whether estimators are to compute on its GPU even for NumPy input.
    takes_host_data: bool = False


def numpy():
    def get(array):
        assert type(array) is np.ndarray
        return array

    return Library(lambda array: array, get)


def strict(name="device1", **options):
    device = array_api_strict.Device(name)

    def get(array):
        assert array.device == device
        return np.from_dlpack(array.to_device(HOST))

    return Library(lambda x: array_api_strict.asarray(np.array(x), device=device), get, **options)


def cupy():
    try:
        choice.gpu_count()
    except choice.DeviceError as error:
        pytest.skip(str(error).partition(".")[0])
    import cupy

    choice.cupy_gpu().dense_size = Backend.dense_size  # the tests' matrices are to be iterated on

    def get(array):
        assert type(array) is cupy.ndarray
        return array.get()

    return Library(cupy.asarray, get, takes_host_data=True)


def torch(device="cpu"):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")

    def get(array):
        assert array.device.type == device
        return array.cpu().numpy()

    return Library(lambda array: torch.tensor(np.array(array), device=device), get)


class PretendRuntime(Runtime):
    """array-api-strict's second device, in the place of a GPU."""

    def __init__(self, index=0):
        self.xp, self.device, self.index = array_api_strict, array_api_strict.Device("device2"), 0
        self.uploads = []

    def name(self):
        return "pretend"

    def activate(self):
        return nullcontext()

    def free_memory(self):
        return 2**31

    def stream(self):
        return 0

    def mark(self):
        return SimpleNamespace(synchronize=lambda: None)

    def layout(self, array):
        return 0, array._array.strides

    def upload(self, array, dtype, again):
        self.uploads.append(array.size * dtype.itemsize)
        return array_api_strict.asarray(np.array(array, dtype), device=self.device)


class PretendGpu(GpuBackend):
    """Plans its work as a GPU with CUDA kernels does, at smaller sizes; their twins do it."""

    tile_edge = 600
    block_bytes = 2**23
    dense_size = 200
    direct_features = 4

    def fused_edge(self, features, dtype):
        return 1100 * (features <= 32)

    def vector_step(self, dtype):
        return 8


def install(patch, gpu):
    """Makes `gpu` the back end of its arrays, and the one that device="cuda" names."""
    patch.setattr(
        choice,
        "Backend",
        lambda xp, device, other=choice.Backend: gpu if device == gpu.device else other(xp, device),
    )
    patch.setattr(choice, "cupy_gpu", lambda index=None: gpu)
    return strict("device2", takes_host_data=True)


LIBRARIES = {
    "numpy": numpy,
    "strict": strict,
    "torch": torch,
    "torch-cuda": lambda: torch("cuda"),
    "cupy": cupy,
    "pretend-gpu": lambda: install(pytest.MonkeyPatch(), PretendGpu(PretendRuntime())),
}
