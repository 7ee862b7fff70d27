"""A value for each row of a Dask array, such as a label or a weight, cut as the rows are."""

import math
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode

from lowdim.backends import CPU, is_dask, move
from lowdim.blocks.cluster.chunks import Chunks, Recipes, as_dask_array, chunk_key, with_sizes
from lowdim.blocks.cluster.pairing import paired, refuse_unequal_shuffles
from lowdim.blocks.cluster.tasks import PerRow
from lowdim.blocks.per_row import shape_of, sliceable, sliced


class Column:
    def __init__(self, values: Any, name: str, chunks: Chunks, per_row: PerRow) -> None:
        self.per_row = per_row
        self._name = name
        self._chunks = chunks
        #: The values, if they are Dask's. Otherwise each task gets its slices of `_local`.
        self.array: Any = None
        if np.isscalar(values):
            self.array = da.full(chunks.starts[-1], values, chunks=chunks.array.chunks[:1])
        elif not is_dask(values):
            self._local = sliceable(values)
            self._check_shape(shape_of(self._local))
        else:
            self.array = as_dask_array(values) if hasattr(values, "to_dask_array") else values
            if not isinstance(self.array, da.Array):
                raise ValueError(
                    f"{name} is a {type(values).__name__}. Pass a Dask array or series."
                )
            self.array = paired(self.array, chunks.array, name)
            if not self.may_be_cut_otherwise:
                self.align()

    @property
    def may_be_cut_otherwise(self) -> bool:
        """Whether its chunks, of unknown sizes, are taken to match the rows' until a task objects.

        That saves a pass for a column of the rows' own frame. No task would see an empty chunk.
        """
        array, rows = self.array, self._chunks.array
        if array is None or not math.isnan(array.size) or array.shape[1:] not in ((), (1,)):
            return False
        return array.numblocks[0] == rows.numblocks[0] and all(np.diff(self._chunks.starts))

    def align(self) -> None:
        """Cut the values as the rows are cut."""
        array = with_sizes(self.array)
        self._check_shape(array.shape)
        if array.chunks[0] != self._chunks.array.chunks[0]:
            refuse_unequal_shuffles(self.array, self._chunks.array, self._name)
        self.array = array.rechunk({0: self._chunks.array.chunks[0]}, method="tasks")

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        count = self._chunks.starts[-1]
        if shape not in ((count,), (count, 1)):
            raise ValueError(
                f"{self._name} has shape {shape}, but needs one value for each row: ({count},)."
            )

    def node(self, recipes: Recipes, number: int) -> Any:
        """The values beside one chunk, as a task's argument."""
        if self.array is not None:
            return recipes.node(chunk_key(self.array, number))
        span = slice(*self._chunks.starts[number : number + 2])
        return DataNode(None, move(sliced(self._local, span), CPU))
