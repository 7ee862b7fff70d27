"""A Dask array as chunks of whole rows: their sizes, the tasks that make them, and samples."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, List, Task, TaskRef

from lowdim.backends import CPU, Array, backend_of, host
from lowdim.backends.entries import check_numeric
from lowdim.blocks.cluster.plans import planned
from lowdim.blocks.cluster.shuffles import has_disk_shuffle, in_fixed_order, is_pinned
from lowdim.blocks.cluster.workers import Graph, Workers, unique

# Dask spends about a millisecond on a task, and we a few more. Chunks that a worker holds already
# take no further memory, so a part has more of those.
_USUAL_PART = 2**26
_HELD_PART = 2**29
#: A part's rows outweigh its summary by this much, if there are enough of them.
ROWS_PER_SUMMARY = 8
_LARGEST_JOINED_CHUNK = 2**28


def as_dask_rows(data: Any, name: str) -> tuple[Any, Any]:
    """The array, with each row in one chunk; and an empty table with its columns."""
    header = getattr(data, "_meta", None)
    if hasattr(data, "to_dask_array"):
        kinds = dict(data.dtypes.items()) if data.ndim == 2 else {data.name: data.dtype}
        for column, kind in kinds.items():
            check_numeric(kind, f"Column {column!r} of {name}")
        is_narrow = all(str(kind).lower() == "float32" for kind in kinds.values())
        data = as_dask_array(data, "float32" if is_narrow else "float64")
    if not isinstance(data, da.Array):
        raise ValueError(f"{name} is a {type(data).__name__}. Pass a Dask array or data frame.")
    check_numeric(data.dtype, name)
    if host.is_sparse(data._meta) or hasattr(data._meta, "todense"):
        raise ValueError(
            f"{name} has sparse chunks, which cannot be distributed. Make each dense with "
            f"{name}.map_blocks, or pass {name}.compute()."
        )
    if data.ndim != 2:
        return data, header
    if math.isnan(data.shape[1]):
        data = with_sizes(data)
    if data.numblocks[1] > 1:
        is_tall = data.chunksize[0] * data.shape[1] * data.itemsize > _LARGEST_JOINED_CHUNK
        data = data.rechunk({0: "auto", 1: -1} if is_tall else {1: -1}, method="tasks")
    return data, header if hasattr(header, "columns") else np.empty((0, data.shape[1]))


def as_dask_array(frame: Any, dtype: str | None = None) -> Any:
    """The values of a Dask frame or series.

    Its tasks are not fused yet, so that those which it shares with other columns can run just once.
    """
    graph, partitions = planned(frame)
    graph = in_fixed_order(graph)
    name, tail = unique("values"), frame._meta.shape[1:]
    for number, partition in enumerate(partitions):
        key = (name, number, *[0] * len(tail))
        graph[key] = Task(key, _values, TaskRef(partition), dtype)
    sizes = (math.nan,) * len(partitions), *((size,) for size in tail)
    return da.Array(graph, name, sizes, meta=_values(frame._meta, dtype))


def _values(partition: Any, dtype: str | None) -> Array:
    values = (partition if dtype is None else partition.astype(dtype)).values
    return np.asarray(values) if backend_of(values) is CPU else values


def in_chunks(array: Array, sizes: Sequence[int]) -> Any:
    """A Dask array of views of a table that is here."""
    name, ends = unique("chunk"), pairwise(np.cumsum([0, *sizes]))
    nodes = (DataNode((name, n, 0), array[start:stop]) for n, (start, stop) in enumerate(ends))
    graph = {node.key: node for node in nodes}
    return da.Array(graph, name, (tuple(sizes), (array.shape[1],)), meta=array[:0])


def with_sizes(array: Any) -> Any:
    """Unknown sizes cost a pass."""
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def joined(chunks: list[Array]) -> Array:
    if len(chunks) == 1:
        return chunks[0]
    if any(map(np.ma.isMaskedArray, chunks)):
        return np.concatenate([CPU.adopt(chunk, "X") for chunk in chunks])
    return backend_of(chunks[0]).xp.concat(chunks)


def even_runs(sizes: Array, count: int) -> list[slice]:
    """Up to `count` runs of neighbours, and one at least, whose sizes add up about equally."""
    places = (np.cumsum(sizes) - sizes / 2) * (count / (sizes.sum() or 1))
    cuts = [0, *(np.flatnonzero(np.diff(places.astype(int))) + 1).tolist(), len(sizes)]
    return [slice(*ends) for ends in pairwise(cuts)]


class Recipes:
    """The tasks that make the chunks of some arrays, in one graph.

    A task that they share runs once, so their rows correspond even if its result is in a new order
    each time.
    """

    def __init__(self, *arrays: Any) -> None:
        # Two tasks of one name may hold different seeds. The first array's made its sizes, and win.
        merged: Any = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays[::-1]))
        keys = [key for array in arrays for key in flatten(array.__dask_keys__())]
        if has_disk_shuffle(merged):
            merged = in_fixed_order(dict(merged))
        self.graph: Graph = dict(arrays[0].__dask_optimize__(merged, keys))
        self._users = Counter(keys)
        for key, node in self.graph.items() if len(arrays) > 1 else ():
            self._users.update(set(getattr(node, "dependencies", ())) - {key})

    def node(self, key: Any) -> Any:
        """A chunk, as a task's argument. If it is not held yet, that task makes it on the spot."""
        node = self.graph.get(key)
        while isinstance(node, Alias) and node.target != key and self._users[key] <= 1:
            key = node.target
            node = self.graph.get(key)
        is_movable = isinstance(node, Task) and not is_pinned(node)
        return node if is_movable and self._users[key] <= 1 else TaskRef(key)


def chunk_key(array: Any, number: int) -> tuple[Any, ...]:
    return (array.name, number, *[0] * (array.ndim - 1))


class Chunks:
    def __init__(self, array: Any) -> None:
        #: It gets its sizes when they are first needed.
        self.array = array
        #: All rows, once they have come to this process. Another computation may reorder them.
        self.gathered: Array | None = None
        self._recipes: dict[tuple[str, ...], Recipes] = {}

    @cached_property
    def starts(self) -> list[int]:
        """Of each chunk, and last the number of rows."""
        self.array = with_sizes(self.array)
        return np.cumsum([0, *self.array.chunks[0]]).tolist()

    def key(self, number: int, name: str | None = None) -> tuple[Any, ...]:
        return (name or self.array.name, *chunk_key(self.array, number)[1:])

    def recipes(self, *others: Any) -> Recipes:
        """For these chunks, and those of the other arrays."""
        names = tuple(other.name for other in others)
        if names not in self._recipes:
            self._recipes[names] = Recipes(self.array, *others)
        return self._recipes[names]

    @property
    def graph(self) -> Graph:
        return self.recipes().graph

    def node(self, number: int) -> Any:
        return self.recipes().node(self.key(number))

    def _homes(self, workers: Workers) -> list[str | None]:
        """The worker that has each chunk, or what it is made from."""
        numbers = range(self.array.numblocks[0])
        if workers.client is None:
            return [None for _ in numbers]
        import distributed

        holders = workers.holders(distributed.futures_of(self.array))
        nodes = map(self.node, numbers)
        sources = (node.dependencies if isinstance(node, Task) else [node.key] for node in nodes)
        return [min(filter(None, map(holders.get, keys)), default=None) for keys in sources]

    def parts(self, workers: Workers, summary_bytes: float) -> list[list[list[int]]]:
        """By worker: the numbers of the chunks that each task takes. Empty chunks are left out."""
        sizes = np.diff(self.starts) * self.array.shape[1] * self.array.itemsize
        wanted = min(max(_USUAL_PART, ROWS_PER_SUMMARY * summary_bytes), workers.largest_part)
        by_home: dict[str | None, list[int]] = defaultdict(list)
        for number, home in enumerate(self._homes(workers)):
            if self.starts[number + 1] > self.starts[number]:
                by_home[home].append(number)
        groups = []
        for home, numbers in by_home.items():
            slots, own = workers.threads.get(home or "", workers.slots), sizes[numbers] + 1
            is_held = home and not isinstance(self.node(numbers[0]), Task)
            longest = max(wanted, _HELD_PART) if is_held else wanted
            runs = even_runs(own, slots * math.ceil(own.sum() / (slots * longest)))
            groups.append([numbers[run] for run in runs])
        return groups

    def in_one_chunk(self, numbers: Array | None = None) -> "Chunks":
        """The rows with these numbers, which must be in order; or else all."""
        starts, graph, name = self.starts, dict(self.graph), unique("sample")
        if numbers is None:
            keys = [self.key(number) for number in np.flatnonzero(np.diff(starts)).tolist()]
        else:
            keys, cuts, picking = [], np.searchsorted(numbers, starts), unique("pick")
            for number in np.flatnonzero(np.diff(cuts)).tolist():
                index = numbers[cuts[number] : cuts[number + 1]] - starts[number]
                keys.append(key := (picking, number))
                graph[key] = Task(key, getitem, self.node(number), index)
        key = self.key(0, name)
        graph[key] = Task(key, joined, List(*map(TaskRef, keys)))
        shape = (starts[-1] if numbers is None else len(numbers), *self.array.shape[1:])
        return Chunks(da.Array(graph, name, [(size,) for size in shape], meta=self.array._meta))
