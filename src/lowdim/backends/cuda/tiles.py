"""The operations on tiles, by their CUDA kernels where those work."""

from lowdim.backends.cuda.checked import LAUNCH_WORK, MOST_BLOCKS, CheckedKernels, blocks_for
from lowdim.backends.cuda.variants import (
    BATCH,
    FEATURES,
    THREADS,
    TILE_ENTRIES,
    TILE_THREADS,
    Variant,
)
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import Array, Precision
from lowdim.backends.selections import spans

# Shares of the columns for a square tile. Each has its own partial sums, added in float64.
_SHARES = 16
_TILE_WIDTH = TILE_THREADS[0] * TILE_ENTRIES[0]
_TILE_HEIGHT = TILE_THREADS[1] * TILE_ENTRIES[1]
# The widest product of such a tile with one group of vectors is within `LAUNCH_WORK`.
_FUSED_EDGE: dict[Precision, int] = {"float32": 2**16, "float64": 2**14}
# Above it, repeated multiplication is slower than a power, and less exact.
_HIGHEST_DEGREE = 32


class TileKernels(CheckedKernels):
    def _makes_distances(self, dtype: Precision) -> bool:
        return self.works(Variant("distance_tile", dtype, "exp"))

    @property
    def direct_features(self) -> int:
        return FEATURES[-1] if self._makes_distances("float32") else super().direct_features

    def fused_edge(self, features: int, dtype: Precision) -> int:
        if features > FEATURES[-1] or not self._makes_distances(dtype):
            return 0
        has_failed = any(variant.kernel == "distance_product" for variant in self.failures)
        return 0 if has_failed else _FUSED_EDGE[dtype]

    def vector_step(self, dtype: Precision) -> int:
        return 8

    # Distances

    def _write_distances(
        self, left: Array, right: Array, distance: Distance, out: Array, *terms: Array
    ) -> bool:
        dtype = self.precision_of(out)
        height, width = out.shape
        variant = Variant.of("distance_tile", dtype, distance)
        grid = blocks_for(height, _TILE_HEIGHT), blocks_for(width, _TILE_WIDTH)
        if grid[1] > MOST_BLOCKS or not left.dtype == right.dtype == out.dtype:
            return False
        if not self.works(variant):
            return False
        if terms:
            terms = tuple(self.narrow(side, dtype) for side in terms)
        else:
            terms = (self.zeros(max(height, width), dtype),) * 2
        rate = -(distance.gamma or 0.0)
        self.launch(variant, grid, TILE_THREADS, left, right, *terms, out, rate)
        return True

    def distance_tile(self, left: Array, right: Array, distance: Distance, out: Array) -> None:
        if not self._write_distances(left, right, distance, out):
            super().distance_tile(left, right, distance, out)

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
            super().centred_distance_tile(left, right, distance, row_terms, column_terms, out)

    def add_distance_product(
        self, left: Array, right: Array, distance: Distance, vectors: Array, total: Array
    ) -> None:
        height, count = total.shape
        width = vectors.shape[0]
        if not height * count * width:
            return
        variant = Variant.of("distance_product", self.precision_of(total), distance)
        variant = variant.for_product(left.shape[0], count)
        if not self.works(variant):
            super().add_distance_product(left, right, distance, vectors, total)
            return
        # Few rows cannot fill the card, so their columns go in more shares.
        shares = min(blocks_for(width, variant.run), _SHARES * max(1, width // height), MOST_BLOCKS)
        row_blocks = blocks_for(height, THREADS * variant.rows_per_thread)
        group_work = height * width * (2 * variant.features + variant.vectors)
        groups = min(max(1, LAUNCH_WORK[variant.dtype] // group_work), MOST_BLOCKS)
        rate = -(distance.gamma or 0.0)
        for some in spans(count, groups * variant.vectors, variant.vectors):
            taken = vectors[:, some]
            parts = self.empty((shares, taken.shape[1], height), variant.dtype)
            grid = row_blocks, shares, blocks_for(taken.shape[1], variant.vectors)
            self.launch(variant, grid, (THREADS,), left, right, taken, parts, rate)
            target = total[:, some]
            target += self.narrow(self.sum_parts(parts).T, variant.dtype)

    # Entry by entry

    def _map(
        self,
        finish: str,
        tile: Array,
        out: Array,
        terms: tuple[Array, Array] | None = None,
        numbers: tuple[float, float, int] = (0.0, 0.0, 0),
    ) -> bool:
        variant = Variant("map_tile", self.precision_of(out), finish)
        if tile.dtype != out.dtype or not self.works(variant):
            return False
        height, width = out.shape
        across, down = self.stream_block(out, width)
        grid = (blocks_for(height, BATCH * down) * blocks_for(width, across),)
        self.launch(variant, grid, (across, down), tile, *(terms or (out, out)), out, *numbers)
        return True

    def exp_tile(
        self, tile: Array, scale: float, row_terms: Array, column_terms: Array, offset: float
    ) -> None:
        terms = row_terms[None, :], column_terms[None, :]
        if not self._map("expanded", tile, tile, terms, (scale, offset, 0)):
            super().exp_tile(tile, scale, row_terms, column_terms, offset)

    def tanh_tile(self, tile: Array, gamma: float, coef0: float) -> None:
        if not self._map("sigmoid", tile, tile, numbers=(gamma, coef0, 0)):
            super().tanh_tile(tile, gamma, coef0)

    def power_tile(self, tile: Array, gamma: float, coef0: float, degree: float) -> None:
        is_whole = degree == int(degree) <= _HIGHEST_DEGREE
        if not (is_whole and self._map("power", tile, tile, numbers=(gamma, coef0, int(degree)))):
            super().power_tile(tile, gamma, coef0, degree)

    def square_tile(self, distances: Array, out: Array) -> None:
        if not self._map("square", distances, out):
            super().square_tile(distances, out)

    def _in_two_parts(self, terms: Array, dtype: Precision) -> Array:
        rounded = self.narrow(terms, dtype)
        return self.xp.stack([rounded, self.narrow(terms - self.cast(rounded), dtype)])

    def center_tile(self, tile: Array, row_terms: Array, column_terms: Array, out: Array) -> None:
        dtype = self.precision_of(out)
        terms = self._in_two_parts(row_terms, dtype), self._in_two_parts(column_terms, dtype)
        if not self._map("centre", tile, out, terms):
            super().center_tile(tile, row_terms, column_terms, out)

    def _map_columns(
        self, finish: str, block: Array, terms: Array, out: Array, labels: Array | None = None
    ) -> bool:
        labels = self.empty(0, "int32") if labels is None else self.cast(labels, "int32")
        return self._map(finish, block, out, (labels[None, :], self.cast(terms)))

    def shift(self, block: Array, origin: Array, dtype: Precision) -> Array:
        if self.precision_of(block) == dtype and origin.shape == block.shape[1:]:
            out = self.empty(block.shape, dtype)
            if self._map_columns("shift", block, origin[None, :], out):
                return out
        return super().shift(block, origin, dtype)

    def shift_groups(self, block: Array, labels: Array, origins: Array, dtype: Precision) -> Array:
        if self.precision_of(block) == dtype:
            out = self.empty(block.shape, dtype)
            if self._map_columns("groups", block, origins, out, labels):
                return out
        return super().shift_groups(block, labels, origins, dtype)

    def rescale(self, block: Array, terms: Array, fills: bool, out: Array) -> Array:
        if self._map_columns("fill" if fills else "rescale", block, terms, out):
            return self.finiteness(out)
        return super().rescale(block, terms, fills, out)
