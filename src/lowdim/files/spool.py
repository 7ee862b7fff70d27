"""Rows that wait on disk for a second pass, in files that have no name and so are never left."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

# Up to this many bytes stay in memory.
_IN_MEMORY = 2**25


class Scratch(ExitStack):
    """Temporary files and memory maps, for the length of one command."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        # The usual folder may be in memory, and the output's has room for data.
        self._folder = os.environ.get("TMPDIR") or folder

    def file(self) -> IO[bytes]:
        return self.enter_context(tempfile.TemporaryFile(dir=self._folder))

    def keep_unloaded(self, array: Any) -> None:
        """Pages of a map count as the process's memory until it lets go of them."""
        from lowdim.backends import pages  # which loads the array libraries

        self.enter_context(pages.kept_unloaded(array))


class NumberSpool:
    def __init__(self, scratch: Scratch, dtype: Any) -> None:
        self._scratch, self.dtype = scratch, np.dtype(dtype)
        self._blocks: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self.count = self._width = 0

    def add(self, block: np.ndarray) -> None:
        self._blocks.append(np.ascontiguousarray(block, self.dtype))
        self.count, self._width = self.count + len(block), block.shape[1]
        if self.count * self._width * self.dtype.itemsize > _IN_MEMORY:
            self._file = self._file or self._scratch.file()
            while self._blocks:
                self._file.write(self._blocks.pop(0).data)

    def array(self) -> np.ndarray:
        if self._file is None:
            return np.concatenate(self._blocks)
        self._file.flush()
        array = np.memmap(self._file, self.dtype, "r", shape=(self.count, self._width))
        self._scratch.keep_unloaded(array)
        return array


class ColumnSpool:
    """Carried columns. Later batches take the types of the first."""

    def __init__(self, scratch: Scratch, names: list[str]) -> None:
        self.names, self._file = names, scratch.file() if names else None
        self._writer: Any = None

    def add(self, columns: list[Any]) -> None:
        if self._file is None:
            return
        batch = pa.record_batch(columns, names=self.names)
        if self._writer is None:
            self._schema, self._writer = batch.schema, pa.ipc.new_stream(self._file, batch.schema)
        self._writer.write_batch(batch.cast(self._schema))

    def batches(self) -> Iterator[Any]:
        assert self._file
        self._file.seek(0)
        yield from pa.ipc.open_stream(self._file)

    def column(self, name: str) -> Any:
        return pa.chunked_array([batch[self.names.index(name)] for batch in self.batches()])

    def in_step(self, sizes: list[int]) -> Iterator[list[Any]]:
        """The columns, so many rows at a time."""
        batches, held = self.batches(), None
        for size in sizes:
            if self._file is None:
                yield []
                continue
            while held is None or held.num_rows < size:
                added = pa.Table.from_batches([next(batches)])
                held = added if held is None else pa.concat_tables([held, added])
            yield [column.combine_chunks() for column in held[:size].columns]
            held = held[size:]
