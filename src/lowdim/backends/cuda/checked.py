"""A GPU whose CUDA kernels are used only once they have compiled and agreed with their twins."""

import threading
from collections.abc import Callable
from typing import Any

from lowdim.backends.caller import warn
from lowdim.backends.cuda.plain import GpuBackend
from lowdim.backends.cuda.runtime import Runtime
from lowdim.backends.cuda.trials import check_against_twin
from lowdim.backends.cuda.variants import STREAM_THREADS, Argument, Variant
from lowdim.backends.precision import Array, Precision

#: Blocks along a grid's second or third axis.
MOST_BLOCKS = 65_535
#: Blocks that keep the largest cards busy to the end of a launch.
ENOUGH_BLOCKS = 2048
#: Instructions in one launch. A card that drives a display ends a kernel after 2 s; a small one
#: runs 2e12 a second, or in float64 a 64th of that.
LAUNCH_WORK: dict[Precision, int] = {"float32": 2**40, "float64": 2**35}


def blocks_for(size: int, each: int) -> int:
    """The number of blocks that cover `size`."""
    return -(-size // each)


class CheckedKernels(GpuBackend):
    """Compiles, tries and launches kernels. Its subclasses shape their grids."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        #: Why each kernel that was tried and is not in use failed.
        self.failures: dict[Variant, str] = {}
        self._kernels: dict[Variant, tuple[Callable[..., None], tuple[Argument, ...]]] = {}
        self._lock = threading.RLock()

    @property
    def in_use(self) -> list[Variant]:
        """The kernels that have passed their trial so far."""
        return list(self._kernels)

    def works(self, variant: Variant) -> bool:
        """Whether the kernel compiles and agrees with its twin. The first call finds out."""
        with self._lock:
            if variant not in self._kernels and variant not in self.failures:
                self._try_out(variant)
            return variant in self._kernels

    def _try_out(self, variant: Variant) -> None:
        try:
            self._kernels[variant] = self.runtime.compile(variant), variant.arguments
            self._check(variant)
        except BaseException as error:
            self._kernels.pop(variant, None)
            if not isinstance(error, Exception) or self.is_out_of_memory(error):
                raise
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            self.failures[variant] = reason
            if len(self.failures) == 1:
                warn(
                    f"The CUDA kernel {variant} is not usable ({reason}). Slower portable code "
                    "takes its place. lowdim's extra cuda12 or cuda13 installs what the kernels "
                    "need, and `lowdim info` tries them.",
                    RuntimeWarning,
                )

    def _check(self, variant: Variant) -> None:
        check_against_twin(self, variant)

    def launch(
        self, variant: Variant, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any
    ) -> None:
        """Queues a kernel that `works`. The driver itself checks no array's type."""
        kernel, kinds = self._kernels[variant]
        for kind, value in zip(kinds, arguments, strict=True):
            if kind.rank and (value.ndim, value.dtype) != (kind.rank, getattr(self.xp, kind.dtype)):
                raise TypeError(f"{variant} takes {kind}, not {value.dtype} of shape {value.shape}")
        if all(grid):
            kernel(grid, block, *arguments)

    def is_float(self, array: Array) -> bool:
        return array.dtype in (self.xp.float32, self.xp.float64)

    def stream_block(self, array: Array, width: int) -> tuple[int, int]:
        """Threads across `width` columns and down the rows, so that they read neighbours."""
        down, across = map(abs, self.runtime.layout(array)[1])
        if down < across and array.shape[0] >= STREAM_THREADS:
            return 1, STREAM_THREADS
        # Half a block across leaves fewer threads idle at the end of a long row.
        columns = max(width, 1) if width <= STREAM_THREADS else STREAM_THREADS // 2
        return columns, STREAM_THREADS // columns
