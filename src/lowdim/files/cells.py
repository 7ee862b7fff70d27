"""What the text in a cell is: a number, a missing value or a word."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lowdim.files.source import Kind, Reading

_MISSING = ("", "na", "n/a", "nan", "null", "none", "#n/a", "<na>")
_NUMBER = re.compile(
    r"[-+\u2212]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE | re.ASCII
)
# With a unit, a currency or groups of thousands.
_ODD = re.compile(r"[-+(]?[$€£¥]? ?-?\d{1,3}([ \u00a0\u202f,.']?\d{3})*([.,]\d+)? ?[%$€£)]?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_PADDED = re.compile(r"0\d+")


@dataclass(frozen=True)
class Cells:
    reading: Reading

    @cached_property
    def missing(self) -> frozenset[str]:
        """In lower case."""
        return frozenset({*_MISSING, *(word.strip().lower() for word in self.reading.na)})

    def is_missing(self, cell: str) -> bool:
        return cell.lower() in self.missing

    def is_number(self, cell: str) -> bool:
        return len(cell) < 400 and bool(_NUMBER.fullmatch(cell)) and not self.is_missing(cell)

    def is_word(self, cell: str) -> bool:
        return not (self.is_missing(cell) or self.is_number(cell))

    def value(self, cell: str) -> float:
        return float(cell.replace(",", ".").replace("\u2212", "-"))

    def kind(self, column: list[str]) -> Kind:
        """A few words among numbers are errors in a column of numbers. 007 is a name."""
        present = [cell for cell in column if not self.is_missing(cell)]
        numbers = [cell for cell in present if self.is_number(cell)]
        if all(map(str.isdecimal, numbers)) and any(map(_PADDED.fullmatch, numbers)):
            return "text"
        if 2 * len(numbers) >= len(present):
            return "number"
        odd = sum(len(cell) < 40 and bool(_ODD.fullmatch(cell)) for cell in present)
        return "odd" if 2 * odd > len(present) else "text"

    def decimal(self, path: Path, numbers: list[str], delimiter: str) -> str:
        if self.reading.decimal:
            return self.reading.decimal
        with_commas = [cell for cell in numbers if "," in cell]
        if not with_commas or sum("." in cell for cell in numbers) > len(with_commas):
            return "."
        if delimiter != ";" and all(map(_THOUSANDS.fullmatch, with_commas)):
            raise ValueError(
                f"{path} has numbers such as {with_commas[0]}, whose comma may mark decimals or "
                "thousands. Pass --decimal , or save them without separators of thousands."
            )
        return ","
