"""Selections of rows or columns, and cutting a range into them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

#: A slice with both ends given, or an index array.
type Selection = slice | Any


@dataclass(frozen=True)
class Spans(Sequence[slice]):
    """`spans`, each made when it is asked for: a list of many would outweigh a small budget."""

    starts: range

    @classmethod
    def of(cls, total: int, longest: int, multiple: int = 1) -> "Spans":
        count = max(1, -(-total // max(longest, 1)))
        length = max(1, -(-total // count))
        length = min(-(-length // multiple) * multiple, max(longest, 1))
        return cls(range(0, total, length))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[number] for number in range(len(self))[place]]
        start = self.starts[place]
        return slice(start, min(start + self.starts.step, self.starts.stop))


def spans(total: int, longest: int, multiple: int = 1) -> list[slice]:
    """The fewest slices of about equal length, at most `longest`, that cover range(total)."""
    return list(Spans.of(total, longest, multiple))


def length(selection: Selection) -> int:
    return selection.stop - selection.start if isinstance(selection, slice) else selection.shape[0]
