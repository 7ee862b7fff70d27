"""What every kind of input file gives: columns of known kinds, and batches of rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

#: "odd" cells look like numbers but are not; "empty" has neither a name nor values.
type Kind = Literal["number", "text", "odd", "empty"]


@dataclass(frozen=True)
class Reading:
    """How to read text, as far as the user says."""

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int = 0
    na: tuple[str, ...] = ()
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Batch:
    #: Rows by used columns. Missing values are NaN.
    values: np.ndarray
    #: An Arrow array for each carried column.
    carried: list[Any]
    #: Where a row of the batch is in the file, in words.
    place: Callable[[int], str]


@dataclass(frozen=True)
class Piece:
    """A run of whole rows: by the file's bytes, row groups or rows, as its format has it."""

    start: int
    stop: int
    #: Lines or rows of the file that come before it.
    before: int


class Source(ABC):
    path: Path
    #: None without a header.
    names: list[str] | None
    kinds: list[Kind]
    #: The column that holds the rows' names, if the file says so.
    id_column: int | None = None
    #: What was skipped, in words.
    notes: list[str]

    @abstractmethod
    def batches(
        self, used: list[int], carried: list[int], piece: Piece | None = None
    ) -> Iterator[Batch]: ...

    def pieces(self, count: int) -> list[Piece | None]:
        """About `count` of them. None is the whole file."""
        return [None]

    def name(self, column: int) -> str:
        if self.names and self.names[column]:
            return self.names[column]
        return "id" if column == self.id_column else f"column{column + 1}"

    def describe(self, column: int) -> str:
        is_named = self.names and self.names[column]
        return f"column {column + 1}" + (f" ({self.name(column)})" if is_named else "")

    def find(self, word: str) -> int | None:
        """A column by its name, in any letter case if that is clear."""
        names = [self.name(column) for column in range(len(self.kinds))]
        for fold in (str, str.casefold):
            found = [
                column for column, name in enumerate(names) if fold(name) == fold(word.strip())
            ]
            if len(found) > 1:
                raise ValueError(
                    f"{self.path} has {len(found)} columns named {word!r}. Rename them."
                )
            if found:
                return found[0]
        return None

    def column(self, word: str, flag: str) -> int:
        """By its name, or else its position from 1, or from -1 at the end."""
        if (found := self.find(word)) is not None:
            return found
        width = len(self.kinds) - (self.kinds[-1] == "empty")
        if word.strip().removeprefix("-").isdecimal() and 1 <= abs(position := int(word)) <= width:
            return position - 1 if position > 0 else width + position
        names = f"{listed(self.names)}, or " if self.names else ""
        raise ValueError(
            f"{flag} {word}: {self.path} has no such column. "
            f"Give {names}a position from 1 to {width}."
        )


def read_ahead(items: Iterator[Any]) -> Generator[Any]:
    """Another thread makes the next item while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


def listed(names: list[str], most: int = 8) -> str:
    shown = ", ".join(name or '""' for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
