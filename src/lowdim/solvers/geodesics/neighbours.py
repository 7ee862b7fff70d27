"""The connected graph that joins each row to its neighbours."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lowdim.backends import Array, graphs
from lowdim.backends.caller import warn
from lowdim.backends.graphs import Search
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.geodesics import searching

# Every two of the largest pieces are joined. A smaller piece goes only to the nearest of those.
_MAIN_PIECES = 20


@dataclass(frozen=True)
class Neighbourhood:
    on_host: ClassVar[bool] = True

    search: Search
    count: int | None
    radius: float | None

    def least_search_memory(self, rows: Rows) -> float:
        """Bytes for a search with `rows` as queries, apart from its tree and its edges."""
        return searching.least_memory(self.search.scan(rows.data))

    def estimate_edges(self, job: Job, rows: Rows) -> tuple[int, int]:
        """The fewest and the most that the training rows are likely to have."""
        if self.radius is None:
            return (rows.count * (self._count + 1),) * 2
        has_room = self.search.tree_size < job.budget / 2
        index = (self.search.index if has_room else self.search.scan)(rows.data)
        return searching.estimate_edges(job, index, rows, self.radius)

    @property
    def _count(self) -> int:
        assert self.count
        return self.count

    def edges_of_new(self, job: Job, rows: Rows, size: int, most_edges: int) -> Array:
        """From `rows` to their neighbours among the `size` training rows."""
        index = self.search.index(rows.data)
        if self.radius is None:
            edges = searching.nearest(job, index, rows, size, self._count)
        else:
            edges = searching.within(job, index, rows, size, self.radius, most_edges)
        if len(lonely := np.flatnonzero(np.diff(edges.indptr) == 0)):
            within = "" if self.radius is None else f" within radius={self.radius:g}"
            raise ValueError(
                f"Row {rows.skipped + lonely[0]} of X has no training row{within}, so it has no "
                "place in the graph. Fit with a larger radius, or with n_neighbors."
            )
        _check_lengths(edges)
        # A copy of a training row is that row, whichever of its tied neighbours were found now.
        is_copy = np.minimum.reduceat(edges.data, edges.indptr[:-1]) == 0
        return graphs.kept_edges(edges, (edges.data == 0) | ~is_copy[graphs.starts_of(edges)])

    def graph(self, job: Job, rows: Rows, most_edges: int) -> Array:
        """Of the training rows. The job's budget is for the search alone."""
        directed = self._directed(job, rows, most_edges)
        graph = graphs.undirected(directed)
        pieces = graphs.pieces(graph)
        if not pieces.any():
            return graph
        del graph
        return graphs.undirected(directed, self._bridges(job.quiet(), rows, pieces))

    def _directed(self, job: Job, rows: Rows, most_edges: int) -> Array:
        """Each row finds itself too, or else a copy of itself."""
        index = self.search.index(rows.data)
        size, order = rows.count, index.order
        if self.radius is None:
            edges = searching.nearest(job, index, rows, size, self._count + 1, order)
        else:
            edges = searching.within(job, index, rows, size, self.radius, most_edges, order)
        edges = edges if order is None else edges[graphs.inverse_of(order)]
        _check_lengths(edges)
        starts = graphs.starts_of(edges)
        is_kept = edges.indices != starts
        if self.count:
            has_extra = np.bincount(starts, is_kept, size) > self.count
            is_kept[edges.indptr[1:][has_extra] - 1] = False
        return graphs.kept_edges(edges, is_kept)

    def _bridges(self, job: Job, rows: Rows, pieces: Array) -> Array:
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
        starts, ends, lengths = self._bridges_to(job, rows, pieces, 0)
        for piece in range(1, min(count - 1, _MAIN_PIECES)):
            found = (starts, ends, lengths), self._bridges_to(job, rows, pieces, piece)
            starts, ends, lengths = map(np.concatenate, zip(*found, strict=True))
            is_kept = pieces[starts] < _MAIN_PIECES
            is_kept[_shortest_of_each(pieces[starts], lengths)] = True
            starts, ends, lengths = (part[is_kept] for part in (starts, ends, lengths))
        order = np.argsort(starts)
        shape = rows.count, rows.count
        return graphs.from_edges(starts[order], ends[order], lengths[order], shape)

    def _bridges_to(
        self, job: Job, rows: Rows, pieces: Array, piece: int
    ) -> tuple[Array, Array, Array]:
        """The shortest edge from each smaller piece to this one."""
        members, others = np.flatnonzero(pieces == piece), np.flatnonzero(pieces > piece)
        index = self.search.index(rows.data, members)
        edges = searching.nearest(job, index, rows, len(members), 1, others)
        _check_lengths(edges)
        best = _shortest_of_each(pieces[others], edges.data)
        return others[best], members[edges.indices[best]], edges.data[best]


def _shortest_of_each(groups: Array, lengths: Array) -> Array:
    """The place of the shortest length in each group."""
    by_length = np.argsort(lengths, kind="stable")
    return by_length[np.unique(groups[by_length], return_index=True)[1]]


def _check_lengths(edges: Array) -> None:
    if not np.isfinite(edges.data).all() or (edges.data < 0).any():
        raise ValueError(
            "The metric is negative, NaN or overflows for some rows of X. Look for rows on "
            "which it is undefined, or rescale the data."
        )
