"""Neighbours and shortest paths. Graphs are CSR matrices on the host, whose zeros are edges too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from lowdim.backends import host
from lowdim.backends.cpu import graph_kernels
from lowdim.backends.precision import Array

_POWERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf}
# Beyond this, a tree is slower than comparing all pairs.
_MOST_TREE_FEATURES = 15
# Stands for a length of zero, which SciPy's arithmetic would drop.
_ZERO = 5e-324


def _parts(graph: Array) -> tuple[Array, Array, Array]:
    ends, starts = np.asarray(graph.indices, np.int32), np.asarray(graph.indptr, np.int64)
    return graph.data, ends, starts


def from_edges(starts: Array, ends: Array, lengths: Array, shape: tuple[int, int]) -> Array:
    """Edges in the order of their starts."""
    firsts = np.r_[0, np.cumsum(np.bincount(starts, minlength=shape[0]))]
    return scipy.sparse.csr_array((np.asarray(lengths, np.float64), ends, firsts), shape=shape)


def stacked(graphs: list[Array]) -> Array:
    return scipy.sparse.vstack(graphs, format="csr")


def undirected(*graphs: Array) -> Array:
    total = scipy.sparse.csr_array(graphs[0].shape)
    for graph in graphs:
        marked = scipy.sparse.csr_array(
            (np.maximum(graph.data, _ZERO), graph.indices, graph.indptr), graph.shape
        )
        total = total.maximum(marked)
    total = total.maximum(total.T).tocsr()
    total.data[total.data == _ZERO] = 0.0
    return total


def pieces(graph: Array) -> Array:
    """Each node's connected piece, numbered from the largest down."""
    labels = csgraph.connected_components(graph, connection="strong")[1]  # as it is undirected
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def local_order(graph: Array) -> Array:
    """An order in which neighbours are near each other in memory."""
    return csgraph.breadth_first_order(graph, 0, return_predecessors=False)


def reordered(graph: Array, order: Array) -> Array:
    rows = graph[order]
    ends = inverse_of(order).astype(np.int32)[rows.indices]
    return scipy.sparse.csr_array((rows.data, ends, rows.indptr), shape=graph.shape)


def inverse_of(order: Array) -> Array:
    inverse = np.empty(len(order), np.int64)
    inverse[order] = np.arange(len(order))
    return inverse


def paths_from(graph: Array, edges: Array, out: Array) -> None:
    """Distances to all nodes, from each point that a row of `edges` joins to the graph."""
    graph_kernels.paths_from(out.dtype)(*_parts(graph), *_parts(edges), out)


def paths_over(edges: Array, known: Array, out: Array) -> None:
    graph_kernels.paths_over(known.dtype)(*_parts(edges), known, out)


def find_cells(graph: Array, cell_size: int, most_gates: int) -> Array:
    cells = np.empty(graph.shape[0], np.int64)
    graph_kernels.find_cells(np.dtype("f8"))(*_parts(graph)[1:], cell_size, most_gates, cells)
    return cells


def fill_triangle(graph: Array, rows: slice, cell: slice, condensed: Array) -> None:
    """Some rows of the condensed distances, in a cell whose gates are done."""
    ends = graph.indices[graph.indptr[cell.start] : graph.indptr[cell.stop]]
    gates = (
        np.unique(ends[ends < cell.start]).astype(np.int64) if cell.start else np.empty(0, np.int64)
    )
    graph_kernels.fill_triangle(condensed.dtype)(
        *_parts(graph), rows.start, rows.stop, gates, cell.start, cell.stop, condensed
    )


@dataclass(frozen=True)
class Search:
    """The rows among which to find neighbours, or with a precomputed metric their number."""

    on_host: ClassVar[bool] = True

    rows: Array | None
    metric: str | Callable[..., float]
    power: float
    options: dict[str, Any] | None

    @property
    def _power(self) -> float | None:
        if self.options or not isinstance(self.metric, str):
            return None
        return self.power if self.metric == "minkowski" else _POWERS.get(self.metric)

    @cached_property
    def _index(self) -> tuple[Any, Array | None]:
        """Also the origin to which rows are moved, since all-pairs distances cancel far from it."""
        rows, power = self.rows, self._power
        assert rows is not None
        if (
            power
            and power >= 1
            and not host.is_sparse(rows)
            and rows.shape[1] <= _MOST_TREE_FEATURES
        ):
            return KDTree(rows, leafsize=24, balanced_tree=False), None
        from sklearn.neighbors import NearestNeighbors

        origin = (
            np.median(rows[:: 1 + len(rows) // 99], axis=0)
            if power and not host.is_sparse(rows)
            else None
        )
        index = NearestNeighbors(metric=self.metric, p=self.power, metric_params=self.options)
        return index.fit(self._moved(rows, origin)), origin

    def _moved(self, rows: Array, origin: Array | None) -> Array:
        if host.is_sparse(self.rows):
            return host.as_sparse(rows, "float64")
        rows = np.asarray(rows.toarray() if host.is_sparse(rows) else rows, np.float64)
        return rows if origin is None else rows - origin

    @property
    def has_tree(self) -> bool:
        """Whether a query takes one thread, and is fastest after its neighbours'."""
        return self.rows is not None and isinstance(self._index[0], KDTree)

    def tree_order(self) -> Array:
        return self._index[0].indices

    def edges(self, queries: Array, count: int | None, radius: float | None) -> Array:
        """From each query to its `count` nearest rows, nearest first, or to all within `radius`."""
        if self.rows is None:
            return _edges_among_distances(queries, count, radius)
        (index, origin), size = self._index, queries.shape[0]
        moved = self._moved(queries, origin)
        if count:
            tree = self.has_tree
            lengths, ends = (
                index.query(moved, count, p=self._power) if tree else index.kneighbors(moved, count)
            )
            starts, lengths, ends = np.repeat(np.arange(size), count), lengths.ravel(), ends.ravel()
        else:
            if self.has_tree:
                lists, lengths = index.query_ball_point(moved, radius, p=self._power), None
            else:
                found, lists = index.radius_neighbors(moved, radius)
                lengths = np.concatenate(found)
            starts = np.repeat(np.arange(size), [len(row) for row in lists])
            ends = np.concatenate(lists).astype(np.int64)
        if lengths is None or (origin is not None and self._power != 2):
            lengths = self._exact_lengths(queries, starts, ends)
        elif origin is not None:  # the expansion has cancelled only where an edge is short
            short = np.flatnonzero(~(lengths**2 > np.vecdot(moved, moved)[starts] / 16))
            lengths[short] = self._exact_lengths(queries, starts[short], ends[short])
        return from_edges(starts, ends, lengths, (size, self.rows.shape[0]))

    def _exact_lengths(self, queries: Array, starts: Array, ends: Array) -> Array:
        assert self.rows is not None
        queries = self._moved(queries, None)
        lengths, step = np.empty(len(starts)), 1 + 2**15 // queries.shape[1]
        for first in range(0, len(starts), step):
            part = slice(first, first + step)
            gaps = queries[starts[part]] - self.rows[ends[part]]
            is_euclidean = self._power == 2
            lengths[part] = (
                np.sqrt(np.vecdot(gaps, gaps))
                if is_euclidean
                else np.linalg.norm(gaps, self._power, axis=1)
            )
        return lengths


def _edges_among_distances(distances: Array, count: int | None, radius: float | None) -> Array:
    """Of a sparse matrix, only the stored entries are distances."""
    if host.is_sparse(distances):
        starts = np.repeat(np.arange(distances.shape[0]), np.diff(distances.indptr))
        ends, lengths = distances.indices, distances.data
    else:
        bound = (
            np.partition(distances, count - 1, axis=1)[:, count - 1 : count] if count else radius
        )
        starts, ends = np.nonzero(distances <= bound)
        lengths = distances[starts, ends]
    order = np.lexsort((lengths, starts))
    places = np.arange(len(order)) - np.searchsorted(starts, starts)
    kept = order[places < count if count else lengths[order] <= radius]
    return from_edges(starts[kept], ends[kept], lengths[kept], distances.shape)
