"""What all estimators share: checks, and fits that either complete or change nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from lowdim.backends import Array, Backend, Precision, backend_of
from lowdim.backends.caller import warn
from lowdim.backends.precision import DEFAULT_TOL
from lowdim.blocks import parameters as rule
from lowdim.blocks.batches import batches
from lowdim.blocks.job import Job
from lowdim.blocks.placement import Enough, Placement, brought_home, held, relocate
from lowdim.blocks.rows import Rows, as_rows, check_same_backend, check_shape
from lowdim.solvers.moments import Sum

#: For each row of a batch: the few vectors that lead to one or two numbers about it.
MEASURE_BYTES = 96

_SHARED_RULES = {
    "device": rule.DEVICE,
    "verbose": rule.BOOLEAN | rule.integer_from(0),
    "tol": rule.TOLERANCE,
    "random_state": rule.SEED,
    "n_landmarks": rule.NONE | rule.integer_from(2),
}


class Estimator(TransformerMixin, BaseEstimator):
    _rules: ClassVar[dict[str, rule.Rule]]
    #: The fitted attribute that tells in which library, and on which device, the model lives.
    _anchor: ClassVar[str]
    #: The fitted attributes whose names do not end in an underscore.
    _private: ClassVar[tuple[str, ...]]
    _fewest_rows: ClassVar[int] = 2
    device: str | None
    memory_limit: int | str | None
    verbose: bool

    def _train[Result](
        self,
        X: Any,
        step: Callable[[Self, Job, Rows], Result],
        enough: Enough,
        *,
        resume: bool = False,
    ) -> Result:
        """`step` fits a copy, whose state becomes this model's only if nothing goes wrong.

        If it is refused for want of memory, `enough` gives the size to name.
        """
        self._check_parameters()
        self._check_distribution(X)
        start, fewest = self._twin(), 1 if resume else self._fewest_rows
        if resume and hasattr(self, self._anchor):
            rows = start._new_rows(X)
        else:
            for name in start._state():
                delattr(start, name)
            rows = start._training_rows(X, min_rows=fewest)
        if rows.is_spread:  # whose size may have been unknown so far
            check_shape(rows.name, (rows.count, rows.width), fewest, 1)

        def attempt(job: Job, rows: Rows) -> tuple[Self, Result]:
            draft, is_away = start._twin(), job.backend != rows.home
            if is_away or rows.is_spread:
                draft._relocate(job.backend)
            result = step(draft, *held(job, rows))
            if is_away:
                draft._relocate(rows.home)
            return draft, relocate(result, rows.home) if is_away else result

        draft: Self
        draft, result = start._placement().run(rows, attempt, enough=enough)
        self.__dict__ = draft.__dict__
        return result

    def _check_parameters(self) -> None:
        parameters = self.get_params(deep=False)
        for name, allowed in (_SHARED_RULES | self._rules).items():
            if name in parameters:
                allowed.check(name, parameters[name])

    def _check_distribution(self, X: Any) -> None:
        """Refuse a Dask array, if the parameters ask for what cannot be distributed."""

    def _saved_state(self) -> dict[str, Any]:
        """What a model file holds."""
        state: Any = self.__getstate__()
        return {name: state[name] for name in self._state()}

    def _twin(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(self.__dict__)
        return twin

    def _state(self) -> list[str]:
        """The names of what fitting has set."""
        return [name for name in vars(self) if name.endswith("_") or name in self._private]

    def _relocate(self, backend: Backend) -> None:
        for name in self._state():
            setattr(self, name, relocate(getattr(self, name), backend))

    def _placement(self) -> Placement:
        rule.DEVICE.check("device", self.device)
        return Placement(self.device, self.memory_limit, bool(self.verbose))

    def _for_each_row[Part](
        self,
        rows: Rows,
        model: Part,
        compute: Callable[[Part, Job, Rows], Array],
        *shape: int,
        dtype: str | None = None,
    ) -> Array:
        """A result of that `shape` for each row, from the part of the fitted `model` it needs."""

        def attempt(job: Job, rows: Rows) -> Array:
            near = model if job.backend == rows.home else relocate(model, job.backend)
            return brought_home(job, rows, partial(compute, near), shape, dtype)

        return self._placement().run(rows, attempt)

    def _mean[Part](
        self, rows: Rows, model: Part, compute: Callable[[Part, Job, Rows], Array]
    ) -> float:
        """The mean of a number for each row, of which only a batch is held at a time."""

        def attempt(job: Job, rows: Rows) -> float:
            measure = partial(compute, relocate(model, job.backend))
            return float(rows.reduce(job, _total, measure).total[0]) / rows.count

        return self._placement().run(rows, attempt)

    def _training_rows(self, X: Any, *, min_rows: int = 2) -> Rows:
        rows = as_rows(X, min_rows=min_rows, convert=False)
        validate_data(self, _labelled(X, rows), skip_check_array=True)
        return rows

    def _new_rows(self, X: Any) -> Rows:
        """Rows like the training rows, where the model lives."""
        check_is_fitted(self)
        rows = as_rows(X, convert=False)
        check_same_backend(rows, getattr(self, self._anchor), "the fitted model")
        if rows.width != self.n_features_in_ and get_tags(self).input_tags.pairwise:
            rows.refuse_non_finite()  # scikit-learn's checks expect this error first
        self._check_columns(_labelled(X, rows), rows)
        return rows

    def _check_columns(self, labelled: Any, rows: Rows) -> None:
        """scikit-learn's checks of width and names, with its warnings at the caller's line."""
        model = self
        has_names = _has_names(labelled)
        if has_names != hasattr(self, "feature_names_in_"):
            name = type(self).__name__
            warn(
                f"X has feature names, but {name} was fitted without feature names"
                if has_names
                else f"X does not have valid feature names, but {name} was fitted with "
                "feature names"
            )
            model = self._twin()
            model.__dict__.pop("feature_names_in_", None)
            labelled = rows.header
        validate_data(model, labelled, skip_check_array=True, reset=False)

    def _scores(self, X: Any, width: int) -> Rows:
        """The input of `inverse_transform`."""
        rows = as_rows(X, min_columns=0, convert=False)
        check_same_backend(rows, getattr(self, self._anchor), "the fitted model")
        if rows.width != width:
            raise ValueError(
                f"X has {rows.width} columns, but inverse_transform takes the {width} that "
                "transform returns."
            )
        return rows

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


def _total(job: Job, rows: Rows, measure: Callable[[Job, Rows], Array]) -> Sum:
    backend = job.backend
    job, found = batches(job, rows, MEASURE_BYTES)
    total = backend.zeros(1)
    for span in found:
        total += backend.xp.sum(backend.cast(measure(job, rows.part(span))))
    return Sum(total)


def _labelled(X: Any, rows: Rows) -> Any:
    """What scikit-learn should take the width and the column names from."""
    return X if hasattr(X, "columns") and not rows.is_spread else rows.header


def _has_names(labelled: Any) -> bool:
    """Whether it has column names that scikit-learn accepts."""
    if not hasattr(labelled, "columns"):
        return False
    probe = BaseEstimator()
    validate_data(probe, labelled, skip_check_array=True)
    return hasattr(probe, "feature_names_in_")


def tolerance(tol: float, dtype: Precision) -> float:
    return float(tol) or DEFAULT_TOL[dtype]


def generator(random_state: Any) -> np.random.Generator:
    """Randomness only moves the answer within `tol`, so no seed means a fixed one."""
    return rule.random_generator(0 if random_state is None else random_state)


def as_result(values: Array, dtype: Precision) -> Array:
    """`values` in `dtype`, unless they are out of its range, as squares of float32 can be."""
    backend = backend_of(values)
    with backend.activate():
        return backend.cast(values, dtype if suits_float32(backend.peak(values)) else "float64")


def suits_float32(peak: float) -> bool:
    """Whether results with that largest magnitude neither overflow nor lose their digits in it."""
    return peak == 0 or 1e-30 < peak < 1e38
