"""The entries of a NumPy array as real numbers: what is missing is NaN, and the rest is refused."""

import numbers
import reprlib
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from lowdim.backends.precision import Array

# By name, since pandas is optional.
_MISSING = frozenset({"NoneType", "NAType", "MaskedConstant"})


class EntryError(ValueError, TypeError):
    """An entry is no number. scikit-learn's callers expect either error, by the kind of entry."""


def check_numeric(dtype: Any, name: str) -> None:
    if getattr(dtype, "kind", "O") not in "biuf":
        refuse_dtype(dtype, name)


def refuse_dtype(dtype: Any, name: str) -> None:
    causes = {
        "c": "Complex data not supported. ",
        "S": "It holds strings. ",
        "U": "It holds strings. ",
    }
    cause = causes.get(getattr(dtype, "kind", ""), "")
    raise ValueError(f"{name} has dtype {dtype}. {cause}Convert it to real numbers, or drop it.")


def unmasked(array: Any) -> Array:
    """A plain array, with NaN for the masked entries."""
    if np.ma.is_masked(array):
        return np.where(np.ma.getmaskarray(array), np.nan, np.asarray(array))
    return np.asarray(array)


def from_objects(objects: Array, place: Callable[..., str]) -> Array:
    """An array of Python objects, in float64. `place(*index)` names an entry for an error."""
    if not all(map(_is_real, set(map(type, objects.flat)))):
        objects = objects.copy()
        for index, entry in np.ndenumerate(objects):
            if type(entry).__name__ in _MISSING:
                objects[index] = np.nan
            elif not _is_real(type(entry)):
                objects[index] = _as_number(entry, place(*index))
    return objects.astype(np.float64)


def _is_real(kind: type) -> bool:
    is_duration = kind is np.timedelta64  # which NumPy counts among the integers
    return issubclass(kind, numbers.Real | np.bool_ | Decimal) and not is_duration


def _as_number(entry: Any, place: str) -> float:
    if getattr(entry, "shape", None) == () and np.asarray(entry).dtype.kind in "biuf":
        return float(unmasked(entry))
    raise EntryError(
        f"{place} is {reprlib.repr(entry)}, of type {type(entry).__name__}. Each entry of the "
        "argument must be a real number: strings, dates and other objects are no numbers. "
        "Convert that column, or drop it."
    )
