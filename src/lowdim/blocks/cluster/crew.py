"""Workers that each hold all rows, for work that grows faster than the rows do."""

import zlib
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from lowdim.backends import Array
from lowdim.blocks.cluster import tasks
from lowdim.blocks.cluster.chunks import Chunks
from lowdim.blocks.cluster.workers import Workers, sending, unique
from lowdim.blocks.rows import Rows


def _same(value: Any) -> Any:
    return value


def _checksum(rows: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(tasks.to_host(rows)).data)


def _verified(rows: Array, checksum: int) -> Array:
    if _checksum(rows) != checksum:
        raise ValueError(
            "A worker was lost, and the rows of X came out otherwise, or in another order, when "
            "they were computed again. Write X to files and read those, or fit again."
        )
    return rows


class Crew:
    def __init__(self, chunks: Chunks, order: Callable[..., bytes], workers: Workers) -> None:
        self._client, self._order, self.slots = workers.client, order, workers.slots
        key, whole = unique("rows"), chunks.in_one_chunk()
        with sending():
            graph = whole.graph | {key: Task(key, _same, TaskRef(whole.key(0)))}
            self._whole = self._client.get(graph, key, sync=False)
        # Under a key for each worker, since Dask soon drops the replicas of a shared one.
        self._copies: dict[str, Any] = {}
        self._rows = self._submit("fetch", None, tasks.to_host, self._whole).result()
        self._checksum = _checksum(self._rows)
        chunks.gathered = self._rows

    def gathered(self) -> Rows:
        return Rows(self._rows)

    def _submit(self, label: str, worker: str | None, *call: Any) -> Any:
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with sending():
            return self._client.submit(*call, key=unique(label), **place)

    def reduce(self, summary_of: Callable[..., Any], *arguments: Any) -> Any:
        """Merges `summary_of(job, rows, share, *arguments)`, for a share of 0 to 1 on each worker.

        The shares go by the threads of the workers that are there now.
        """
        while not (threads := Workers.current().threads):
            self._client.wait_for_workers(1)
        self._copies = {
            worker: self._copies.get(worker)
            or self._submit("rows", worker, _verified, self._whole, self._checksum)
            for worker in threads
        }
        order = self._submit("vectors", None, _same, self._order(1, summary_of, *arguments))
        ends = [end / sum(threads.values()) for end in accumulate(threads.values(), initial=0)]
        shares = [
            self._submit("tiles", worker, tasks.summarise_share, order, copy, (start, stop))
            for (worker, copy), start, stop in zip(
                self._copies.items(), ends, ends[1:], strict=False
            )
        ]
        graph: dict[Any, Any] = {}
        root = tasks.add_merges(graph, [share.key for share in shares])
        return tasks.accepted(self._client.get(graph, root) if graph else shares[0].result())
