"""Centring, scaling and filling in missing values."""

from functools import partial
from typing import Any, ClassVar, Self

from sklearn.base import OneToOneFeatureMixin
from sklearn.utils.validation import check_is_fitted

from lowdim.backends import Array
from lowdim.blocks import parameters as rule
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.estimators.base import Estimator, as_result
from lowdim.solvers.moments import ColumnMoments, column_moments
from lowdim.solvers.scaling import Scaling


class Standardizer(OneToOneFeatureMixin, Estimator):
    """Centre each column and divide it by its standard deviation (ddof 0).

    Constant columns, and columns with no values at all, become zeros. The result is dense.

    Parameters
    ----------
    center, scale : bool, default True
        With both False, `impute` alone is left.
    impute : bool, default False
        Fill NaN with the column's mean, before its deviation is taken. Otherwise NaN is an error.
    device : "cpu", "cuda" or "cuda:1", default None
        Where to compute, if not where the input lives. Results return to the input's device.
    memory_limit : int or str, default None
        Working memory, as bytes or as in "4GB". None is a safe share of what is free.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    mean_, var_, scale_ : arrays of shape (n_features,)
        `scale_` is 1 for a constant column, and everywhere if `scale` is False.
    n_samples_seen_ : int
    """

    _anchor = "mean_"
    _private = ("_moments", "_scaling")
    _rules: ClassVar[dict[str, rule.Rule]] = dict.fromkeys(
        ("center", "scale", "impute"), rule.BOOLEAN
    )

    def __init__(
        self,
        *,
        center: bool = True,
        scale: bool = True,
        impute: bool = False,
        device: str | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.center = center
        self.scale = scale
        self.impute = impute
        self.device = device
        self.memory_limit = memory_limit
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to X, of shape (n_samples, n_features)."""
        self._train(X, type(self)._add, _enough_memory)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows. The model is then that of one `fit` to all rows so far."""
        self._train(X, type(self)._add, _enough_memory, resume=True)
        return self

    def _add(self, job: Job, rows: Rows) -> None:
        moments, count = column_moments(job, rows, allow_nan=self.impute), rows.count
        if hasattr(self, "mean_"):
            moments, count = self._moments.merge(moments), count + self.n_samples_seen_
        self._store(moments, rows, count)

    def _store(self, moments: ColumnMoments, rows: Rows, count: int) -> None:
        if self.scale:  # each column then counts on its own scale
            rows.check_magnitude(moments.least_magnitude())
        self._moments: ColumnMoments = moments
        self._scaling = Scaling.of(moments, count, self.center, self.scale)
        self.mean_ = rows.backend.cast(self._scaling.mean, rows.dtype)
        self.var_ = as_result(moments.squares / count, rows.dtype)
        self.scale_ = rows.backend.cast(self._scaling.deviations, rows.dtype)
        self.n_samples_seen_: int = count

    def transform(self, X: Any) -> Array:
        """The standardised rows."""
        rows, apply = self._new_rows(X), partial(Scaling.apply, impute=self.impute)
        return self._for_each_row(rows, self._scaling, apply, rows.width)

    def inverse_transform(self, X: Any) -> Array:
        """Standardised rows in their original units."""
        check_is_fitted(self)
        rows = self._scores(X, self.n_features_in_)
        return self._for_each_row(rows, self._scaling, Scaling.undo, rows.width)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.impute
        return tags


def _enough_memory(job: Job, rows: Rows) -> float:
    return rows.pass_bytes
