"""Metrics, as tiles of keys: numbers that order the rows as their distances from a query do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lowdim.backends import CPU, host
from lowdim.backends.cpu import neighbour_kernels
from lowdim.backends.formulas import Distance
from lowdim.backends.precision import Array
from lowdim.backends.selections import Selection, spans

# Shares of the rows' own sizes. Below the first, the expansion of |x - y|^2 has too few digits
# left to rank the rows; below the second, too few for the length of an edge.
_RANKS_ABOVE = 2.0**-24
_MEASURES_ABOVE = 2.0**-4
# Below this, 1 - cos keeps under 11 digits.
_LEAST_COSINE_KEY = 1e-5
# Far more than the relative error of a key that may rank.
_KEY_ERROR = 1e-5
# A tile by differences costs as much as this share of its entries, made one by one.
_MOST_SINGLE_ENTRIES = 1 / 64
# Of the rows at the ends of some edges, copied at a time, unless the queries have far more.
_GATHERED_ENTRIES = 2**11
# Rows enough for a rough middle. Beyond `_FAR` squared spreads from zero, moving the rows there
# costs less than measuring most edges again.
_ORIGIN_SAMPLE = 9
_FAR = 8


class Edges(NamedTuple):
    """From queries to rows, in the order of the queries."""

    starts: Array
    ends: Array
    lengths: Array

    def where(self, selection: Array) -> "Edges":
        return Edges(*(part[selection] for part in self))


@dataclass(frozen=True)
class Metric(ABC):
    """Between queries and `rows`: an array or a CSR matrix, converted only a block at a time."""

    rows: Array

    @property
    def is_threaded(self) -> bool:
        """Whether it releases the GIL."""
        return True

    @property
    def is_sparse(self) -> bool:
        """Whether it works on sparse blocks."""
        return host.is_sparse(self.rows)

    @property
    def entries_per_row(self) -> float:
        count, width = self.rows.shape
        return max(1, self.rows.nnz / count) if self.is_sparse else width

    def memory(self, edge: int) -> float:
        """Bytes for a square tile, with its temporaries and the rows of both sides."""
        inverted_index = 16 * self.rows.shape[1] * self.is_sparse
        return 24 * edge**2 + 64 * edge * self.entries_per_row + inverted_index

    def prepare(self, queries: Array) -> Any:
        """What `keys` and `measured` take."""
        return self._converted(queries)

    @abstractmethod
    def keys(self, queries: Any, selection: Selection) -> Array:
        """Queries by the selected rows, in float64, with rows that are contiguous."""

    def key_of(self, radius: float) -> float:
        """No row within the radius has a larger key."""
        return radius

    def measured(self, queries: Any, edges: Edges, radius: float | None = None) -> Edges:
        """The edges, given with their keys, with their lengths."""
        return edges

    def _by_differences(
        self, left: Array, right: Array, starts: Array, ends: Array, power: int
    ) -> Array:
        """The sum of |left[start] - right[end]|^power, for each pair."""
        keys = np.empty(len(starts))
        step = max(left.shape[0] // 4, int(_GATHERED_ENTRIES / self.entries_per_row))
        for span in spans(len(starts), step):
            keys[span] = _sizes(left[starts[span]] - right[ends[span]], power)
        return keys

    def _block(self, selection: Selection) -> Array:
        if host.is_sparse(self.rows) and isinstance(selection, slice):
            return self._converted(host.sparse_rows(self.rows, selection))
        return self._converted(self.rows[selection])

    def _converted(self, block: Array) -> Array:
        if self.is_sparse:
            return host.as_sparse(block, "float64")
        return np.require(block.toarray() if host.is_sparse(block) else block, np.float64, "A")


@dataclass(frozen=True)
class Precomputed(Metric):
    """The queries are rows of distances, and `rows` is an empty array of their width."""

    def keys(self, queries: Array, selection: Selection) -> Array:
        return np.ascontiguousarray(queries[:, selection])

    def measured(self, queries: Any, edges: Edges, radius: float | None = None) -> Edges:
        """What is negative has passed as rounding."""
        return edges._replace(lengths=np.maximum(edges.lengths, 0.0))


@dataclass(frozen=True)
class General(Metric):
    """One of SciPy's, or a function."""

    function: str | Callable[..., float]
    options: dict[str, Any]

    @property
    def is_threaded(self) -> bool:
        return isinstance(self.function, str)

    @property
    def is_sparse(self) -> bool:
        return host.is_sparse(self.rows) and callable(self.function)

    def memory(self, edge: int) -> float:
        return 2 * super().memory(edge)

    def keys(self, queries: Array, selection: Selection) -> Array:
        tile = host.metric_tile(queries, self._block(selection), self.function, self.options)
        return np.ascontiguousarray(tile, np.float64)


@dataclass(frozen=True)
class CityBlock(Metric):
    def prepare(self, queries: Array) -> tuple[Any, int]:
        return CPU.pack(self._converted(queries)), queries.shape[0]

    def keys(self, queries: tuple[Any, int], selection: Selection) -> Array:
        packed, count = queries
        block = self._block(selection)
        tile = np.empty((count, block.shape[0]))
        CPU.distance_tile(packed, CPU.pack(block), Distance(absolute=True), tile)
        return tile


class _Queries(NamedTuple):
    """Prepared for their overlaps with rows: inner products, or their like for the power 1."""

    block: Array
    #: The left factor: dense, or the arrays of a CSC matrix.
    factor: Any
    sizes: Array
    power: int

    @classmethod
    def of(cls, block: Array, moved: Array, power: int) -> "_Queries":
        factor = host.compressed_arrays(moved.tocsc()) if host.is_sparse(moved) else moved
        return cls(block, factor, _sizes(moved, power), power)

    def overlaps(self, block: Array) -> Array:
        if not host.is_sparse(block):
            return self.factor @ block.T
        tile = np.zeros((len(self.sizes), block.shape[0]))
        add = neighbour_kernels.sparse_overlaps(tile.dtype)
        add(*self.factor, *host.compressed_arrays(block), self.power == 1, tile)
        return tile


def _sizes(block: Array, power: int) -> Array:
    """Each row's sum of |x|^power. Dense rows take only the power 2."""
    if not host.is_sparse(block):
        return CPU.row_squares(block)
    # With no vector as long as a row, which may be far longer than the block has entries.
    owners = np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
    sizes = np.bincount(owners, abs(block.data) ** power, block.shape[0])
    return sizes.astype(np.float64, copy=False)


@dataclass(frozen=True)
class Cosine(Metric):
    """A row of zeros is at distance 1 from all."""

    def prepare(self, queries: Array) -> _Queries:
        block = self._converted(queries)
        return _Queries.of(block, block, 2)

    def _scales(self, squares: Array) -> Array:
        return CPU.reciprocal(np.sqrt(squares))

    def keys(self, queries: _Queries, selection: Selection) -> Array:
        block = self._block(selection)
        tile = queries.overlaps(block)
        tile *= self._scales(queries.sizes)[:, None]
        tile *= self._scales(_sizes(block, 2))
        np.subtract(1.0, tile, out=tile)
        is_close = tile < _LEAST_COSINE_KEY
        if is_close.any():
            self._measure_close(self._unit(queries.block), self._unit(block), tile, is_close)
        return tile

    def _unit(self, block: Array) -> Array:
        scales = CPU.reciprocal(np.sqrt(_sizes(block, 2)))[:, None]
        if host.is_sparse(block):
            return host.as_sparse(block.multiply(scales), "float64")
        return block * scales

    def _measure_close(self, left: Array, right: Array, tile: Array, is_close: Array) -> None:
        """Between unit rows, 1 - cos is |x - y|^2 / 2, which does not cancel."""
        if np.count_nonzero(is_close) > _MOST_SINGLE_ENTRIES * tile.size:
            squares = np.empty_like(tile)
            CPU.distance_tile(CPU.pack(left), CPU.pack(right), Distance(absolute=False), squares)
            np.multiply(squares, 0.5, out=tile, where=is_close)
        else:
            starts, ends = np.divmod(np.flatnonzero(is_close), tile.shape[1])
            tile[starts, ends] = self._by_differences(left, right, starts, ends, 2) / 2


@dataclass(frozen=True)
class Correlation(Cosine):
    """The cosine of rows less their own means. It is undefined for a constant row."""

    @property
    def is_sparse(self) -> bool:
        return False

    def _converted(self, block: Array) -> Array:
        block = super()._converted(block)
        return block - block.mean(axis=1, keepdims=True)

    def _scales(self, squares: Array) -> Array:
        return np.where(squares > 0, super()._scales(squares), np.nan)


@dataclass(frozen=True)
class Expanded(Metric):
    """The Euclidean metric or, with the `power` 1 and sparse rows, the city block metric.

    The keys are the sums of |x - y|^power. They come from |x|^2 + |y|^2 - 2 x.y or its like, and
    from differences only where that cancels.
    """

    power: int

    @cached_property
    def _origin(self) -> Array | None:
        """The middle of the rows, if they are so far from zero that most keys would cancel."""
        if self.is_sparse:
            return None
        sample = self._converted(self.rows[:: 1 + len(self.rows) // _ORIGIN_SAMPLE])
        middle = np.median(sample, axis=0)
        spread = np.median(CPU.row_squares(sample - middle))
        return middle if middle @ middle > _FAR * spread else None

    def _moved(self, block: Array) -> Array:
        return block if self._origin is None else block - self._origin

    def prepare(self, queries: Array) -> _Queries:
        block = self._converted(queries)
        return _Queries.of(block, self._moved(block), self.power)

    def keys(self, queries: _Queries, selection: Selection) -> Array:
        block = self._block(selection)
        moved = self._moved(block)
        tile = queries.overlaps(moved)
        expand = neighbour_kernels.expand(tile.dtype)
        cancelled = expand(tile, queries.sizes, _sizes(moved, self.power), _RANKS_ABOVE)
        if cancelled > _MOST_SINGLE_ENTRIES * tile.size:
            del moved
            distance = Distance(absolute=self.power == 1)
            CPU.distance_tile(CPU.pack(queries.block), CPU.pack(block), distance, tile)
        elif cancelled:
            starts, ends = np.divmod(np.flatnonzero(tile < 0), tile.shape[1])
            tile[starts, ends] = self._by_differences(
                queries.block, block, starts, ends, self.power
            )
        return tile

    def key_of(self, radius: float) -> float:
        return (radius if self.power == 1 else radius * radius) * (1 + _KEY_ERROR)

    def measured(self, queries: _Queries, edges: Edges, radius: float | None = None) -> Edges:
        starts, ends, keys = edges
        is_unsure = (keys > 0) & (keys < _MEASURES_ABOVE * queries.sizes[starts])
        if radius is not None:
            is_unsure |= keys > self.key_of(radius) * (1 - 2 * _KEY_ERROR)
        unsure = np.flatnonzero(is_unsure)
        keys[unsure] = self._by_differences(
            queries.block, self.rows, starts[unsure], ends[unsure], self.power
        )
        edges = Edges(starts, ends, keys ** (1 / self.power))
        return edges if radius is None else edges.where(edges.lengths <= radius)
