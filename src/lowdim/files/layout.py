"""The layout of a text table, from its first lines: delimiter, titles, header and columns."""

import csv
import gzip
import io
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TextIO

from lowdim.files.cells import Cells
from lowdim.files.source import Kind, Piece, Reading

#: Stands for runs of spaces and tabs.
WHITESPACE = " "
MOST_COLUMNS, LONGEST_LINE = 2**21, 2**26

_DELIMITERS = "\t;|,"
_HEAD_LINES, _HEAD_SIZE = 400, 2**18
_QUOTED = re.compile('"[^"]*"')
_BLANKS = re.compile("[ \t]+")


def open_text(path: Path, encoding: str, piece: Piece | None = None) -> TextIO:
    encoding = "utf-8-sig" if encoding.lower().replace("-", "") == "utf8" else encoding
    if piece:
        with path.open("rb") as file:
            file.seek(piece.start)
            return io.TextIOWrapper(io.BytesIO(file.read(piece.stop - piece.start)), encoding)
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding)
    return path.open(encoding=encoding)


def with_tabs(text: str) -> str:
    """Whole lines of a whitespace table, with one tab between the cells."""
    parts = text.split('"')
    parts[::2] = (
        _BLANKS.sub("\t", part).replace("\n\t", "\n").replace("\t\n", "\n") for part in parts[::2]
    )
    return '"'.join(parts).strip("\t")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    #: Lines above the first row of data.
    skipped: int
    names: list[str] | None
    kinds: list[Kind]
    has_row_names: bool
    titles: int
    longest_line: int


@dataclass(frozen=True)
class _Record:
    #: Lines above it, and down to its end.
    start: int
    stop: int
    cells: list[str]


def find_layout(path: Path, reading: Reading, *, all_text: bool = False) -> Layout:
    lines, cells = _head(path, reading), Cells(reading)
    delimiter = reading.delimiter or _sniff(lines, cells)
    records = _records(lines, delimiter, reading.skip_rows)
    if not records:
        raise ValueError(f"{path} has no rows.")
    widths = Counter(len(record.cells) for record in records[len(records) // 2 :])
    width = max(widths, key=widths.__getitem__)
    if width > MOST_COLUMNS:
        raise ValueError(f"{path} has {width:,} columns, over the limit of {MOST_COLUMNS:,}.")
    titles = 0
    while titles + 1 < len(records) and _is_title(
        records[titles], records[titles + 1], width, cells, all_text
    ):
        titles += 1
    first, *rest = records[titles:]
    top = _uncommented(first.cells, width)
    body = [record.cells for record in rest if len(record.cells) == width] or [top]
    kinds = [cells.kind(list(column)) for column in zip(*body, strict=True)]
    has_header = reading.header
    if has_header is None:
        has_header = all_text or _is_header(path, first, top, body, kinds, cells)
    if has_header and not rest:
        raise ValueError(f"{path} has a header and no rows.")
    names = top if has_header else None
    if names and len(names) == width - 1:  # R leaves the row names' column out
        is_trailing = not any(row[-1] for row in body)
        names = [*names, ""] if is_trailing else ["", *names]
    if names and len(names) != width:
        raise ValueError(
            f"{path}, line {first.stop}: the header has {len(names)} fields, and the rows have "
            f"{width}. Correct it, or pass --delimiter or --skip-rows."
        )
    numeric = [column for column, kind in enumerate(kinds) if kind == "number"]
    if names and not all_text and len(rest[0].cells) == width:
        _refuse_units(path, rest[0], numeric, cells)
    for column, name in enumerate((names or [*top, *[""] * width])[:width]):
        if not name and not any(row[column] for row in body):
            kinds[column] = "empty"
    row_names = next((column for column, kind in enumerate(kinds) if kind != "empty"), 0)
    numbers = [row[column] for row in body for column in numeric if cells.is_number(row[column])]
    decimal = "." if all_text else cells.decimal(path, numbers, delimiter)
    skipped = first.stop if has_header else first.start
    has_row_names = names is not None and not names[row_names]
    return Layout(
        delimiter, decimal, skipped, names, kinds, has_row_names, titles, max(map(len, lines))
    )


def _head(path: Path, reading: Reading) -> list[str]:
    lines: list[str] = []
    with open_text(path, reading.encoding) as file:
        for _ in range(reading.skip_rows):
            if not file.readline(LONGEST_LINE):
                break
        size = 0
        while len(lines) < _HEAD_LINES and (size < _HEAD_SIZE or len(lines) < 8):
            if not (line := file.readline(LONGEST_LINE)):
                break
            if len(line) == LONGEST_LINE or "\0" in line:
                raise ValueError(
                    f"{path} is not a table in {reading.encoding} text, with lines under "
                    f"{LONGEST_LINE:,} characters. Check the file, or pass --encoding."
                )
            lines.append(line)
            size += len(line)
    return lines


def _sniff(lines: list[str], cells: Cells) -> str:
    """From the later lines, which are neither titles nor headers."""
    rows = [
        _QUOTED.sub("0", line).rstrip("\n") for line in lines if line.strip(" \n" + _DELIMITERS)
    ]
    rows = rows[len(rows) // 2 :][: max(1, min(20, _HEAD_SIZE // max(map(len, rows), default=1)))]
    is_spaced = all(" " in row.strip() and all(map(cells.is_number, row.split())) for row in rows)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)  # a comma may be a decimal one
    for sample in [] if is_spaced else [rows, rows[:1]]:
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(sample).replace("'", ""), _DELIMITERS).delimiter
    return WHITESPACE


def _records(lines: list[str], delimiter: str, skipped: int) -> list[_Record]:
    """Those that are not blank."""
    if delimiter == WHITESPACE:
        lines, delimiter = list(io.StringIO(with_tabs("".join(lines)))), "\t"
    reader, records, start = csv.reader(lines, delimiter=delimiter), [], skipped
    with suppress(csv.Error):  # the parser of the whole file will name the line
        for row in reader:
            if any(stripped := [cell.strip() for cell in row]):
                records.append(_Record(start, skipped + reader.line_num, stripped))
            start = skipped + reader.line_num
    return records


def _uncommented(row: list[str], width: int) -> list[str]:
    """NumPy writes "# " before a header."""
    if row[0] == "#" and len(row) > width:
        return row[1:]
    return [row[0].removeprefix("# "), *row[1:]]


def _is_title(record: _Record, below: _Record, width: int, cells: Cells, all_text: bool) -> bool:
    row = _uncommented(record.cells, width)
    if not cells.is_word(next(filter(None, record.cells))):
        return False
    is_comment = record.cells[0].startswith("#")
    is_above_words = not any(map(cells.is_number, below.cells))
    if len(row) != width:
        if 2 * sum(map(cells.is_number, row)) >= len(row) and not is_comment:
            return False  # a broken row of data
        return len(row) != width - 1 or is_above_words or is_comment  # else R's short header
    if sum(map(bool, row)) == 1 < width:  # a spreadsheet pads its title with separators
        return (is_above_words and bool(row[0])) or (width > 2 and not all_text)
    return is_comment and is_above_words and not all_text


def _is_header(
    path: Path,
    first: _Record,
    top: list[str],
    body: list[list[str]],
    kinds: list[Kind],
    cells: Cells,
) -> bool:
    if len(top) != len(kinds):
        is_short = len(top) == len(kinds) - 1 and len({row[0] for row in body}) == len(body)
        return any(map(cells.is_word, top)) or (is_short and _is_scale(top, cells))
    above = [cell for cell, kind in zip(top, kinds, strict=True) if kind != "text"]
    words, numbers = any(map(cells.is_word, above)), list(filter(cells.is_number, above))
    if not numbers:
        return words or not above
    rows = (
        [cell for cell, kind in zip(row, kinds, strict=True) if kind != "text"] for row in body[:20]
    )
    is_scale = _is_scale(numbers, cells) and not any(_is_scale(row, cells) for row in rows)
    row_names = [row[0] for row in body]
    may_name_rows = not top[0] and all(row_names) and len(set(row_names)) == len(body)
    if may_name_rows and (words or is_scale or top[1 : len(body) + 1] == row_names):
        return True
    if (
        words
        or is_scale
        or (may_name_rows and (kinds[0] == "text" or all(map(str.isdecimal, row_names))))
    ):
        cause = (
            "has both words and numbers"
            if words
            else "reads like column names, such as wavelengths"
        )
        raise ValueError(
            f"{path}, line {first.stop}: the first row {cause}, so it may be a header or data. "
            "Pass --header or --no-header."
        )
    return False


def _is_scale(row: list[str], cells: Cells) -> bool:
    """Numbers in equal steps, or many in one direction."""
    values = [cells.value(cell) for cell in row if cells.is_number(cell)]
    steps = [after - before for before, after in pairwise(values)]
    if not steps or not (min(steps) > 0 or max(steps) < 0):
        return False
    is_even = max(steps) - min(steps) < 1e-6 * abs(steps[0])
    return len(values) >= 9 or (is_even and (len(values) >= 3 or row == ["0", "1"]))


def _refuse_units(path: Path, record: _Record, numeric: list[int], cells: Cells) -> None:
    row = [record.cells[column] for column in numeric]
    if sum(map(cells.is_word, row)) > (len(row) == 1) and not any(map(cells.is_number, row)):
        raise ValueError(
            f"{path}, line {record.stop}: a second row of words, such as units, or a header "
            f"under a title. Pass --skip-rows {record.start} for a title, or --skip-rows "
            f"{record.stop} --no-header for units."
        )
