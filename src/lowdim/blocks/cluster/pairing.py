"""Labels or weights beside rows that were computed apart from them, as by `persist`.

They share no task, so each has been through a shuffle of its own, if through any. The indexes of
their partitions can show that the order is the same, or restore it.
"""

from dataclasses import dataclass
from typing import Any, NoReturn

import dask.array as da
from dask.task_spec import List, Task, TaskRef

from lowdim.blocks.cluster.chunks import as_dask_array, chunk_key
from lowdim.blocks.cluster.indexes import IndexSummary, in_order_of, shares_index
from lowdim.blocks.cluster.origins import Origin, any_on_disk
from lowdim.blocks.cluster.workers import Graph, Workers, unique


def paired(values: Any, rows: Any, name: str) -> Any:
    """The array `values`, in the order of the array `rows`. An order in doubt is refused."""
    sides = Origin.of(values, apart_from=rows), Origin.of(rows, apart_from=values)
    is_apart = all(side.persisted or side.shuffles for side in sides)
    if not (is_apart and any(side.persisted for side in sides)):
        return values
    is_on_disk = any_on_disk(sides[0].all_shuffles() ^ sides[1].all_shuffles())
    ours, theirs = _partitions(values), _partitions(rows)
    if ours is None or theirs is None:
        if is_on_disk or all(side.was_shuffled_on_disk for side in sides):
            _refuse(name)
        return values
    needs_proof = is_on_disk or all(side.may_hide_disk_shuffle for side in sides)
    if not (needs_proof or all(side.persisted for side in sides)):
        return values  # a shuffle that repeats its order, and which a check would have to run
    is_shared, own, other = _surveyed(ours, theirs)
    if is_shared or (own.checksum == other.checksum and (own.is_unique or not needs_proof)):
        return values
    # No shuffle leaves a range: beside another order, it was put there to go by position.
    is_permuted = own.sums == other.sums and not (own.has_range or other.has_range)
    if is_permuted and own.is_unique:
        return _reordered(values, ours, theirs)
    if is_permuted or needs_proof:
        _refuse(name)
    return values


def refuse_unequal_shuffles(values: Any, rows: Any, name: str) -> None:
    """Two shuffles that cut the rows differently have most likely ordered them differently."""
    ours, theirs = (Origin.of(array).all_shuffles() for array in (values, rows))
    if ours and theirs and not ours & theirs and not _have_one_index(values, rows):
        raise ValueError(
            f"X and {name} come from separate shuffles into partitions of different sizes, so "
            "their rows may not correspond. Pass columns of one frame, not arrays made from them, "
            f"or persist the whole frame and take X and {name} from it."
        )


def refuse_disk_shuffle(values: Any, name: str) -> None:
    """For values beside rows that are in memory, and so have been through no shuffle with them."""
    array = as_dask_array(values) if hasattr(values, "to_dask_array") else values
    if isinstance(array, da.Array) and any_on_disk(Origin.of(array).shuffles):
        _refuse(name, "Compute")


def _refuse(name: str, verb: str = "Persist") -> NoReturn:
    raise ValueError(
        f"X and {name} are computed apart after what seems to be a merge, a sort or another "
        "shuffle, whose order changes each time, so their rows may not correspond. "
        f"{verb} the whole frame, and take X and {name} from it."
    )


@dataclass(frozen=True)
class _Partitions:
    graph: Graph
    keys: list[Any]


def _partitions(array: Any) -> _Partitions | None:
    """Of the frame that `as_dask_array` made it from, also by way of our transforms."""
    name = array.name
    while name.startswith("lowdim-transform-") and len(array.dask.dependencies.get(name, ())) == 1:
        (name,) = array.dask.dependencies[name]
    if not name.startswith("lowdim-values-") or name not in array.dask.layers:
        return None
    graph = dict(array.dask.layers[name])
    chunks = sorted(key for key in graph if key[0] == name)
    keys = [key for chunk in chunks for key in graph[chunk].dependencies]
    return _Partitions(graph, keys) if len(keys) == array.numblocks[0] else None


def _have_one_index(values: Any, rows: Any) -> bool:
    ours, theirs = _partitions(values), _partitions(rows)
    if ours is None or theirs is None:
        return False
    _, own, other = _surveyed(ours, theirs)
    return own.is_unique and own.checksum == other.checksum


def _surveyed(ours: _Partitions, theirs: _Partitions) -> tuple[bool, IndexSummary, IndexSummary]:
    """Whether the partitions' indexes are the same objects, and a summary of each frame's."""
    name = unique("indexes")
    graph, parts = ours.graph | theirs.graph, []
    pairs = zip(ours.keys, theirs.keys, strict=True) if len(ours.keys) == len(theirs.keys) else ()
    for label, work, inputs in (
        ("shared", shares_index, pairs),
        ("ours", IndexSummary.of, zip(ours.keys)),
        ("theirs", IndexSummary.of, zip(theirs.keys)),
    ):
        tasks = [
            Task((f"{name}-{label}", number), work, *map(TaskRef, keys))
            for number, keys in enumerate(inputs)
        ]
        graph |= {task.key: task for task in tasks}
        parts.append(List(*(task.ref() for task in tasks)))
    graph[name] = Task(name, _merged, *parts)
    return Workers.current().compute(graph, name)


def _merged(
    shared: list[bool], ours: list[IndexSummary], theirs: list[IndexSummary]
) -> tuple[bool, IndexSummary, IndexSummary]:
    return bool(shared) and all(shared), IndexSummary.joined(ours), IndexSummary.joined(theirs)


def _reordered(values: Any, ours: _Partitions, theirs: _Partitions) -> Any:
    graph, name = dict(values.dask) | theirs.graph, unique("reordered")
    for number, (own, other) in enumerate(zip(ours.keys, theirs.keys, strict=True)):
        chunk = chunk_key(values, number)
        key = (name, *chunk[1:])
        graph[key] = Task(key, in_order_of, TaskRef(chunk), TaskRef(own), TaskRef(other))
    return da.Array(graph, name, values.chunks, meta=values._meta)
