"""The hot kernels for any array API library. They are the oracles of their faster twins."""

from collections.abc import Callable, Iterator

import numpy as np

from lowdim.backends import nufft
from lowdim.backends.arrays import Arrays
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import Array, Precision
from lowdim.backends.selections import spans

#: Given angles, it yields spans of the points, each with the series' values there: points by the
#: real and the imaginary part of each series.
type Evaluator = Callable[[Array], Iterator[tuple[slice, Array]]]

_EDGE = 1024
# Points whose values stay in the cache between being transposed and being used.
_CACHED_POINTS = 2**14


class Backend(Arrays):
    """Kernels that take `out` fill it."""

    #: Rows and columns of a tile.
    tile_edge = _EDGE
    #: Tile-sized arrays that one thread may hold at once.
    tile_copies = 5
    #: Rounding error of a product with a tile, in units of the entries' own.
    product_error = 2
    #: Rows up to which a dense eigensolver is faster than an iterative one.
    dense_size = 200

    @property
    def direct_features(self) -> int:
        """Most features at which coordinate differences are as fast as a matrix product."""
        return 2

    def fused_edge(self, features: int, dtype: Precision) -> int:
        """Rows and columns for one `add_distance_product`, or 0 if making tiles is as fast."""
        return 0

    # Kernels on tiles

    def pack(self, block: Array) -> Array:
        """Rows in the layout that `distance_tile` reads."""
        return self.transposed(block)

    def distance_tile(self, left: Array, right: Array, distance: Distance, out: Array) -> None:
        out[...] = 0.0
        for feature in range(left.shape[0]):
            gap = left[feature, :][:, None] - right[feature, :][None, :]
            out += self.xp.abs(gap) if distance.absolute else gap * gap
        if distance.gamma is not None:
            self._exponentiate(out * -distance.gamma, out, distance.offset)
        elif distance.squared:
            self.square_tile(out, out)

    def piece_edge(self, size: int) -> int:
        """Of the pieces in which a side of a fused tile is made, where no kernel fuses it."""
        return _EDGE

    def _pieces(self, left: Array, right: Array) -> list[tuple[slice, slice]]:
        down, across = (
            spans(size, self.piece_edge(size)) for size in (left.shape[1], right.shape[1])
        )
        return [(rows, columns) for rows in down for columns in across]

    def centred_distance_tile(
        self,
        left: Array,
        right: Array,
        distance: Distance,
        row_terms: Array,
        column_terms: Array,
        out: Array,
    ) -> None:
        """`distance_tile`, then `center_tile`, for a tile of any size."""
        for rows, columns in self._pieces(left, right):
            piece = out[rows, columns]
            self.distance_tile(left[:, rows], right[:, columns], distance, piece)
            self.center_tile(piece, row_terms[rows], column_terms[columns], piece)

    def add_distance_product(
        self, left: Array, right: Array, distance: Distance, vectors: Array, total: Array
    ) -> None:
        """total += `distance_tile` @ vectors, for a tile of any size."""
        sums = self.zeros(total.shape)
        for rows, columns in self._pieces(left, right):
            down, across = left[:, rows], right[:, columns]
            piece = self.empty((down.shape[1], across.shape[1]), self.precision_of(total))
            self.distance_tile(down, across, distance, piece)
            self.accumulate(sums[rows, :], self.scatter(piece.T, vectors[columns, :]))
        total += self.narrow(sums, self.precision_of(total))

    def inner_tile(self, left: Array, right: Array, out: Array) -> None:
        """left @ right.T."""
        out[...] = left @ right.T

    def exp_tile(
        self, tile: Array, scale: float, row_terms: Array, column_terms: Array, offset: float
    ) -> None:
        """exp(min(scale t - row term - column term, 0)) - offset, in place."""
        exponent = tile * scale - (row_terms[:, None] + column_terms[None, :])
        self._exponentiate(self.xp.where(exponent > 0, 0.0, exponent), tile, offset)

    def _exponentiate(self, exponent: Array, out: Array, offset: float) -> None:
        out[...] = self.xp.expm1(exponent) if offset else self.xp.exp(exponent)

    def tanh_tile(self, tile: Array, gamma: float, coef0: float) -> None:
        """tanh(gamma t + coef0), in place."""
        tile[...] = self.xp.tanh(tile * gamma + coef0)

    def power_tile(self, tile: Array, gamma: float, coef0: float, degree: float) -> None:
        """(gamma t + coef0) ** degree, in place."""
        with np.errstate(all="ignore"):  # callers report values that are not finite
            tile[...] = (tile * gamma + coef0) ** degree

    def square_tile(self, distances: Array, out: Array) -> None:
        """-d^2 / 2, which centring turns into inner products. `out` may be `distances`."""
        out[...] = distances * distances * -0.5

    def condensed_entries(self, condensed: Array, size: int, rows: Array, columns: Array) -> Array:
        """Entries of the matrix whose strict upper triangle is `condensed`, row by row."""
        xp = self.xp
        low = xp.minimum(rows[:, None], columns[None, :])
        high = xp.maximum(rows[:, None], columns[None, :])
        position = low * (2 * size - low - 3) // 2 + high - 1
        entries = condensed[xp.where(low == high, 0, position)]
        return xp.where(low == high, xp.zeros_like(entries), entries)

    def condensed_tile(self, condensed: Array, size: int, rows: slice, columns: slice) -> Array:
        """`condensed_entries` for consecutive rows and columns."""
        return self.condensed_entries(condensed, size, self.indices(rows), self.indices(columns))

    def survey_tile(self, tile: Array, opposite: Array | None) -> Array:
        """How far the entries reach above 0 and below it, and the largest |tile - opposite.T|.

        The three are all finite only if the tiles are.
        """
        xp = self.xp
        with np.errstate(all="ignore"):
            gaps = self.zeros(1, self.precision_of(tile)) if opposite is None else tile - opposite.T
            sizes = xp.stack([xp.max(tile), -xp.min(tile), self.magnitude(gaps)])
        return self.at_least(self.cast(sizes), 0.0)

    def tile_sums(self, tile: Array) -> tuple[Array, Array]:
        """Row sums and column sums, in float64."""
        xp = self.xp
        with np.errstate(all="ignore"):
            return xp.sum(tile, axis=1, dtype=xp.float64), xp.sum(tile, axis=0, dtype=xp.float64)

    def center_tile(self, tile: Array, row_terms: Array, column_terms: Array, out: Array) -> None:
        """t - row term - column term, in float64 and rounded once. `out` may be `tile`."""
        centred = self.cast(tile) - (row_terms[:, None] + column_terms[None, :])
        out[...] = self.narrow(centred, self.precision_of(out))

    def mirror_tile(self, tile: Array, out: Array) -> None:
        out[...] = tile.T

    def vector_step(self, dtype: Precision) -> int:
        """`add_products` takes vectors in multiples of this many."""
        return 1

    def padded_width(self, width: int, dtype: Precision) -> int:
        """The fastest number of vectors for `add_products`, from `width` on."""
        step = self.vector_step(dtype)
        return -(-width // step) * step

    def add_product(self, tile: Array, vectors: Array, total: Array) -> None:
        """total += tile @ vectors."""
        with np.errstate(all="ignore"):
            total += tile @ vectors

    def add_products(
        self, tile: Array, right: Array, row_total: Array, left: Array, column_total: Array
    ) -> None:
        """row_total += tile @ right, and column_total += tile.T @ left."""
        self.add_product(tile, right, row_total)
        self.add_product(tile.T, left, column_total)

    # Kernels on row blocks

    def sparse_product(self, block: Array, vectors: Array, transposed: bool = False) -> Array:
        """block @ vectors, or block.T @ vectors, for a CSR block; all in float64."""
        return (block.T if transposed else block) @ vectors

    def sparse_scatter_product(
        self, block: Array, vectors: Array, offset: Array, weights: Array | None
    ) -> Array:
        """block.T @ s, with s = (block @ vectors - offset) * weights; below it, the sums of s."""
        scores = self.sparse_product(block, vectors) - offset
        scores = scores if weights is None else scores * weights[:, None]
        sums = self.column_sums(scores)[None, :]
        return self.xp.concat([self.sparse_product(block, scores, True), sums])

    def shift(self, block: Array, origin: Array, dtype: Precision) -> Array:
        """block - origin, in float64 and rounded once to `dtype`."""
        with np.errstate(all="ignore"):
            return self.cast(self.cast(block) - origin, dtype)

    def rescale(self, block: Array, terms: Array, fills: bool, out: Array) -> Array:
        """(block - origin) * factor + offset, in float64. Returns the result's `finiteness`.

        The rows of `terms` are those three, and the values that stand for NaN if it `fills`.
        """
        values = self.cast(block)
        values = self.xp.where(self.xp.isnan(values), terms[3, :], values) if fills else values
        with np.errstate(all="ignore"):
            values = (values - terms[0, :]) * terms[1, :] + terms[2, :]
        out[...] = self.narrow(values, self.precision_of(out))
        return self.finiteness(out)

    def shifted_sums(self, block: Array, origin: Array) -> Array:
        """Column sums of block - origin, in float64."""
        with np.errstate(all="ignore"):
            return self.column_sums(self.shift(block, origin, "float64"))

    def scatter(self, block: Array, other: Array | None = None) -> Array:
        """block.T @ other, by default block.T @ block, in their precision or in float64."""
        with np.errstate(all="ignore"):
            return block.T @ (block if other is None else other)

    def shifted_scatter(self, block: Array, origin: Array, dtype: Precision) -> Array:
        """The scatter of block - origin, with products in `dtype`."""
        return self.scatter(self.shift(block, origin, dtype))

    def shifted_product(self, block: Array, origin: Array, vectors: Array, out: Array) -> Array:
        """(block - origin) @ vectors, in the vectors' precision. Returns its `finiteness`."""
        with np.errstate(all="ignore"):
            product = self.matmul(self.shift(block, origin, self.precision_of(vectors)), vectors)
        out[...] = self.narrow(product, self.precision_of(out))
        return self.finiteness(out)

    def column_moments(self, block: Array, weights: Array | None) -> tuple[Array, ...]:
        """Per column, NaN apart: weight, an entry, the mean less that entry, squared deviations."""
        xp = self.xp
        values = self.cast(block)
        seen = ~xp.isnan(values)
        share = self.cast(seen) if weights is None else self.cast(seen) * weights[:, None]
        values = xp.where(seen, values, 0.0)
        origin = xp.take_along_axis(values, xp.argmax(share, axis=0)[None, :], axis=0)[0, :]
        weight = self.column_sums(share)
        with np.errstate(all="ignore"):
            gaps = xp.where(seen, values - origin, 0.0)
            offset = self.column_sums(share * gaps) / xp.where(weight > 0, weight, 1.0)
            return weight, origin, offset, self.column_sums(share * (gaps - offset) ** 2)

    # Kernels on groups of rows

    def group_bytes(self, count: int) -> int:
        """Bytes for each dense row in `nearest` or `group_sums`, with `count` centres."""
        return 32 * count if self.is_asynchronous else 0

    def squared_distances(self, block: Array, centres: Array, transposed: bool = False) -> Array:
        """Rows by centres, or the transpose."""
        left, right = (centres, block) if transposed else (block, centres)
        out = self.empty((left.shape[0], right.shape[0]), self.precision_of(block))
        self.distance_tile(self.pack(left), self.pack(right), Distance(absolute=False), out)
        return out

    def nearest(self, block: Array, centres: Array) -> tuple[Array, Array]:
        """For each row, the first of its nearest centres, and the squared distance from it."""
        squares = self.squared_distances(block, centres)
        return self.cast(self.xp.argmin(squares, axis=1), "int32"), self.xp.min(squares, axis=1)

    def two_least(self, block: Array, centres: Array) -> tuple[Array, Array, Array]:
        """`nearest`, and the squared distance from the next centre."""
        squares = self.squared_distances(block, centres)
        ordered = self.xp.sort(squares, axis=1)
        return self.cast(self.xp.argmin(squares, axis=1), "int32"), ordered[:, 0], ordered[:, 1]

    def group_sums(
        self, block: Array, labels: Array, origins: Array, weights: Array | None, count: int
    ) -> Array:
        """For each group: the sum of its rows less its origin (or the only one); its weight."""
        members = self.cast(labels[:, None] == self.cast(self.indices(slice(0, count)), "int32"))
        members = members if weights is None else members * weights[:, None]
        origins = origins if origins.shape[0] == 1 else self.take_rows(origins, labels)
        sums = members.T @ (self.cast(block) - origins)
        return self.xp.concat([sums, self.column_sums(members)[:, None]], axis=1)

    def shift_groups(self, block: Array, labels: Array, origins: Array, dtype: Precision) -> Array:
        """Each row less its group's origin, in float64 and rounded once to `dtype`."""
        return self.narrow(self.cast(block) - self.take_rows(origins, labels), dtype)

    # Non-uniform Fourier sums. Angles are axes by points.

    def has_fourier_sums(self, error: float) -> bool:
        """Whether it has kernels of its own for these, to that error. Else they run on the host."""
        return False

    def density(self, angles: Array, shape: tuple[int, ...], error: float) -> Array:
        """Weights on a regular grid that sum each of its Fourier modes as the points do."""
        return self.upload(nufft.density(self.to_host(angles), shape, error))

    def evaluator_bytes(self, count: int, shape: tuple[int, ...]) -> int:
        """What the `evaluator` of `count` series holds."""
        return 0

    def evaluator(self, series: Array, error: float) -> Evaluator:
        """For a stack of Fourier series, whose coefficients are on the host."""

        def evaluate(angles: Array) -> Iterator[tuple[slice, Array]]:
            values = nufft.evaluate(self.to_host(angles), series, error)
            for part in spans(values.shape[1], _CACHED_POINTS):
                yield part, self.upload(np.ascontiguousarray(values[:, part].T).view(np.float64))

        return evaluate
