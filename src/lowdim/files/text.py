"""CSV, TSV and whitespace tables. Arrow splits them into text, so that no type is inferred."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lowdim.files.cells import Cells
from lowdim.files.layout import LONGEST_LINE, WHITESPACE, find_layout, open_text, with_tabs
from lowdim.files.source import Batch, Piece, Reading, Source, read_ahead

_BLOCK_BYTES = 2**20


class _Body(io.RawIOBase):
    """The lines below the header, as UTF-8 with one delimiter between the cells."""

    def __init__(self, file: TextIO, is_spaced: bool) -> None:
        self._file, self._is_spaced = file, is_spaced

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        text = self._file.read(size // 4) + self._file.readline(LONGEST_LINE)
        return (with_tabs(text) or "\n" * bool(text) if self._is_spaced else text).encode()


class TextSource(Source):
    def __init__(self, path: Path, reading: Reading, *, all_text: bool = False) -> None:
        self.path, self.encoding, self._cells = path, reading.encoding, Cells(reading)
        with self._naming_the_cause():
            self._layout = layout = find_layout(path, reading, all_text=all_text)
        self.names, self.kinds, self.header_lines = layout.names, layout.kinds, layout.skipped
        if layout.has_row_names:
            self.id_column = next(n for n, kind in enumerate(self.kinds) if kind != "empty")
        self.notes = [f"{layout.titles} title line(s) of {path}"] if layout.titles else []
        self._delimiter = "\t" if layout.delimiter == WHITESPACE else layout.delimiter
        # Cells that Arrow can convert as they are need no cleaning.
        self._is_clean = layout.decimal == "." and not reading.na

    @contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not {self.encoding} text. If it is a table, name its "
                "encoding with --encoding, such as cp1252 or utf-16."
            ) from error
        except (EOFError, BadGzipFile, zlib.error, pa.ArrowInvalid) as error:
            raise ValueError(
                f"{self.path} is damaged or cut off, or a quote is never closed: {error}"
            ) from error

    def _records(self, piece: Piece | None) -> Iterator[tuple[Any, np.ndarray]]:
        """Batches of text with each row's line, without the blank rows."""
        layout, names = self._layout, [str(column) for column in range(len(self.kinds))]
        skipped: list[int] = []
        faults: list[Any] = []

        def on_bad_row(row: Any) -> str:
            if row.text.strip(f' \t"{self._delimiter}'):
                faults.append(row)
                return "error"
            skipped.append(row.number - len(skipped) - 1)  # the number of rows kept before it
            return "skip"

        block = min(4 * max(_BLOCK_BYTES, 64 * layout.longest_line), 2**30)
        options = (
            csv.ReadOptions(use_threads=False, block_size=block, column_names=names),
            csv.ParseOptions(
                delimiter=self._delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_bad_row,
            ),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
        before = piece.before if piece else 0
        above = before or layout.skipped
        with open_text(self.path, self.encoding, piece) as file:
            for _ in range(above - before):
                file.readline(LONGEST_LINE)
            count, body = 0, _Body(file, layout.delimiter == WHITESPACE)
            try:
                for batch in csv.open_csv(body, *options):
                    numbers = np.arange(count, count := count + batch.num_rows)
                    lines = above + numbers + np.searchsorted(skipped, numbers, "right") + 1
                    yield self._without_blanks(batch, lines)
            except pa.ArrowInvalid:
                if not faults:
                    raise
                raise ValueError(
                    f"{self.path}, line {above + faults[0].number}: "
                    f"{faults[0].actual_columns} fields, where the other rows have {len(names)}. "
                    "Correct that line; the file may be cut off, or need --delimiter."
                ) from None

    def _without_blanks(self, batch: Any, lines: np.ndarray) -> tuple[Any, np.ndarray]:
        blank = np.arange(batch.num_rows)
        for column in batch.columns:
            cells = column if len(blank) == len(column) else column.take(blank)
            blank = blank[pc.binary_length(pc.utf8_trim_whitespace(cells)).to_numpy() == 0]
            if not len(blank):
                return batch, lines
        kept = np.delete(np.arange(batch.num_rows), blank)
        return batch.take(kept), lines[kept]

    def batches(
        self, used: list[int], carried: list[int], piece: Piece | None = None
    ) -> Iterator[Batch]:
        last = None
        with self._naming_the_cause():
            for batch, lines in read_ahead(self._records(piece)):
                if len(lines):
                    last = batch[-1:], lines[-1]
                    yield self._converted(batch, lines, used, carried)
        if used and last and (piece is None or piece.stop == self.path.stat().st_size):
            self._refuse_totals(*last)

    def _refuse_totals(self, row: Any, line: int) -> None:
        """Spreadsheets end a table with one, which would outweigh all the rows of data."""
        first = next(filter(None, (cell[0].as_py().strip() for cell in row.columns)), "")
        if first.lower().rstrip(":") in ("total", "totals", "grand total"):
            raise ValueError(
                f"{self.path}, line {line}: the last row is named {first!r}, so it may hold sums "
                "and not data. Delete it, or give it another name."
            )

    def _converted(
        self, batch: Any, lines: np.ndarray, used: list[int], carried: list[int]
    ) -> Batch:
        columns = batch.columns
        for column, kind in enumerate(self.kinds):
            if column in carried or (kind != "number" and column not in used):
                self._check_text(column, columns[column], lines)
        values = np.empty((0, len(lines)))
        if used:
            values = self._numbers(
                pa.concat_arrays([columns[column] for column in used]), lines, used
            )
        return Batch(
            values.T, [columns[column] for column in carried], lambda row: f"line {lines[row]}"
        )

    def _check_text(self, column: int, cells: Any, lines: np.ndarray) -> None:
        if self.kinds[column] == "empty":
            is_bad, cause = (
                pc.not_equal(pc.utf8_trim_whitespace(cells), ""),
                "a value under no name, in a column that was empty so far",
            )
        else:  # it has swallowed a whole row
            row = (
                f"\n([^\n{self._delimiter}]*[{self._delimiter}]){{{min(len(self.kinds) - 1, 100)}}}"
            )
            has_breaks = pc.any(pc.match_substring(cells, "\n")).as_py()
            is_bad, cause = (
                pc.match_substring_regex(cells if has_breaks else cells[:0], row),
                "a quote that is not closed",
            )
        if (place := pc.index(is_bad, True).as_py()) >= 0:
            raise ValueError(
                f"{self.path}, line {lines[place]}, {self.describe(column)}: {cause}. Correct it."
            )

    def _numbers(self, cells: Any, lines: np.ndarray, used: list[int]) -> np.ndarray:
        """Columns by rows."""
        if self._is_clean and (values := _as_floats(cells)) is not None:
            return values.reshape(len(used), -1)
        self._is_clean, text = False, pc.utf8_trim_whitespace(cells)
        is_missing = pc.is_in(pc.ascii_lower(text), pa.array(sorted(self._cells.missing)))
        text = pc.replace_substring(pc.if_else(is_missing, "nan", text), "\u2212", "-")
        if self._layout.decimal == ",":  # a point then marks thousands, and must not pass
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        if (values := _as_floats(text)) is not None:
            return values.reshape(len(used), -1)
        start, stop = 0, len(text)
        while stop - start > 1:
            middle = (start + stop) // 2
            start, stop = (
                (start, middle) if _as_floats(text[start:middle]) is None else (middle, stop)
            )
        (column, row), word = divmod(start, len(lines)), cells[start].as_py()[:40]
        remedy = (
            "take out separators of thousands, name the decimal mark with --decimal"
            if self._cells.is_number(word.strip())
            else "mark it as missing with --na"
        )
        raise ValueError(
            f"{self.path}, line {lines[row]}, {self.describe(used[column])}: {word!r} is not a "
            f"number. Correct it, {remedy}, or leave the column out with --exclude."
        )


def _as_floats(cells: Any) -> np.ndarray | None:
    try:
        return pc.cast(cells, pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
