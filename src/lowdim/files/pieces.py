"""Cutting a text table into runs of whole rows, which several processes can read at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from lowdim.files.layout import LONGEST_LINE
from lowdim.files.source import Piece


@dataclass(frozen=True)
class Stretch:
    """Whole lines, by their bytes."""

    start: int
    stop: int
    lines: int
    quotes: int


def can_be_cut(path: Path, encoding: str) -> bool:
    return path.suffix.lower() != ".gz" and "a\n".encode(encoding).endswith(b"a\n")


def _next_line(file: BinaryIO, position: int) -> int:
    if not position:
        return 0
    file.seek(position - 1)
    while (line := file.readline(LONGEST_LINE)) and not line.endswith(b"\n"):
        pass
    return file.tell()


def survey(path: Path, span: slice) -> Stretch:
    """The lines that begin within these bytes."""
    with path.open("rb") as file:
        start = _next_line(file, span.start)
        stop = _next_line(file, span.stop) if start < span.stop else start
        file.seek(start)
        lines = quotes = 0
        while block := file.read(min(2**22, stop - file.tell())):
            lines, quotes = lines + block.count(b"\n"), quotes + block.count(b'"')
    return Stretch(start, stop, lines, quotes)


def join(stretches: list[Stretch], header_lines: int) -> list[Piece]:
    """No piece ends in the header, or within quotes, where a cell may hold line breaks."""
    pieces, start, before, lines, quotes = [], 0, 0, 0, 0
    for stretch in (stretches := [each for each in stretches if each.stop > each.start]):
        lines, quotes = lines + stretch.lines, quotes + stretch.quotes
        if stretch is stretches[-1] or (lines > header_lines and not quotes % 2):
            pieces.append(Piece(start, stretch.stop, before))
            start, before = stretch.stop, lines
    return pieces
