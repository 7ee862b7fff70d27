"""The connected graph that joins each row to its neighbours."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lowdim.backends import Array, graphs
from lowdim.backends.caller import warn
from lowdim.backends.graphs import Search
from lowdim.blocks.job import Job, Selection
from lowdim.blocks.rows import Rows

# Every two of the largest pieces are joined. A smaller piece goes only to the nearest of those.
_MAIN_PIECES = 20


@dataclass(frozen=True)
class Neighbourhood:
    on_host: ClassVar[bool] = True

    search: Search
    count: int | None
    radius: float | None

    def edges(self, job: Job, rows: Rows, extra: int = 0, order: Array | None = None) -> Array:
        """From each of `rows`, taken in that `order`, to its neighbours."""
        search, count = self.search, self.count and self.count + extra
        found: list[Array] = []

        def work(span: slice) -> Array:
            return search.edges(
                _queries(rows, span if order is None else order[span]), count, self.radius
            )

        size = 32 * (rows.entries_per_row + 2 * (count or 50))
        if search.rows is not None and not search.has_tree:  # it has its own threads
            blocks, threads = job.blocks(rows.count, size, at_least=8192), 1
        else:
            blocks, threads = job.blocks(rows.count, size), None
        job.map("neighbours", work, blocks, found.append, threads=threads)
        return graphs.stacked(found)

    def edges_of_new(self, job: Job, rows: Rows) -> Array:
        edges = self.edges(job.quiet(), rows)
        if len(lonely := np.flatnonzero(np.diff(edges.indptr) == 0)):
            within = "" if self.radius is None else f" within radius={self.radius:g}"
            raise ValueError(
                f"Row {rows.skipped + lonely[0]} of X has no training row{within}, so it has no "
                "place in the graph. Fit with a larger radius, or with n_neighbors."
            )
        # A copy of a training row is that row, whichever of its tied neighbours were found now.
        starts = np.repeat(np.arange(rows.count), np.diff(edges.indptr))
        is_copy = np.minimum.reduceat(edges.data, edges.indptr[:-1]) == 0
        kept = (edges.data == 0) | ~is_copy[starts]
        return graphs.from_edges(starts[kept], edges.indices[kept], edges.data[kept], edges.shape)

    def graph(self, job: Job, rows: Rows) -> Array:
        """Of the training rows. Each finds itself too, or else a copy of itself."""
        order = self.search.tree_order() if self.search.has_tree else None
        edges = self.edges(job, rows, 1, order)
        edges = edges if order is None else edges[graphs.inverse_of(order)]
        starts = np.repeat(np.arange(rows.count), np.diff(edges.indptr))
        is_kept = edges.indices != starts
        if self.count:
            is_kept[edges.indptr[1:][np.bincount(starts, is_kept, rows.count) > self.count] - 1] = (
                False
            )
        if not np.isfinite(edges.data).all() or (edges.data < 0).any():
            raise ValueError(
                "The metric is negative, NaN or overflows for some rows of X. Look for rows on "
                "which it is undefined, or rescale the data."
            )
        directed = graphs.from_edges(
            starts[is_kept], edges.indices[is_kept], edges.data[is_kept], edges.shape
        )
        graph = graphs.undirected(directed)
        pieces = graphs.pieces(graph)
        return graphs.undirected(graph, self._bridges(rows, pieces)) if pieces.any() else graph

    def _bridges(self, rows: Rows, pieces: Array) -> Array:
        count = int(pieces.max()) + 1
        remedy = f"Raise {'n_neighbors' if self.count else 'radius'}"
        if self.search.rows is None and rows.is_sparse:
            raise ValueError(
                f"The graph of neighbours has {count:,} pieces, and the sparse matrix holds no "
                f"distances that could join them. {remedy}, or pass all distances."
            )
        warn(
            f"The graph of neighbours has {count:,} pieces, which are now joined where they are "
            f"closest. Distances between the pieces mean little. {remedy}.",
        )
        found = [
            self._bridges_to(rows, pieces, piece) for piece in range(min(count - 1, _MAIN_PIECES))
        ]
        starts, ends, lengths = map(np.concatenate, zip(*found, strict=True))
        by_length = np.argsort(lengths, kind="stable")
        is_kept = pieces[starts] < _MAIN_PIECES
        is_kept[by_length[np.unique(pieces[starts[by_length]], return_index=True)[1]]] = True
        kept = np.flatnonzero(is_kept)[np.argsort(starts[is_kept])]
        return graphs.from_edges(starts[kept], ends[kept], lengths[kept], (rows.count, rows.count))

    def _bridges_to(self, rows: Rows, pieces: Array, piece: int) -> tuple[Array, Array, Array]:
        """The shortest edge from each smaller piece to this one."""
        members, others = np.flatnonzero(pieces == piece), np.flatnonzero(pieces > piece)
        is_given = self.search.rows is None
        search = self.search if is_given else replace(self.search, rows=_queries(rows, members))
        parts = np.array_split(others, 1 + len(others) * int(rows.entries_per_row) // 2**20)
        queries = (_queries(rows, part) for part in parts if len(part))
        edges = graphs.stacked(
            [search.edges(q[:, members] if is_given else q, 1, None) for q in queries]
        )
        by_length = np.argsort(edges.data, kind="stable")
        best = by_length[np.unique(pieces[others[by_length]], return_index=True)[1]]
        return others[best], members[edges.indices[best]], edges.data[best]


def _queries(rows: Rows, selection: Selection) -> Array:
    return rows.block(selection, "float64", sparse=rows.is_sparse)
