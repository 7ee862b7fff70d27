"""A fixed order of rows for Dask's shuffle on disk, which merges, sorts and groupings use.

Each input partition appends its pieces to a store whenever its task happens to run. So the order
of the rows changes from one computation to the next, and differs between two arrays from one frame,
each of which gets a shuffle of its own. Here the pieces are read in their partitions' order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from dask.highlevelgraph import MaterializedLayer
from dask.task_spec import Task, TaskRef

from lowdim.blocks.cluster.workers import Graph, unique

# How the key of a shuffle's store begins.
_STORE = "zpartd-"
# And that of the task which ends the sending in a shuffle between workers.
_BARRIER = "shuffle-barrier-"
_SOURCE = "__lowdim_source_partition"


@dataclass(frozen=True)
class _OrderedStore:
    """A partd store, as the task of one partition uses it."""

    store: Any
    partition: int

    def append(self, pieces: dict[Any, Any], **options: Any) -> None:
        self.store.append({key: self._marked(piece) for key, piece in pieces.items()}, **options)

    def _marked(self, piece: Any) -> Any:
        return piece.assign(**{_SOURCE: self.partition}) if hasattr(piece, "assign") else piece

    def get(self, key: Any, **options: Any) -> Any:
        found = self.store.get(key, **options)
        if _SOURCE not in getattr(found, "columns", ()):
            return found
        return found.iloc[found[_SOURCE].to_numpy().argsort(kind="stable"), :-1]

    def drop(self) -> None:
        self.store.drop()


def in_fixed_order(graph: Graph) -> Graph:
    """The graph, with each of its shuffles on disk made to repeat its order."""
    stores = {key: unique("store") for key in graph if _is_store(key)}
    if not stores:
        return graph
    from dask._task_spec import convert_legacy_graph  # private, so only a shuffle depends on it

    graph = convert_legacy_graph(graph)
    ordered: Graph = {}
    for key, node in graph.items():
        if key in stores:  # under another name, so that it is not wrapped twice
            ordered[stores[key]] = node.substitute({}, key=stores[key])
            continue
        for store in stores.keys() & node.dependencies:
            own = unique("ordered-store")
            ordered[own] = Task(own, _OrderedStore, TaskRef(stores[store]), key[-1])
            node = node.substitute({store: own}, key=key)
        ordered[key] = node
    return ordered


def has_disk_shuffle(graph: Any) -> bool:
    return any(_is_store(key) for key, _ in listed_nodes(graph))


def is_pinned(task: Task) -> bool:
    """Whether it must run on the worker to which a shuffle sent its rows.

    Elsewhere it asks to be moved, so two of them in one task would never end.
    """
    return any(str(key).startswith(_BARRIER) for key in task.dependencies)


def listed_nodes(graph: Any) -> Iterator[tuple[Any, Any]]:
    """Keys and tasks of a high-level graph, but for layers that would have to spell them out."""
    layers = (layer for layer in graph.layers.values() if isinstance(layer, MaterializedLayer))
    return (item for layer in layers for item in layer.mapping.items())


def _is_store(key: Any) -> bool:
    return isinstance(key, tuple) and len(key) == 1 and str(key[0]).startswith(_STORE)
