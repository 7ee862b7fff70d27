"""One table from the input files: parsed once, and spooled to disk if it is large."""

import re
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lowdim.files.binary import ArraySource, ParquetSource, read_sparse
from lowdim.files.roles import Choice, Roles
from lowdim.files.source import Batch, Reading, Source, read_ahead
from lowdim.files.spool import ColumnSpool, NumberSpool, Scratch
from lowdim.files.text import TextSource

PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class Table:
    #: An array, a memory map, a sparse matrix or a Dask array.
    values: Any
    #: Of the used columns; None if the files have no header.
    names: list[str] | None
    #: A `ColumnSpool`, or under Dask `SpreadColumns`.
    carried: Any
    #: The names among the carried columns of the id, and of the columns that flags named.
    id: str | None = None
    flagged: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def files_in(inputs: list[Path]) -> list[Path]:
    """A folder stands for its Parquet files, with part-2 before part-10."""
    files = []
    for path in inputs:
        if not path.is_dir():
            if not path.is_file():
                cause = "it is not a file" if path.exists() else "no such file"
                raise OSError(f"cannot read {path}: {cause}.")
            files.append(path)
            continue
        found = [
            file
            for file in path.rglob("*")
            if file.suffix.lower() in PARQUET
            and file.is_file()
            and not any(part[0] in "._" for part in file.relative_to(path).parts)
        ]
        if not found:
            raise ValueError(f"The folder {path} holds no Parquet files.")
        files += sorted(
            found, key=lambda file: re.sub(r"\d+", lambda run: run[0].zfill(20), str(file))
        )
    return files


def open_source(path: Path, reading: Reading) -> Source:
    suffix = path.suffix.lower()
    if suffix in (".npz", ".xls", ".xlsx", ".ods"):
        raise ValueError(
            f"{path} cannot be read as a table. Save it as CSV, or give only .npz files."
        )
    if suffix == ".npy":
        return ArraySource(path)
    return ParquetSource(path) if suffix in PARQUET else TextSource(path, reading)


@dataclass(frozen=True)
class Inputs:
    """The files, opened and with their columns matched, but not yet read."""

    sources: list[tuple[Source, Roles]]
    reading: Reading
    choice: Choice
    asked_dtype: str | None

    @classmethod
    def of(cls, files: list[Path], reading: Reading, choice: Choice, dtype: str | None) -> "Inputs":
        first = open_source(files[0], reading)
        roles = Roles.of(first, choice)
        others = (open_source(file, reading) for file in files[1:])
        sources = [(first, roles), *((other, roles.in_another(first, other)) for other in others)]
        name, count = Counter(map(first.name, {*roles.used, *roles.carried})).most_common(1)[0]
        if count > 1:
            raise ValueError(
                f"{first.path} has {count} columns named {name!r}. Rename them, or --exclude one "
                "by its position."
            )
        return cls(sources, reading, choice, dtype)

    @property
    def arrays(self) -> list[Any]:
        return [source.array for source, _ in self.sources if isinstance(source, ArraySource)]

    @property
    def ready_array(self) -> Any:
        """The one .npy file's memory map, if it is the table as it is."""
        (first, roles), arrays = self.sources[0], self.arrays
        is_whole = not roles.carried and roles.used == list(range(len(first.kinds)))
        if is_whole and len(self.sources) == len(arrays) == 1:
            return arrays[0] if self.asked_dtype in (None, arrays[0].dtype) else None
        return None

    @property
    def dtype(self) -> str:
        narrow = sum(array.dtype == "float32" for array in self.arrays)
        return self.asked_dtype or ("float32" if narrow == len(self.sources) else "float64")

    @property
    def carried_names(self) -> list[str]:
        first, roles = self.sources[0]
        return [first.name(column) for column in roles.carried]

    def table(self, values: Any, carried: Any) -> Table:
        (first, roles), choice = self.sources[0], self.choice
        named = [*choice.kept, *([("--label", choice.label)] if choice.label else [])]
        return Table(
            values,
            [first.name(column) for column in roles.used] if first.names else None,
            carried,
            None if roles.id is None else first.name(roles.id),
            {flag: first.name(first.column(word, flag)) for flag, word in named},
            [first.name(column) for column in roles.left_out],
            [note for source, _ in self.sources for note in source.notes],
        )


def read_table(
    scratch: Scratch,
    files: list[Path],
    reading: Reading,
    choice: Choice,
    dtype: str | None,
    allow_missing: bool,
) -> Table:
    if all(file.suffix.lower() == ".npz" for file in files):
        if choice.columns or choice.exclude or choice.id or choice.label or choice.kept:
            raise ValueError(
                "The columns of a sparse matrix cannot be chosen. Use --metadata for labels."
            )
        matrix = read_sparse(files)
        return Table(matrix.astype(dtype) if dtype else matrix, None, ColumnSpool(scratch, []))
    inputs = Inputs.of(files, reading, choice, dtype)
    carried, numbers = (
        ColumnSpool(scratch, inputs.carried_names),
        NumberSpool(scratch, inputs.dtype),
    )
    for array in inputs.arrays:
        scratch.keep_unloaded(array)
    if inputs.ready_array is not None:
        return inputs.table(inputs.ready_array, carried)
    checked = (
        (checked_values(source, roles, batch, numbers.dtype.name, allow_missing), batch.carried)
        for source, roles in inputs.sources
        for batch in source.batches(roles.used, roles.carried)
    )
    with closing(checked), closing(read_ahead(checked)) as batches:
        for values, columns in batches:
            numbers.add(values)
            carried.add(columns)
    if not numbers.count:
        raise ValueError(f"{files[0]} has no rows.")
    return inputs.table(numbers.array(), carried)


def checked_values(
    source: Source, roles: Roles, batch: Batch, dtype: str, allow_missing: bool
) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(batch.values, dtype)
    is_good = ~np.isinf(values) if allow_missing else np.isfinite(values)
    if is_good.all():
        return values
    row, column = np.argwhere(~is_good)[0].tolist()
    cause = f"{batch.values[row, column]} is out of the range of {dtype}. Correct it"
    if np.isnan(values[row, column]):
        cause = "the value is missing. Fit with --impute to fill in the column's mean"
    raise ValueError(
        f"{source.path}, {batch.place(row)}, {source.describe(roles.used[column])}: {cause}, "
        "or leave the column out with --exclude."
    )
