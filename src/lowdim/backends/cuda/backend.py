"""A GPU with Numba CUDA kernels: it shapes their grids, and falls back on their twins."""

import threading
from typing import Any

from lowdim.backends.caller import warn
from lowdim.backends.cuda.plain import GpuBackend
from lowdim.backends.cuda.runtime import Runtime
from lowdim.backends.cuda.trials import check_against_twin
from lowdim.backends.cuda.variants import FEATURES, THREADS, TILE_ENTRIES, TILE_THREADS, Variant
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import ITEMSIZE, Array, Precision

# Shares of the columns for a square tile. Each has its own partial sums, added in float64.
_SHARES = 16
# Of a grid's second axis.
_MOST_BLOCKS = 65_535
_WIDEST_TILE = _MOST_BLOCKS * TILE_THREADS[0] * TILE_ENTRIES[0]


def _blocks(size: int, each: int) -> int:
    return -(-size // each)


class CudaBackend(GpuBackend):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.twin = GpuBackend(runtime)
        #: Why each kernel that was tried and is not in use failed.
        self.failures: dict[Variant, str] = {}
        self._kernels: dict[Variant, Any] = {}
        self._lock = threading.RLock()

    def kernel(self, variant: Variant) -> Any:
        """Compiled, and found to agree with its twin; or else None."""
        with self._lock:
            if variant not in self._kernels and variant not in self.failures:
                self._try_out(variant)
            return self._kernels.get(variant)

    def _try_out(self, variant: Variant) -> None:
        try:
            self._kernels[variant] = self.runtime.compile(variant)
            check_against_twin(self, self.twin, variant)
        except BaseException as error:
            self._kernels.pop(variant, None)
            if not isinstance(error, Exception) or self.is_out_of_memory(error):
                raise
            reason = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            self.failures[variant] = reason
            if len(self.failures) == 1:
                warn(
                    f"The CUDA kernel {variant} is not usable ({reason}). Slower portable code "
                    "takes its place on the same GPU. lowdim's extra cuda12 or cuda13 installs "
                    "what the kernels need, and `lowdim info` tries them.",
                    RuntimeWarning,
                )

    def _makes_distances(self, dtype: Precision) -> bool:
        return self.kernel(Variant("distance_tile", dtype, "exp")) is not None

    @property
    def direct_features(self) -> int:
        return FEATURES[-1] if self._makes_distances("float32") else super().direct_features

    def fused_edge(self, features: int, dtype: Precision) -> int:
        """Short enough for a card that also drives a display, which ends a kernel after 2 s."""
        is_fused = features <= FEATURES[-1] and self._makes_distances(dtype)
        return is_fused * 2**18 // ITEMSIZE[dtype]

    def vector_step(self, dtype: Precision) -> int:
        return 8

    def _in_two_parts(self, terms: Array, dtype: Precision) -> Array:
        rounded = self.narrow(terms, dtype)
        return self.xp.stack([rounded, self.narrow(terms - self.cast(rounded), dtype)])

    # Distances

    def _write_distances(
        self, left: Array, right: Array, distance: Distance, out: Array, *terms: Array
    ) -> bool:
        dtype = self.precision_of(out)
        kernel = self.kernel(Variant.of("distance_tile", dtype, distance))
        if kernel is None or out.shape[1] > _WIDEST_TILE:
            return False
        terms = terms or tuple(self.zeros(size, dtype) for size in out.shape)
        rounded = (self.narrow(side, dtype)[None, :] for side in terms)
        wide, tall = (a * b for a, b in zip(TILE_THREADS, TILE_ENTRIES, strict=True))
        grid = _blocks(out.shape[0], tall), _blocks(out.shape[1], wide)
        rate = -(distance.gamma or 0.0)
        self.runtime.launch(kernel, grid, TILE_THREADS, left, right, *rounded, out, rate)
        return True

    def distance_tile(self, left: Array, right: Array, distance: Distance, out: Array) -> None:
        if not self._write_distances(left, right, distance, out):
            self.twin.distance_tile(left, right, distance, out)

    def centred_distance_tile(
        self,
        left: Array,
        right: Array,
        distance: Distance,
        row_terms: Array,
        column_terms: Array,
        out: Array,
    ) -> None:
        if not self._write_distances(left, right, distance, out, row_terms, column_terms):
            self.twin.centred_distance_tile(left, right, distance, row_terms, column_terms, out)

    # Products

    def _multiply(
        self,
        variant: Variant,
        sources: tuple[Array, ...],
        vectors: Array,
        total: Array,
        *rate: float,
    ) -> bool:
        if (kernel := self.kernel(variant)) is None:
            return False
        (height, count), width = total.shape, vectors.shape[0]
        # Few rows cannot fill the card, so their columns go in more shares.
        shares = min(_blocks(width, variant.run), _SHARES * max(1, width // height), _MOST_BLOCKS)
        parts = self.empty((shares, count, height), variant.dtype)
        rows = THREADS * variant.rows_per_thread
        grid = _blocks(height, rows), shares, _blocks(count, variant.vectors)
        self.runtime.launch(kernel, grid, (THREADS,), *sources, vectors, parts, *rate)
        total += self.narrow(self.xp.sum(parts, axis=0, dtype=self.xp.float64).T, variant.dtype)
        return True

    def add_distance_product(
        self, left: Array, right: Array, distance: Distance, vectors: Array, total: Array
    ) -> None:
        variant = Variant.of("distance_product", self.precision_of(total), distance)
        variant = variant.for_product(left.shape[0], vectors.shape[1])
        if not self._multiply(variant, (left, right), vectors, total, -(distance.gamma or 0.0)):
            self.twin.add_distance_product(left, right, distance, vectors, total)

    def add_product(self, tile: Array, vectors: Array, total: Array) -> None:
        """cuBLAS would need a copy of a tile that is a view, and adds a whole row in float32."""
        variant = Variant("tile_product", self.precision_of(total)).for_product(0, vectors.shape[1])
        if not self._multiply(variant, (tile,), vectors, total):
            self.twin.add_product(tile, vectors, total)

    # Entry by entry

    def _map(
        self,
        finish: str,
        tile: Array,
        out: Array,
        terms: tuple[Array, Array] | None = None,
        numbers: tuple[float, float, int] = (0.0, 0.0, 0),
    ) -> bool:
        dtype, (height, width) = self.precision_of(out), out.shape
        if tile.dtype != out.dtype or not height * width:
            return False
        if (kernel := self.kernel(Variant("map_tile", dtype, finish))) is None:
            return False
        across = min(THREADS, 1 << (width - 1).bit_length())
        down = THREADS // across
        grid = _blocks(height, 16 * down), min(_blocks(width, across), _MOST_BLOCKS)
        self.runtime.launch(
            kernel, grid, (across, down), tile, *(terms or (out, out)), out, *numbers
        )
        return True

    def exp_tile(
        self, tile: Array, scale: float, row_terms: Array, column_terms: Array, offset: float
    ) -> None:
        terms = row_terms[None, :], column_terms[None, :]
        if not self._map("expanded", tile, tile, terms, (scale, offset, 0)):
            self.twin.exp_tile(tile, scale, row_terms, column_terms, offset)

    def tanh_tile(self, tile: Array, gamma: float, coef0: float) -> None:
        if not self._map("sigmoid", tile, tile, numbers=(gamma, coef0, 0)):
            self.twin.tanh_tile(tile, gamma, coef0)

    def power_tile(self, tile: Array, gamma: float, coef0: float, degree: float) -> None:
        numbers = gamma, coef0, int(degree)
        if not (degree == int(degree) <= 32 and self._map("power", tile, tile, numbers=numbers)):
            self.twin.power_tile(tile, gamma, coef0, degree)

    def square_tile(self, distances: Array, out: Array) -> None:
        if not self._map("square", distances, out):
            self.twin.square_tile(distances, out)

    def center_tile(self, tile: Array, row_terms: Array, column_terms: Array, out: Array) -> None:
        dtype = self.precision_of(out)
        terms = self._in_two_parts(row_terms, dtype), self._in_two_parts(column_terms, dtype)
        if not self._map("centre", tile, out, terms):
            self.twin.center_tile(tile, row_terms, column_terms, out)

    def shift(self, block: Array, origin: Array, dtype: Precision) -> Array:
        if self.precision_of(block) == dtype == "float32":  # the twin goes through two wide copies
            out, terms = self.empty(block.shape, dtype), self._in_two_parts(origin, dtype)
            if self._map("shift", block, out, (terms, terms)):
                return out
        return self.twin.shift(block, origin, dtype)
