"""Class labels of any type. They are read in slices on the host, but for integers on a GPU."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import column_or_1d

from lowdim.backends import CPU, Array, backend_of, move
from lowdim.backends.caller import warn
from lowdim.blocks.job import Job, spans
from lowdim.blocks.per_row import as_array, at_hand, first_masked, shape_of, sliceable, sliced
from lowdim.blocks.rows import Rows

# Encoding holds a few copies of each label, and this many bytes of indices.
_COPIES = 3
_INDEX_BYTES = 48
_CODE_BYTES = 4
#: Of the budget, at most: codes are held only if encoding all labels at once takes half of it.
HELD_CODES_SHARE = _CODE_BYTES / (2 * _INDEX_BYTES)
_PROBED_LABELS = 64
# So many fit into the headroom that every budget has.
_SHORTEST_SLICE = 2**8


@dataclass(frozen=True)
class Labels:
    """One for each row, in the user's container."""

    on_host = True

    values: Any
    count: int
    #: Rows that come before these in the user's table.
    skipped: int = 0

    def block(self, span: slice) -> Array:
        values = move(sliced(self.values, span), CPU)
        if hasattr(values, "iloc"):  # scikit-learn makes numbers of pandas's nullable types
            return column_or_1d(values)
        self._refuse_masked(values, span.start)
        labels = np.asarray(as_array(values)).reshape(-1)
        if labels.dtype.kind == "c":
            raise ValueError("Complex data not supported. y must name classes.")
        return labels

    def _refuse_masked(self, values: Any, start: int, step: int = 1) -> None:
        """Conversion would drop the mask, and what lies under it would become a class."""
        if (place := first_masked(values)) is not None:
            raise ValueError(
                f"y is masked at row {self.skipped + start + step * place}, so its label is "
                "missing. Drop that row, or label it."
            )

    @cached_property
    def work_bytes(self) -> int:
        """What converting and encoding takes for each label, going by a few of them."""
        step = 1 + self.count // _PROBED_LABELS
        some = move(sliced(self.values, slice(0, self.count, step)), CPU)
        self._refuse_masked(some, 0, step)
        probe = np.asarray(as_array(some))
        objects = max(map(sys.getsizeof, probe.flat)) if probe.dtype.kind == "O" else 0
        return _INDEX_BYTES + _COPIES * probe.itemsize + objects

    def slices(self, job: Job) -> Sequence[slice]:
        return spans(self.count, max(job.budget // (2 * self.work_bytes), _SHORTEST_SLICE))

    def encoded(self, job: Job) -> tuple[Job, "Codes"]:
        """The job that is left, and the classes. Labels that are too many to hold take a pass."""
        first, *others = self.slices(job)
        if not others and self._are_integers_on_the_device(job):
            job = job.reserve(_CODE_BYTES * self.count, "Numbering the labels")
            return job, self._encoded_in_place()
        classes, codes = encode(self.block(first), self.skipped)
        if not others:
            job = job.reserve(_CODE_BYTES * self.count, "Numbering the labels")
            return job, Codes(self, self._typed(classes), codes)
        del codes
        for span in others:
            classes = union(classes, encode(self.block(span), self.skipped + span.start)[0])
            job.reserve(
                2 * len(classes) * self.work_bytes,
                f"Holding {len(classes):,} classes or more",
                "see whether y is a column of ids",
            )
        return job, Codes(self, self._typed(classes), None)

    def _are_integers_on_the_device(self, job: Job) -> bool:
        backend = job.backend
        is_there = backend.is_asynchronous and backend_of(self.values) == backend
        return is_there and backend.xp.isdtype(self.values.dtype, "signed integer")

    def _encoded_in_place(self) -> "Codes":
        backend = backend_of(self.values)
        values = backend.copy(backend.xp.reshape(self.values, (-1,)))  # PyTorch warns of strides
        classes = backend.xp.sort(backend.xp.unique_values(values))
        codes = backend.cast(backend.xp.searchsorted(classes, values), "int32")
        return Codes(self, backend.to_host(classes), codes)

    def _typed(self, classes: Array) -> Array:
        """Those of a list have the type that NumPy gives a list."""
        return np.array(classes.tolist()) if isinstance(self.values, list | tuple) else classes


@dataclass(frozen=True)
class Codes:
    """The number of each row's class."""

    labels: Labels
    #: Sorted.
    classes: Array
    #: On the host, or on the labels' GPU. None if each block's are worked out anew.
    held: Array | None

    @property
    def work_bytes(self) -> int:
        """What `block` takes for each row."""
        return self.labels.work_bytes if self.held is None else 0

    def block(self, span: slice) -> Array:
        if self.held is not None:
            return self.held[span]
        found, codes = encode(self.labels.block(span))
        places: Array = np.searchsorted(self.classes, found)
        return places.astype(np.int32)[codes]


def as_labels(job: Job, y: Any, rows: Rows) -> tuple[Job, Labels]:
    """The job that is left, and the labels."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    job, y = at_hand(job, y, rows, "y")
    return job, rows.column(y, "y", _labels)


def _labels(y: Any, rows: Rows) -> Labels:
    values = sliceable(y)
    shape = shape_of(values)
    if not shape or shape[1:] not in ((), (1,)):
        raise ValueError(f"y should be a 1d array, got an array of shape {shape} instead.")
    if len(shape) == 2:
        warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples, ), for example using ravel().",
            DataConversionWarning,
        )
    if shape[0] != rows.count:
        raise ValueError(
            f"y has {shape[0]:,} labels, but X has {rows.count:,} rows. Give one for each."
        )
    return Labels(values, rows.count, rows.skipped)


def union(first: Array, second: Array) -> Array:
    """Of two sets of classes, sorted."""
    _check_one_type([first[0], second[0]])
    return np.unique(np.concatenate([first, second]))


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
    _check_one_type(values)


def _check_one_type(labels: list[Any]) -> None:
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError("y mixes text and numbers. Convert all labels to one type.")
