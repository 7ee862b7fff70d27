"""What all estimators share: checks, and fits that either complete or change nothing."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from lowdim.backends import Array, Precision, backend_of
from lowdim.backends.precision import DEFAULT_TOL
from lowdim.blocks import parameters as rule
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows, as_rows, check_same_backend

_SHARED_RULES = {
    "device": rule.DEVICE,
    "verbose": rule.BOOLEAN | rule.integer_from(0),
    "tol": rule.TOLERANCE,
    "random_state": rule.SEED,
}


class Estimator(TransformerMixin, BaseEstimator):
    _rules: ClassVar[dict[str, rule.Rule]]
    memory_limit: int | str | None
    verbose: bool

    @contextmanager
    def _draft(self, X: Any, *, fresh: bool = True) -> Iterator[Self]:
        """A copy to fit to X, whose state becomes this model's only if nothing goes wrong."""
        parameters = self.get_params(deep=False)
        for name, allowed in (_SHARED_RULES | self._rules).items():
            if name in parameters:
                allowed.check(name, parameters[name])
        draft = copy.copy(self)
        if fresh:
            for name in [name for name in vars(draft) if name.endswith("_")]:
                delattr(draft, name)
        with backend_of(X).parallel():
            yield draft
        self.__dict__ = draft.__dict__

    def _job(self, rows: Rows) -> Job:
        return Job.start(rows.backend, self.memory_limit, bool(self.verbose))

    def _training_rows(self, X: Any, *, min_rows: int = 2) -> Rows:
        rows = as_rows(X, min_rows=min_rows)
        validate_data(self, _labelled(X, rows), skip_check_array=True)
        return rows

    def _new_rows(self, X: Any, attribute: str) -> Rows:
        """Rows like the training rows, on the device of the fitted `attribute`."""
        check_is_fitted(self)
        rows = as_rows(X)
        check_same_backend(rows, getattr(self, attribute), "the fitted model")
        if rows.width != self.n_features_in_ and get_tags(self).input_tags.pairwise:
            rows.refuse_non_finite()  # scikit-learn's checks expect this error first
        validate_data(self, _labelled(X, rows), skip_check_array=True, reset=False)
        return rows

    def _scores(self, X: Any, attribute: str, width: int) -> Rows:
        """The input of `inverse_transform`."""
        rows = as_rows(X, min_columns=0)
        check_same_backend(rows, getattr(self, attribute), "the fitted model")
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


def _labelled(X: Any, rows: Rows) -> Any:
    """What scikit-learn should take the width and the column names from."""
    return X if hasattr(X, "columns") else rows.data


def tolerance(tol: float, dtype: Precision) -> float:
    return float(tol) or DEFAULT_TOL[dtype]


def generator(random_state: Any) -> np.random.Generator:
    """Randomness only moves the answer within `tol`, so no seed means a fixed one."""
    return rule.random_generator(0 if random_state is None else random_state)


def as_result(values: Array, dtype: Precision) -> Array:
    """`values` in `dtype`, unless they are out of its range, as squares of float32 can be."""
    backend = backend_of(values)
    peak = backend.peak(values)
    return backend.cast(values, dtype if peak == 0 or 1e-30 < peak < 1e38 else "float64")
