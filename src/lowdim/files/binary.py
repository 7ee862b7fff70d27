"""Parquet files, .npy arrays and sparse .npz matrices."""

import math
import zipfile
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lowdim.files.source import Batch, Piece, Source, read_ahead

_BATCH_ENTRIES = 2**19


def _foreign(path: Path, kind: str, error: object) -> ValueError:
    return ValueError(f"{path} is not {kind}, or is cut off or damaged ({error}).")


def _from_row(first: int) -> Any:
    return lambda row: f"row {first + row + 1}"


def _cuts(total: int, count: int) -> Iterator[tuple[int, int]]:
    return pairwise(sorted({total * number // count for number in range(count + 1)}))


class ParquetSource(Source):
    def __init__(self, path: Path) -> None:
        self.path, self.notes = path, []
        with self._open() as file:
            schema = file.schema_arrow
        self.names = [("" if name == "__index_level_0__" else name) for name in schema.names]
        tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        self.kinds = [
            "number" if any(test(kind) for test in tests) else "text" for kind in schema.types
        ]
        for column, kind in enumerate(schema.types):
            if pa.types.is_nested(kind):
                self.kinds[column] = "odd"
        for name in (schema.pandas_metadata or {}).get("index_columns", []):
            if name in schema.names:
                self.kinds[column := schema.names.index(name)] = "text"
                self.id_column = column if self.id_column is None else self.id_column

    def pieces(self, count: int) -> list[Piece | None]:
        with self._open() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            before = [0, *accumulate(group.num_rows for group in groups)]
        return [Piece(start, stop, before[start]) for start, stop in _cuts(len(before) - 1, count)]

    def _open(self) -> Any:
        from pyarrow import parquet

        with self.path.open("rb"):  # a missing file is not a damaged one
            pass
        try:
            return parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            raise _foreign(self.path, "a Parquet file", error) from error

    def batches(
        self, used: list[int], carried: list[int], piece: Piece | None = None
    ) -> Iterator[Batch]:
        if nested := [column for column in used if self.kinds[column] == "odd"]:
            raise ValueError(
                f"{self.path}, {self.describe(nested[0])} holds lists or records. Give each number "
                "its own column, or leave it out with --exclude."
            )
        with self._open() as file:
            first, groups = (piece.before, range(piece.start, piece.stop)) if piece else (0, None)
            try:
                for batch in read_ahead(
                    file.iter_batches(
                        max(_BATCH_ENTRIES // len(self.kinds), 64), groups, use_threads=False
                    )
                ):
                    columns, values = batch.columns, np.empty((len(used), batch.num_rows))
                    for line, column in zip(values, used, strict=True):
                        line[:] = (
                            columns[column]
                            .cast(pa.float64(), safe=False)
                            .to_numpy(zero_copy_only=False)
                        )
                    yield Batch(
                        values.T, [_plain(columns[column]) for column in carried], _from_row(first)
                    )
                    first += batch.num_rows
            except (pa.ArrowException, OSError) as error:
                raise _foreign(
                    self.path, "a Parquet file with numbers in the used columns", error
                ) from error


def _plain(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


class ArraySource(Source):
    """A stack of images is a row for each."""

    def __init__(self, path: Path) -> None:
        self.path, self.names, self.notes = path, None, []
        try:
            array = np.lib.format.open_memmap(path, "r")
        except (ValueError, OverflowError, EOFError) as error:
            raise _foreign(path, "a .npy array of numbers", error) from error
        if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
            raise ValueError(
                f"{path} holds {array.dtype} of shape {array.shape}, and not rows of real numbers."
            )
        self.array: Any = array.reshape(len(array), math.prod(array.shape[1:]))
        self.kinds = ["number"] * self.array.shape[1]

    def pieces(self, count: int) -> list[Piece | None]:
        return [Piece(start, stop, start) for start, stop in _cuts(len(self.array), count)]

    def batches(
        self, used: list[int], carried: list[int], piece: Piece | None = None
    ) -> Iterator[Batch]:
        from lowdim.backends import pages  # which loads the array libraries

        step = max(1, _BATCH_ENTRIES // len(self.kinds))
        piece = piece or Piece(0, len(self.array), 0)
        for first in range(piece.start, piece.stop, step):
            pages.release(self.array)
            block = self.array[first : min(first + step, piece.stop)]
            block = block.astype(block.dtype.newbyteorder("="), copy=False)
            columns = [pa.array(np.ascontiguousarray(block[:, column])) for column in carried]
            yield Batch(
                block if used == list(range(len(self.kinds))) else block[:, used],
                columns,
                _from_row(first),
            )


def read_sparse(paths: list[Path]) -> Any:
    import scipy.sparse

    matrices = []
    for path in paths:
        with path.open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:  # Deflate gains 1032 times at most
                    if (
                        sum(member.file_size for member in archive.infolist())
                        > 1100 * path.stat().st_size
                    ):
                        raise ValueError("it claims more than it holds")
                file.seek(0)
                matrix = scipy.sparse.load_npz(file)
                if hasattr(matrix, "check_format"):
                    matrix.check_format()
                matrices.append(scipy.sparse.csr_array(matrix))
            except Exception as error:  # a damaged file can fail in any of the parsers
                raise _foreign(path, "a sparse matrix from scipy.sparse.save_npz", error) from error
    return matrices[0] if len(matrices) == 1 else scipy.sparse.vstack(matrices, format="csr")
