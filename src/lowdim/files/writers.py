"""Results as .npy, CSV, TSV or Parquet, by the file's extension, a batch at a time."""

import gzip
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: The carried columns, and the results by name, of some rows.
type Part = tuple[dict[str, Any], dict[str, np.ndarray]]
#: Takes the number of all rows, and whether these parts begin the file.
type Writer = Callable[[BinaryIO, int, Iterable[Part], bool], None]

_FORMULA = r"^\s*[-+=@]|^[\t\r]"
_NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*$"


def writer_for(path: Path) -> Writer:
    name = path.name.lower()
    for suffix, delimiter in ((".csv", ","), (".tsv", "\t")):
        if name.removesuffix(".gz").endswith(suffix):
            return partial(_write_text, delimiter, name.endswith(".gz"))
    if name.endswith((".parquet", ".pq", ".npy")):
        return write_array if name.endswith(".npy") else _write_parquet
    raise ValueError(
        f"cannot tell the format of {path}. End its name in .csv, .tsv, .parquet or .npy."
    )


def _table(part: Part) -> Any:
    carried, results = part
    names = list(carried)
    for place, name in enumerate(names):
        while name in results or name in names[:place]:
            names[place] = name = f"{name}_input"
    return pa.table([*carried.values(), *results.values()], names=[*names, *results])


def write_array(file: BinaryIO, count: int, parts: Iterable[Part], begins: bool) -> None:
    """The results alone."""
    for number, (_, results) in enumerate(parts):
        block = np.column_stack(list(results.values()))
        if block.dtype.kind not in "biuf":
            raise ValueError(
                "A .npy file holds only numbers, and these labels are text. Write CSV or Parquet."
            )
        if begins and not number:
            header = {
                "descr": block.dtype.str,
                "fortran_order": False,
                "shape": (count, len(results)),
            }
            np.lib.format.write_array_header_1_0(file, header)
        file.write(block.data)


def _write_parquet(file: BinaryIO, count: int, parts: Iterable[Part], begins: bool) -> None:
    from pyarrow import parquet

    tables = map(_table, parts)
    first = next(tables)
    texts = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with parquet.ParquetWriter(file, first.schema, use_dictionary=texts) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_text(
    delimiter: str, is_packed: bool, file: BinaryIO, count: int, parts: Iterable[Part], begins: bool
) -> None:
    with gzip.GzipFile("", "wb", 4, file, mtime=0) if is_packed else nullcontext(file) as out:
        for number, table in enumerate(map(_table, parts)):
            if begins and not number:
                header = _as_cells(pa.array(table.column_names), delimiter).to_pylist()
                out.write((delimiter.join(header) + "\n").encode())
            for batch in table.to_batches(2**16):
                cells = [_as_cells(column, delimiter) for column in batch.columns]
                lines = pc.binary_join_element_wise(*cells, delimiter, null_handling="replace")
                whole = pa.ListArray.from_arrays([0, len(lines)], lines)
                out.write(pc.binary_join(whole, "\n")[0].as_buffer())
                out.write(b"\n")


def _as_cells(column: Any, delimiter: str) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe, which keeps it text."""
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return text
    is_formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER)
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    # Any of these may part cells in the spreadsheet that opens the file.
    needs_quotes = pc.match_substring_regex(text, f'[{delimiter},;\t"\r\n]')
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted, text)
