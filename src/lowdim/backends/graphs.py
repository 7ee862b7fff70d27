"""Neighbours and shortest paths. Graphs are CSR matrices on the host, whose zeros are edges too."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from lowdim.backends.cpu import graph_kernels
from lowdim.backends.host import compressed_arrays
from lowdim.backends.neighbours.choice import MetricChoice
from lowdim.backends.neighbours.indexes import Index, Scan, StoredDistances, Tree
from lowdim.backends.neighbours.metrics import Precomputed
from lowdim.backends.precision import Array

# Stands for a length of zero, which SciPy's arithmetic would drop.
_ZERO = 5e-324


def from_edges(starts: Array, ends: Array, lengths: Array, shape: tuple[int, int]) -> Array:
    """Edges in the order of their starts."""
    firsts = np.r_[0, np.cumsum(np.bincount(starts, minlength=shape[0]))]
    index_type = np.int32 if len(ends) < 2**31 else np.int64
    parts = np.asarray(lengths, np.float64), np.asarray(ends, index_type), firsts.astype(index_type)
    return scipy.sparse.csr_array(parts, shape=shape)


def kept_edges(graph: Array, is_kept: Array) -> Array:
    return from_edges(
        starts_of(graph)[is_kept], graph.indices[is_kept], graph.data[is_kept], graph.shape
    )


def starts_of(graph: Array) -> Array:
    """The node that each edge starts from."""
    return np.repeat(np.arange(graph.shape[0], dtype=np.int32), np.diff(graph.indptr))


def stacked(graphs: list[Array]) -> Array:
    return scipy.sparse.vstack(graphs, format="csr")


def undirected(*graphs: Array) -> Array:
    total = scipy.sparse.csr_array(graphs[0].shape)
    for graph in graphs:
        marked = scipy.sparse.csr_array(
            (np.maximum(graph.data, _ZERO), graph.indices, graph.indptr), graph.shape
        )
        total = total.maximum(marked)
        del marked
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
    graph_kernels.paths_from(out.dtype)(*compressed_arrays(graph), *compressed_arrays(edges), out)


def paths_over(edges: Array, known: Array, out: Array) -> None:
    graph_kernels.paths_over(known.dtype)(*compressed_arrays(edges), known, out)


def paths_through(edges: Array, table: Array) -> Array:
    """Points by sources, given the distances from some sources to all nodes."""
    out = np.empty((edges.shape[0], len(table)))
    graph_kernels.paths_through(table.dtype)(*compressed_arrays(edges), table, out)
    return out


def find_cells(graph: Array, cell_size: int, most_gates: int) -> Array:
    cells = np.empty(graph.shape[0], np.int64)
    graph_kernels.find_cells(np.dtype("f8"))(
        *compressed_arrays(graph)[1:], cell_size, most_gates, cells
    )
    return cells


def fill_triangle(graph: Array, rows: slice, cell: slice, condensed: Array) -> None:
    """Some rows of the condensed distances, in a cell whose gates are done."""
    ends = graph.indices[graph.indptr[cell.start] : graph.indptr[cell.stop]]
    gates = (
        np.unique(ends[ends < cell.start]).astype(np.int64) if cell.start else np.empty(0, np.int64)
    )
    graph_kernels.fill_triangle(condensed.dtype)(
        *compressed_arrays(graph), rows.start, rows.stop, gates, cell.start, cell.stop, condensed
    )


@dataclass(frozen=True)
class Search:
    """The rows among which to find neighbours, or with a precomputed metric their number."""

    on_host: ClassVar[bool] = True

    rows: Array | None
    metric: str | Callable[..., float]
    power: float
    options: dict[str, Any] | None

    def __getstate__(self) -> dict[str, Any]:
        """Without the index, which is made again when it is needed."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @cached_property
    def _choice(self) -> MetricChoice:
        return MetricChoice.of(self.metric, self.power, self.options)

    @property
    def _has_tree(self) -> bool:
        return self.rows is not None and self._choice.suits_a_tree(self.rows)

    @property
    def tree_size(self) -> int:
        """Bytes that `index` would still have to take for a tree of all rows."""
        if self.rows is None or not self._has_tree or "_tree" in vars(self):
            return 0
        return Tree.size(*self.rows.shape)

    @cached_property
    def _tree(self) -> Tree:
        return self._choice.tree(self.rows)

    def index(self, like: Array, members: Array | None = None) -> Index:
        """Of all rows or of the `members`, for queries of the kind of the table `like`."""
        if self.rows is None or not self._has_tree:
            return self.scan(like, members)
        if members is None:
            return self._tree
        return self._choice.tree(self.rows[members])

    def scan(self, like: Array, members: Array | None = None) -> Index:
        """An `index` that takes no memory."""
        if self.rows is not None:
            return self._choice.scan(self.rows, members)
        count, width = like.shape
        if hasattr(like, "nnz"):
            return StoredDistances(max(1, like.nnz / count))
        return Scan(Precomputed(np.empty((0, width))), width, members)
