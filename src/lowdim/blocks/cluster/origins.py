"""What the rows of a Dask array come from, as far as that bears on their order.

A shuffle on disk, which is Dask's default without a client, gives another order each time. The
other shuffles repeat theirs, unless they were planned into other partitions.
"""

import re
from dataclasses import dataclass
from typing import Any, Self

from dask.task_spec import Alias, DataNode, Task

from lowdim.blocks.cluster.shuffles import listed_nodes

# Persisting forgets the steps, but the keys name those that were fused last. These follow a shuffle
# on disk: a merge, a sort or a grouping, and a new index.
_AFTER_DISK_SHUFFLE = re.compile(r"getitem-(getitem-blockwisemerge|operation|reset_index)")
# A long chain is named by its ends alone. After a shuffle it begins by dropping a helper column.
_LONG_CHAIN = "getitem-fused-"


@dataclass(frozen=True)
class Origin:
    """The steps of one array that another array does not share, by name."""

    shuffles: frozenset[str]
    #: The steps whose results are there already.
    persisted: frozenset[str]
    #: Those of them that a cluster holds.
    futures: tuple[Any, ...]

    @classmethod
    def of(cls, array: Any, apart_from: Any = None) -> Self:
        others = () if apart_from is None else listed_nodes(apart_from.dask)
        shared = {_step(key) for key, _ in others}
        own = [(key, node) for key, node in listed_nodes(array.dask) if _step(key) not in shared]
        results = {key: node for key, node in own if _is_result(node)}
        return cls(
            _shuffles_among([key for key, _ in own]),
            frozenset(map(_step, results)),
            tuple(node for node in results.values() if type(node).__name__ == "Future"),
        )

    @property
    def was_shuffled_on_disk(self) -> bool:
        return not self.futures and any(map(_AFTER_DISK_SHUFFLE.match, self.persisted))

    @property
    def may_hide_disk_shuffle(self) -> bool:
        is_long = not self.futures and any(name.startswith(_LONG_CHAIN) for name in self.persisted)
        return is_long or self.was_shuffled_on_disk

    def all_shuffles(self) -> frozenset[str]:
        """With those before a persist on a cluster, whose scheduler remembers them."""
        if not self.futures:
            return self.shuffles
        import distributed

        distributed.wait(self.futures)  # until then the scheduler may not have heard of them
        keys = [future.key for future in self.futures]
        return self.shuffles | self.futures[0].client.run_on_scheduler(_past_shuffles, keys)


def any_on_disk(shuffles: frozenset[str]) -> bool:
    return any("diskshuffle" in name for name in shuffles)


def _past_shuffles(keys: list[Any], dask_scheduler: Any) -> frozenset[str]:
    seen: set[Any] = set()
    level = {dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks}
    while level:
        seen |= level
        level = {earlier for task in level for earlier in task.dependencies} - seen
    return _shuffles_among([task.key for task in seen])


def _shuffles_among(keys: list[Any]) -> frozenset[str]:
    return frozenset(name for name in map(_step, keys) if "shuffle" in name)


def _step(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _is_result(node: Any) -> bool:
    return not isinstance(node, Task | Alias | DataNode | tuple | str)
