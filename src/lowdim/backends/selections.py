"""Selections of rows or columns, and cutting a range into them."""

from typing import Any, TypeAlias

#: A slice with both ends given, or an index array.
Selection: TypeAlias = slice | Any


def spans(total: int, longest: int, multiple: int = 1) -> list[slice]:
    """The fewest slices of about equal length, at most `longest`, that cover range(total)."""
    count = max(1, -(-total // max(longest, 1)))
    length = max(1, -(-total // count))
    length = min(-(-length // multiple) * multiple, max(longest, 1))
    return [slice(start, min(start + length, total)) for start in range(0, total, length)]


def length(selection: Selection) -> int:
    return selection.stop - selection.start if isinstance(selection, slice) else selection.shape[0]
