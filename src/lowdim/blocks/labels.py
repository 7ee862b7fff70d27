"""Class labels of any type. They stay on the host."""

from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import column_or_1d

from lowdim.backends import CPU, Array, backend_of, move
from lowdim.backends.caller import warn
from lowdim.blocks.rows import Rows


def as_labels(y: Any, rows: Rows) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    return rows.column(y, "y", _labels)


def _labels(y: Any, rows: Rows) -> Array:
    y = y if backend_of(y) is CPU else move(y, CPU)
    labels = column_or_1d(y)
    if np.asarray(y).ndim == 2:
        warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples, ), for example using ravel().",
            DataConversionWarning,
        )
    if len(labels) != rows.count:
        raise ValueError(
            f"y has {len(labels):,} labels, but X has {rows.count:,} rows. Give one for each."
        )
    return labels


def encode(labels: Array, skipped: int = 0) -> tuple[Array, Array]:
    """The sorted classes, and the number of each label's class."""
    if labels.dtype.kind in "iu" and int(labels.max()) - int(labels.min()) < 2**16:
        steps = (labels - labels.min()).astype(f"u{labels.itemsize}", copy=False).astype(np.intp)
        is_seen = np.bincount(steps) > 0
        classes = np.flatnonzero(is_seen).astype(labels.dtype) + labels.min()
        return classes, (np.cumsum(is_seen, dtype=np.int32) - 1)[steps]
    if labels.dtype.kind == "O":  # sorting all of them would compare in Python
        seen: dict[Any, int] = {}
        codes = np.array([seen.setdefault(label, len(seen)) for label in labels.tolist()])
        classes = np.fromiter(seen, object, len(seen))
        _check(classes, codes, skipped)
        order = np.argsort(classes)
        return classes[order], np.argsort(order).astype(np.int32)[codes]
    classes, codes = np.unique(labels, return_inverse=True)
    _check(classes, codes, skipped)
    return classes, codes.astype(np.int32)


def _check(classes: Array, codes: Array, skipped: int) -> None:
    values = classes.tolist()
    for number, label in enumerate(values):
        is_missing = label is None or (
            str(label) in ("nan", "inf", "-inf", "<NA>") and not isinstance(label, str)
        )
        if is_missing or (isinstance(label, float) and not label.is_integer()):
            place = f"y is {label} at row {skipped + int(np.argmax(codes == number))}"
            raise ValueError(
                f"{place}, which is missing or not finite (NaN, inf). Drop that row, or label it."
                if is_missing
                else f"Unknown label type: continuous. {place}, and labels must name classes."
            )
    if len({isinstance(label, str) for label in values}) > 1:
        raise ValueError("y mixes text and numbers. Convert all labels to one type.")
