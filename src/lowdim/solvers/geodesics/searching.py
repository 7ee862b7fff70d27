"""A neighbour search for many rows: in blocks that fit the budget, on the job's threads."""

from collections.abc import Callable

import numpy as np

from lowdim.backends import Array, graphs
from lowdim.backends.neighbours.indexes import Index, Tally
from lowdim.backends.neighbours.metrics import Edges
from lowdim.blocks.job import Job, length, spans
from lowdim.blocks.rows import Rows

#: For each edge, from when it is found until it is part of an undirected graph.
EDGE_BYTES = 80
# The edges of all rows are estimated from a sample. It is counted in groups, whose spread gives
# the standard error, and the estimate allows for several of those.
_PILOT_ROWS = 256
_PILOT_GROUPS = 8
_PILOT_ERRORS = 5
# Below this, Python's cost is all there is.
_SHORTEST_BLOCK = 8
# Fewer queries are not worth handing to another thread.
_LEAST_SHARED_ROWS = 32


class TooManyEdgesError(Exception):
    """There are `count` edges within the radius, which is more than there is room for."""

    def __init__(self, count: int) -> None:
        self.count = count


def least_memory(index: Index) -> float:
    return index.memory(_SHORTEST_BLOCK)


def nearest(
    job: Job, index: Index, rows: Rows, size: int, count: int, numbers: Array | None = None
) -> Array:
    """A graph from `rows`, or those of the `numbers`, to the `count` nearest of `size` rows."""
    return _search(job, index, rows, size, numbers, lambda q, edge: index.nearest(q, count, edge))


def within(
    job: Job,
    index: Index,
    rows: Rows,
    size: int,
    radius: float,
    most_edges: int,
    numbers: Array | None = None,
) -> Array:
    """As `nearest`, to all within `radius`. Raises `TooManyEdgesError` beyond `most_edges`."""
    tally = Tally(most_edges)
    graph = _search(
        job, index, rows, size, numbers, lambda q, edge: index.within(q, radius, edge, tally)
    )
    if tally.total > most_edges:
        raise TooManyEdgesError(tally.total)
    graph.sort_indices()  # a tree's order depends on the blocks
    return graph


def estimate_edges(job: Job, index: Index, rows: Rows, radius: float) -> tuple[int, int]:
    """The fewest and the most edges within `radius` that a sample of the rows makes likely."""
    size = rows.count
    sample = np.random.default_rng(0).choice(size, min(size, _PILOT_ROWS), replace=False)
    counts = []
    for group in np.array_split(sample, min(len(sample), _PILOT_GROUPS)):
        try:
            within(job.quiet(), index, rows, size, radius, 0, group)
            counts.append(0.0)
        except TooManyEdgesError as found:
            counts.append(found.count / len(group))
    margin = _PILOT_ERRORS * np.std(counts, ddof=1) / len(counts) ** 0.5
    mean = np.mean(counts)
    return int(size * max(mean - margin, 0)), int(size * min(mean + margin, size)) + 1


def _search(
    job: Job,
    index: Index,
    rows: Rows,
    size: int,
    numbers: Array | None,
    find: Callable[[Array, int], Edges],
) -> Array:
    """The job's budget is for the blocks in the making. Their edges are apart from it."""
    total = rows.count if numbers is None else len(numbers)
    threads = job.backend.thread_count() if index.is_threaded else 1
    edge = index.longest
    while (
        edge > _SHORTEST_BLOCK and threads * index.memory(edge) * job.crowding.at(edge) > job.budget
    ):
        edge = max(_SHORTEST_BLOCK, edge * 3 // 4)

    def work(span: slice) -> Array:
        selection = span if numbers is None else numbers[span]
        queries = rows.block(selection, "float64", sparse=rows.is_sparse)
        return graphs.from_edges(*find(queries, edge), (length(span), size))

    rounds = -(-total // (edge * threads))  # so that each thread gets as many blocks
    blocks = spans(total, min(edge, max(-(-total // (rounds * threads)), _LEAST_SHARED_ROWS)))
    threads = max(1, min(threads, int(job.budget // index.memory(edge))))
    found: list[Array] = []
    job.map("neighbours", work, blocks, found.append, threads=threads)
    return graphs.stacked(found)
