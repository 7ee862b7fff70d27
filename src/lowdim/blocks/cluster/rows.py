"""Rows that stay on Dask's workers. Only summaries and small samples come to this process."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, List, Task, TaskRef

from lowdim.backends import CPU, Array, Backend, Precision
from lowdim.blocks.cluster import tasks
from lowdim.blocks.cluster.chunks import Chunks, as_dask_rows, in_chunks
from lowdim.blocks.cluster.columns import Column
from lowdim.blocks.cluster.crew import Crew
from lowdim.blocks.cluster.workers import Graph, Workers, unique
from lowdim.blocks.job import Job, Selection
from lowdim.blocks.placement import Placement
from lowdim.blocks.rows import Rows

# A model up to this size goes into each task, which then depends on its chunk alone.
_SMALL_MODEL = 2**17


@dataclass(frozen=True, kw_only=True)
class SpreadRows(Rows):
    """They are at home on the host, as are their summaries, whichever library holds the chunks."""

    is_spread = True

    chunks: Chunks
    empty_table: Any
    #: For the workers.
    placement: Placement = field(default_factory=Placement)
    view: Callable[[Job, Rows], Rows] | None = None
    #: Whether one task takes all chunks.
    is_one_part: bool = False

    @classmethod
    def of(cls, data: Any, name: str) -> "SpreadRows":
        array, header = as_dask_rows(data, name)
        return cls(array, name, chunks=Chunks(array), empty_table=header)

    @property
    def header(self) -> Any:
        return self.empty_table

    @property
    def count(self) -> int:
        return self.chunks.starts[-1]

    @property
    def dtype(self) -> Precision:
        return "float64" if self.view else super().dtype

    @property
    def is_out_of_core(self) -> bool:
        return True

    @property
    def threads_at_work(self) -> int:
        """The most tasks that share one worker's memory limit."""
        threads = max(Workers.current().threads.values(), default=CPU.thread_count())
        return min(threads, int(self.chunks.array.numblocks[0]))

    def on(self, backend: Backend) -> Self:
        return self

    def placed(self, placement: Placement) -> Self:
        return replace(self, placement=placement)

    def viewed(self, job: Job, view: Callable[[Job, Rows], Rows]) -> Self:
        return replace(self, view=view)

    def column(self, values: Any, name: str, check: Callable[[Any, Rows], Array]) -> Column:
        return Column(values, name, self.chunks, tasks.PerRow(check))

    def order(self, count: int, work: Callable[..., Any], *arguments: Any) -> bytes:
        return tasks.Order(self.placement, self.name, count, work, arguments, self.view).packed()

    def reduce[Summary](
        self, job: Job, summary_of: Callable[..., Summary], *arguments: Any, size: float = 0
    ) -> Summary:
        columns = [part for part in arguments if isinstance(part, Column)]
        try:
            return self._reduce(job, summary_of, arguments, columns, size)
        except tasks.UnequalChunksError:
            if not (unaligned := [column for column in columns if column.may_be_cut_otherwise]):
                raise
        for column in unaligned:
            column.align()
        return self._reduce(job, summary_of, arguments, columns, size)

    def _reduce[Summary](
        self,
        job: Job,
        summary_of: Callable[..., Summary],
        arguments: tuple[Any, ...],
        columns: list[Column],
        size: float,
    ) -> Summary:
        workers, label = Workers.current(), summary_of.__name__.strip("_")
        chunks, name = self.chunks, unique(label)
        recipes = chunks.recipes(*(column.array for column in columns if column.array is not None))
        if self.is_one_part:
            groups = [[np.flatnonzero(np.diff(chunks.starts)).tolist()]]
            size = math.inf
        else:
            groups = chunks.parts(workers, size)
        # One task would make all chunks on one thread.
        node = TaskRef if self.is_one_part else recipes.node
        graph = dict(recipes.graph)
        stand_ins = (part.per_row if isinstance(part, Column) else part for part in arguments)
        packed = self.order(max(map(len, groups)), summary_of, *stand_ins)
        for part in (part for group in groups for part in group):
            pieces = [List(*(node(chunks.key(number)) for number in part))]
            pieces += [List(*(column.node(recipes, n) for n in part)) for column in columns]
            key, starts = (name, part[0]), [chunks.starts[number] for number in part]
            graph[key] = Task(key, tasks.summarise, packed, size, starts, *pieces)
        keys = [[(name, part[0]) for part in group] for group in groups]
        # Each worker merges its own parts first.
        root = tasks.add_merges(graph, [tasks.add_merges(graph, own) for own in keys])
        steps = [key for own in keys for key in own] if job.verbose else []
        return tasks.accepted(workers.compute(graph, root, label.replace("_", " "), steps))

    def map(self, work: Callable[[Job, Rows], Array], tail: tuple[int, ...], dtype: str) -> Array:
        """A lazy array of `work`'s results, in the rows' chunks."""
        array, name = self.chunks.array, unique("transform")
        model: Any = self.order(array.numblocks[0], work)
        layer: Graph = {}
        if len(model) > _SMALL_MODEL:
            held = unique("model")
            layer[held], model = DataNode(held, model), TaskRef(held)
        for number, start in enumerate(np.cumsum([0, *array.chunks[0][:-1]]).tolist()):
            key, chunk = (name, number, *[0] * len(tail)), TaskRef(self.chunks.key(number))
            layer[key] = Task(key, tasks.transform, model, number, start, tail, dtype, chunk)
        meta = np.empty_like(array._meta, dtype, shape=(0,) * (1 + len(tail)), subok=False)
        graph = HighLevelGraph.from_collections(name, layer, [array])
        return da.Array(graph, name, (array.chunks[0], *((size,) for size in tail)), meta=meta)

    def chunked(self, results: Array) -> Array:
        """Results for each row that are here already, as a Dask array like those of `map`."""
        return self._like_chunks(results.copy())

    def _like_chunks(self, table: Array) -> Array:
        array = in_chunks(table, self.chunks.array.chunks[0])
        like = self.data._meta
        if isinstance(like, np.ndarray):
            return array
        meta = np.empty_like(like, table.dtype)
        return array.map_blocks(np.asarray, like=like, meta=meta)

    def in_one_part(self) -> Self:
        return replace(self, is_one_part=True)

    def kept(self, *, copy: bool = True) -> Self:
        """A model that was fitted to the gathered rows needs them in that order."""
        if self.chunks.gathered is None:
            return self
        return replace(self, data=self._like_chunks(self.chunks.gathered))

    def _fetched(self, numbers: Array | None) -> Rows:
        chunks, name = self.chunks.in_one_chunk(numbers), unique("fetch")
        graph = chunks.graph | {name: Task(name, tasks.to_host, TaskRef(chunks.key(0)))}
        return Rows(Workers.current().compute(graph, name), self.name)

    def gathered(self) -> Rows:
        if self.chunks.gathered is None:
            self.chunks.gathered = self._fetched(None).data
        return Rows(self.chunks.gathered, self.name)

    def crew(self) -> Crew | None:
        workers = Workers.current()
        return workers.client and Crew(self.chunks, self.order, workers)

    def block(
        self,
        rows: Selection,
        dtype: Precision | None = None,
        *,
        columns: Selection | None = None,
        sparse: bool = False,
    ) -> Array:
        """For a few rows only: each call is a round trip, and may be a pass."""
        numbers, places = np.unique(CPU.indices(rows), return_inverse=True)
        return self._fetched(numbers).block(places, dtype, columns=columns, sparse=sparse)

    def refuse_non_finite(
        self, within: slice | None = None, *, allow_nan: bool = False, job: Job | None = None
    ) -> None:
        replace(self, view=None).reduce(Job.start(CPU), _check_values, allow_nan)


def _check_values(job: Job, rows: Rows, allow_nan: bool) -> None:
    rows.refuse_non_finite(allow_nan=allow_nan, job=job)
