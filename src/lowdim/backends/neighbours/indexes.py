"""Ways to find the rows near a block of queries: trees, or a scan of all distances."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from lowdim.backends import host
from lowdim.backends.cpu import neighbour_kernels
from lowdim.backends.neighbours.metrics import Edges, Metric
from lowdim.backends.precision import Array
from lowdim.backends.selections import spans

# Queries may lie far apart, and a leaf is compared with all rows near any of its own.
_QUERY_LEAF = 4
_NO_EDGES = Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Tally:
    """Counts the edges that all threads find within a radius, of which `most` may be kept."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.total = 0
        self._lock = threading.Lock()

    def admits(self, count: int) -> bool:
        with self._lock:
            self.total += int(count)
            return self.total <= self.most


class Index(ABC):
    """Queries come in blocks of float64. `edge` is the number of rows to work on at a time."""

    is_threaded = True
    #: The most queries in a block.
    longest = 4096
    #: The order in which the rows are fastest as queries, if that matters.
    order: Array | None = None

    @abstractmethod
    def memory(self, edge: int) -> float:
        """Bytes for a block of `edge` queries, apart from its edges."""

    @abstractmethod
    def nearest(self, queries: Array, count: int, edge: int) -> Edges:
        """To the `count` nearest rows, nearest first."""

    @abstractmethod
    def within(self, queries: Array, radius: float, edge: int, tally: Tally) -> Edges:
        """To the rows within `radius`. Those that the tally does not admit are only counted."""


def _from_table(lengths: Array, ends: Array) -> Edges:
    """Given a row of each for each query."""
    starts = np.repeat(np.arange(len(ends)), ends.size // len(ends))
    return Edges(starts, ends.ravel(), lengths.ravel())


def _by_start(edges: Edges) -> Edges:
    return edges.where(np.argsort(edges.starts, kind="stable"))


def _dense(queries: Array) -> Array:
    return queries.toarray() if host.is_sparse(queries) else queries


class Tree(Index, ABC):
    _width: int

    @staticmethod
    def size(count: int, width: int) -> int:
        """Bytes for the tree of that many rows: their copy in float64, their order and nodes."""
        return count * (10 * width + 40)

    def memory(self, edge: int) -> float:
        # Within a radius, a ball tree makes two NumPy arrays for each query.
        return 2 * self.size(edge, self._width) + 256 * edge


class MinkowskiTree(Tree):
    def __init__(self, rows: Array, power: float) -> None:
        self._tree = KDTree(rows, leafsize=24, balanced_tree=False)
        self._power = power
        self._width = rows.shape[1]
        self.order = self._tree.indices

    def nearest(self, queries: Array, count: int, edge: int) -> Edges:
        return _from_table(*self._tree.query(_dense(queries), count, p=self._power))

    def within(self, queries: Array, radius: float, edge: int, tally: Tally) -> Edges:
        own = KDTree(_dense(queries), leafsize=_QUERY_LEAF, balanced_tree=False)
        if not tally.admits(own.count_neighbors(self._tree, radius, self._power)):
            return _NO_EDGES
        pairs = own.sparse_distance_matrix(self._tree, radius, self._power, "ndarray")
        return _by_start(Edges(pairs["i"], pairs["j"], pairs["v"]))


class BallTree(Tree):
    def __init__(self, rows: Array, metric: Any, options: dict[str, Any]) -> None:
        from sklearn import neighbors

        self._tree = neighbors.BallTree(rows, leaf_size=30, metric=metric, **options)
        self._width = rows.shape[1]
        self.order = self._tree.get_arrays()[1]
        # Its Mahalanobis metric has one buffer for all threads.
        self.is_threaded = isinstance(metric, str) and metric not in ("mahalanobis", "pyfunc")

    def nearest(self, queries: Array, count: int, edge: int) -> Edges:
        return _from_table(*self._tree.query(_dense(queries), count))

    def within(self, queries: Array, radius: float, edge: int, tally: Tally) -> Edges:
        queries = _dense(queries)
        # Counting is as slow as finding, so it comes first only if the edges might not fit.
        is_safe = tally.total + self._tree.data.shape[0] * len(queries) <= tally.most / 2
        if not is_safe:
            counts = self._tree.query_radius(queries, radius, count_only=True)
            if not tally.admits(counts.sum()):
                return _NO_EDGES
        ends, lengths = self._tree.query_radius(queries, radius, return_distance=True)
        starts = np.repeat(np.arange(len(queries)), list(map(len, ends)))
        if is_safe and not tally.admits(len(starts)):
            return _NO_EDGES
        return Edges(starts, np.concatenate(ends), np.concatenate(lengths))


class Scan(Index):
    """Compares each query with all rows, or with the sorted `members`, a tile at a time."""

    longest = 512  # a tile then stays in the cache

    def __init__(self, metric: Metric, size: int, members: Array | None = None) -> None:
        self._metric = metric
        self._members = members
        self._size = size if members is None else len(members)
        self.is_threaded = metric.is_threaded

    def memory(self, edge: int) -> float:
        return self._metric.memory(edge)

    def _tiles(self, prepared: Any, edge: int) -> Iterator[tuple[int, Array]]:
        for span in spans(self._size, edge):
            selection = span if self._members is None else self._members[span]
            yield span.start, self._metric.keys(prepared, selection)

    def _measured(self, prepared: Any, edges: Edges, radius: float | None = None) -> Edges:
        """The metric counts the ends among all rows, and the edges among the members."""
        if self._members is None:
            return self._metric.measured(prepared, edges, radius)
        edges = edges._replace(ends=self._members[edges.ends])
        edges = self._metric.measured(prepared, edges, radius)
        return edges._replace(ends=np.searchsorted(self._members, edges.ends))

    def nearest(self, queries: Array, count: int, edge: int) -> Edges:
        prepared = self._metric.prepare(queries)
        keys = np.full((queries.shape[0], count), np.inf)
        ends = np.zeros(keys.shape, np.int64)
        for first, tile in self._tiles(prepared, edge):
            neighbour_kernels.keep_nearest(keys.dtype)(tile, first, keys, ends)
        edges = self._measured(prepared, _from_table(keys, ends))
        order = np.lexsort([part.reshape(keys.shape) for part in (edges.ends, edges.lengths)])
        return edges.where(edges.starts * count + order.ravel())

    def within(self, queries: Array, radius: float, edge: int, tally: Tally) -> Edges:
        prepared = self._metric.prepare(queries)
        found = [_NO_EDGES]
        for first, tile in self._tiles(prepared, edge):
            is_near = tile <= self._metric.key_of(radius)
            count = int(np.count_nonzero(is_near))
            if count and tally.admits(count):
                places = np.flatnonzero(is_near)
                starts, ends = np.divmod(places, tile.shape[1])
                found.append(Edges(starts, first + ends, tile.ravel()[places]))
        edges = Edges(*map(np.concatenate, zip(*found, strict=True)))
        del found
        edges = _by_start(edges)
        return self._measured(prepared, edges, radius)


class StoredDistances(Index):
    """The queries are rows of a sparse matrix, of which only the stored entries are distances."""

    def __init__(self, entries_per_row: float) -> None:
        self._entries_per_row = entries_per_row

    def memory(self, edge: int) -> float:
        return 96 * edge * self._entries_per_row

    @staticmethod
    def _stored(queries: Array) -> Edges:
        starts = np.repeat(np.arange(queries.shape[0]), np.diff(queries.indptr))
        return Edges(starts, queries.indices, np.maximum(queries.data, 0.0))

    def nearest(self, queries: Array, count: int, edge: int) -> Edges:
        edges = self._stored(queries)
        order = np.lexsort((edges.lengths, edges.starts))
        places = np.arange(len(order)) - queries.indptr[edges.starts]
        return edges.where(order[places < count])

    def within(self, queries: Array, radius: float, edge: int, tally: Tally) -> Edges:
        is_near = queries.data <= radius
        if not tally.admits(int(np.count_nonzero(is_near))):
            return _NO_EDGES
        return self._stored(queries).where(is_near)
