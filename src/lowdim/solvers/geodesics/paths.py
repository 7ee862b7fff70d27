"""Shortest paths in a connected graph: between all nodes, or from some points."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from lowdim.backends import Array, Backend, Precision, graphs
from lowdim.blocks.job import Job, Selection, length, spans
from lowdim.blocks.rows import Rows

# Through more gates than this, Dijkstra's algorithm is as fast.
_MOST_GATES = 500
# Nodes that one task may visit, so that Ctrl-C is prompt.
_TASK_NODES = 2_000_000
#: For each node, on each thread that finds paths: the heap, the distances and the row starts.
NODE_BYTES = 40


def order_by_cells(graph: Array) -> tuple[Array, list[int]]:
    """An order of the nodes: the gates, then each cell. Also where each of those ends."""
    near = graphs.local_order(graph)
    cells = graphs.find_cells(graphs.reordered(graph, near), int(4 * len(near) ** 0.5), _MOST_GATES)
    return near[np.argsort(cells, kind="stable")], np.cumsum(np.bincount(cells + 1)).tolist()


def all_pairs(job: Job, graph: Array, bounds: list[int], dtype: Precision) -> Array:
    """The condensed distances in a graph that is in the order of its cells.

    Only the gates between cells take Dijkstra's algorithm. The other rows are minima over theirs.
    """
    size = graph.shape[0]
    condensed = np.empty(size * (size - 1) // 2, dtype)
    longest = min(max(1, _TASK_NODES // size), 32)

    def fill(task: tuple[slice, slice]) -> None:
        graphs.fill_triangle(graph, *task, condensed)

    gates = [(rows, slice(0, size)) for rows in spans(bounds[0], longest)]
    job.map("paths", fill, gates, bytes_each=NODE_BYTES * size)
    tasks = [
        (slice(start + rows.start, start + rows.stop), slice(start, stop))
        for start, stop in pairwise(bounds)
        for rows in spans(stop - start, 2 * longest)
    ]
    job.map("paths", fill, tasks, bytes_each=NODE_BYTES * size)
    return condensed


def paths_from(job: Job, graph: Array, edges: Array, dtype: Precision) -> Array:
    """Points by nodes. Each row of `edges` joins one point to the graph."""
    count, size = edges.shape
    out = np.empty((count, size), dtype)
    longest = min(_TASK_NODES // size, -(-count // (4 * job.backend.thread_count())))
    job.map(
        "paths",
        lambda span: graphs.paths_from(graph, edges[span], out[span]),
        spans(count, longest),
        bytes_each=NODE_BYTES * size,
    )
    return out


def paths_of_nodes(job: Job, graph: Array, nodes: Array, dtype: Precision) -> Array:
    shape = len(nodes), graph.shape[0]
    edges = graphs.from_edges(np.arange(len(nodes)), nodes, np.zeros(len(nodes)), shape)
    return paths_from(job, graph, edges, dtype)


def paths_over(job: Job, edges: Array, known: Array) -> Array:
    """`paths_from`, given the distances between all nodes."""
    out = np.empty((edges.shape[0], len(known)))
    blocks = spans(len(out), -(-len(out) // (2 * job.backend.thread_count())))
    job.map("paths", lambda span: graphs.paths_over(edges[span], known, out[span]), blocks)
    return out


@dataclass(frozen=True, kw_only=True)
class GeodesicRows(Rows):
    """The matrix of all distances, of which only the columns that are announced are computed.

    `data` is an empty array of its dtype.
    """

    graph: Array
    job: Job
    #: The nodes that these rows are.
    nodes: Selection
    #: By the bytes of their numbers: sources by nodes.
    tables: dict[bytes, Array] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return length(self.nodes)

    @property
    def width(self) -> int:
        return self.graph.shape[0]

    @property
    def entries_per_row(self) -> float:
        return 1

    def _nodes(self, rows: Selection) -> Selection:
        if not isinstance(self.nodes, slice):
            return self.nodes[rows]
        start = self.nodes.start
        return (
            slice(start + rows.start, start + rows.stop)
            if isinstance(rows, slice)
            else start + rows
        )

    def part(self, span: slice) -> Self:
        return replace(self, nodes=self._nodes(span))

    def taken(self, numbers: Array) -> Self:
        return replace(self, nodes=self._nodes(numbers))

    def announce_columns(self, numbers: Array) -> None:
        self.tables[numbers.tobytes()] = paths_of_nodes(self.job, self.graph, numbers, self.dtype)

    def _select(self, backend: Backend, data: Array, rows: Selection, columns: Array) -> Array:
        return backend.transposed(self.tables[columns.tobytes()][:, self._nodes(rows)])
