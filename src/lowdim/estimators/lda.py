"""Linear discriminant analysis."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from lowdim.backends import CPU, Array, Precision, backend_of, is_dask, move
from lowdim.backends.caller import warn
from lowdim.blocks import parameters as rule
from lowdim.blocks.batches import batches, in_batches
from lowdim.blocks.job import Job
from lowdim.blocks.labels import Labels, as_labels
from lowdim.blocks.per_row import bytes_to_compute
from lowdim.blocks.placement import relocate
from lowdim.blocks.rows import Rows, refuse_dask
from lowdim.blocks.weights import as_weights, weights_memory
from lowdim.estimators.base import Estimator, as_result
from lowdim.solvers.lda.discriminants import Discriminants, find_discriminants
from lowdim.solvers.lda.moments import Classes
from lowdim.solvers.lda.problem import LdaProblem, Summary
from lowdim.solvers.moments import Sum

# The most by which a fit may magnify float32's rounding: a quarter of eps then stays under 1e-5.
_MOST_GROWTH = 335
# For the number of a class: in int32, and again as an index.
_CODE_BYTES = 12
# For a label, where its array library does not tell.
_NUMBER_BYTES = 8
# A refusal counts the classes, and has room for some thousands however low the limit is.
_COUNTING_LIMIT = 2**20


class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, Estimator):
    """The directions that best separate labelled classes, and the classifier along them.

    Parameters
    ----------
    solver, store_covariance
        Accepted as in scikit-learn, and without effect.
    shrinkage : float or "auto", default None
        The share by which to move the covariance within the classes towards a multiple of the
        identity. "auto" takes Ledoit and Wolf's estimate for each class, on standardised columns.
    priors : array of shape (n_classes,), default: the classes' shares of the rows
    n_components : int, default: min(n_classes - 1, n_features)
        Of `transform`. The classifier uses them all.
    tol : float, default 1e-4
        Standardised directions whose deviation within the classes is below it count as having none.
    covariance_estimator : estimator, default None
        An object whose `fit` sets `covariance_`, as those of `sklearn.covariance` do. A copy is
        fitted to each class on the host, in place of `shrinkage`.
    within : "pooled" or "balanced", default "pooled"
        Weigh the classes' covariances by their sizes, or equally.
    device : "cpu", "cuda" or "cuda:1", default None
        Where to compute, if not where the input lives. Results return to the input's device.
    memory_limit : int or str, default None
        Working memory, as bytes or as in "4GB". None is a safe share of what is free.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    classes_, priors_ : arrays of shape (n_classes,)
    means_ : array of shape (n_classes, n_features)
    xbar_ : array of shape (n_features,)
    scalings_ : array of shape (n_features, min(n_classes - 1, n_features))
    eigenvalues_, explained_variance_ratio_ : arrays of shape (n_components,)
        Of inverse(within) times the scatter between the classes. Within is the pooled scatter, or
        if "balanced" the sum of the classes' covariances.
    coef_, intercept_ : arrays with a row for each class, or one row for two classes
    covariance_ : array of shape (n_features, n_features)
        Computed on each access.
    """

    _anchor = "means_"
    _private = ("_summary", "_within", "_model", "_dtype")
    _rules: ClassVar[dict[str, rule.Rule]] = {
        "solver": rule.one_of("svd", "lsqr", "eigen"),
        "shrinkage": rule.NONE | rule.one_of("auto") | rule.FRACTION,
        "n_components": rule.NONE | rule.integer_from(1),
        "store_covariance": rule.BOOLEAN,
        "covariance_estimator": rule.NONE
        | rule.Rule("an estimator", lambda value: hasattr(value, "fit")),
        "within": rule.one_of("pooled", "balanced"),
    }

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | Literal["auto"] | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        *,
        within: Literal["pooled", "balanced"] = "pooled",
        device: str | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.within = within
        self.device = device
        self.memory_limit = memory_limit
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X, of shape (n_samples, n_features). A weight of 2 counts a row twice."""
        step = partial(type(self)._fit, y=y, sample_weight=sample_weight)
        self._train(X, step, partial(self._enough_memory, y, sample_weight, None))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The model is then that of one `fit` to all rows so far.

        Classes may first appear in any batch. If `classes` is given, other labels are refused.
        """
        step = partial(type(self)._extend, y=y, classes=classes, sample_weight=sample_weight)
        enough = partial(self._enough_memory, y, sample_weight, getattr(self, "_summary", None))
        self._train(X, step, enough, resume=True)
        return self

    def _check_distribution(self, X: Any) -> None:
        if self.covariance_estimator is not None:
            refuse_dask(X, "covariance_estimator", "Use shrinkage")

    def _problem(self, job: Job, rows: Rows, y: Any, sample_weight: Any) -> LdaProblem:
        if self.covariance_estimator is not None and self.shrinkage:
            raise ValueError("covariance_estimator and shrinkage do the same job. Leave one out.")
        job, labels = as_labels(job, y, rows)
        job, weights = as_weights(job, sample_weight, rows)
        shrinkage = self.shrinkage if self.shrinkage in (None, "auto") else float(self.shrinkage)
        return LdaProblem(
            job,
            rows,
            labels,
            weights,
            self.within == "balanced",
            shrinkage,
            self.covariance_estimator,
        )

    def _enough_memory(
        self, y: Any, sample_weight: Any, earlier: Summary | None, job: Job, rows: Rows
    ) -> float:
        per_row = weights_memory(sample_weight, rows) + 2 * bytes_to_compute(y, rows)
        if rows.is_spread or is_dask(y):  # the classes are not known before the pass
            return per_row + rows.pass_bytes
        counting = replace(job, limit=max(job.limit, _COUNTING_LIMIT))
        return per_row + self._problem(counting, rows, y, None).enough_memory(earlier)

    def _fit(self, job: Job, rows: Rows, y: Any, sample_weight: Any) -> None:
        problem = self._problem(job, rows, y, sample_weight)
        if problem.first_dtype == "float32":
            summary, is_in_range = problem.summarise("float32")
            if is_in_range and self._store(problem, summary, rows.dtype, True) < _MOST_GROWTH:
                return
        self._store(problem, problem.summarise("float64")[0], rows.dtype, True)

    def _extend(self, job: Job, rows: Rows, y: Any, classes: Any, sample_weight: Any) -> None:
        problem, earlier = (
            self._problem(job, rows, y, sample_weight),
            getattr(self, "_summary", None),
        )
        if classes is not None:
            problem.refuse_other_labels(
                move(classes, CPU) if backend_of(classes) is not CPU else classes
            )
        dtype = rows.dtype if earlier is None or self._dtype == "float32" else "float64"
        self._store(problem, problem.extend(earlier), dtype, complete=False)

    def _store(
        self, problem: LdaProblem, summary: Summary, dtype: Precision, complete: bool
    ) -> float:
        """Returns how much the result magnifies errors in the summary."""
        backend, within = problem.job.backend, problem.within(summary)
        xp, counts, labels = backend.xp, within.mean.weight[:, 0], within.classes.labels
        total, most = float(xp.sum(counts)), min(len(labels) - 1, problem.rows.width)
        if complete:
            self._check_classes(len(labels), total, most, problem.weights is None)
            problem.check_class_weights(summary)
        priors = self._priors(counts, complete)
        model, growth = find_discriminants(problem.job, within, priors, float(self.tol))
        count = min(most, self.n_components or most)
        per_covariance = total / len(labels) if problem.balanced else 1.0

        self._summary, self._within, self._model = summary, within, model
        self._dtype: Precision = dtype
        self.classes_ = relocate(labels, backend)
        self.priors_, self.xbar_ = backend.cast(priors, dtype), backend.cast(model.centre, dtype)
        self.means_ = backend.cast(within.mean.value, dtype)
        self.scalings_ = as_result(model.scalings, dtype)
        self.eigenvalues_ = as_result(model.values[:count] * per_covariance, dtype)
        self.explained_variance_ratio_ = backend.cast(
            model.values[:count] / (float(xp.sum(model.values)) or 1.0), dtype
        )
        coefficients = model.coefficients.T
        intercepts = model.intercepts - coefficients @ model.centre
        if len(labels) == 2:
            coefficients, intercepts = (
                coefficients[1:, :] - coefficients[:1, :],
                intercepts[1:] - intercepts[:1],
            )
        self.coef_, self.intercept_ = (
            as_result(coefficients, dtype),
            backend.narrow(intercepts, dtype),
        )
        return growth

    def _keep(self, count: int) -> None:
        """As if `n_components` had been at most `count`, with no further pass."""
        self.eigenvalues_ = self.eigenvalues_[:count]
        self.explained_variance_ratio_ = self.explained_variance_ratio_[:count]
        self.n_components = self._n_features_out

    def _check_classes(self, count: int, total: float, most: int, is_unweighted: bool) -> None:
        if count < 2:
            raise ValueError("y has only one class, and LDA needs two or more to separate.")
        if is_unweighted and total <= count:
            raise ValueError(
                f"The number of samples must be more than the number of classes, but each of the "
                f"{count} rows has a class of its own. Is y a column of ids?"
            )
        if (self.n_components or 0) > most:
            raise ValueError(
                f"n_components={self.n_components} cannot be larger than min(n_features, "
                f"n_classes - 1)={most}. Lower it."
            )

    def _priors(self, counts: Array, complete: bool) -> Array:
        """Until `partial_fit` has seen as many classes as there are priors, their shares serve."""
        backend, count = backend_of(counts), counts.shape[0]
        shares = counts / backend.xp.sum(counts)
        if self.priors is None:
            return shares
        source = backend_of(self.priors)
        priors = CPU.cast(move(source.adopt(self.priors, "priors"), CPU))
        if priors.ndim == 1 and len(priors) > count and not complete:
            return shares
        if priors.shape != (count,) or not (
            np.isfinite(priors).all() and priors.min() >= 0 < priors.max()
        ):
            raise ValueError(
                f"priors={self.priors!r} is not valid. The priors must be non-negative, not all "
                f"zero, and one for each of the {count} classes."
            )
        if abs(priors.sum() - 1) > 1e-5:
            warn(f"The priors do not sum to 1, so they are divided by {priors.sum():g}.")
        return move(priors / priors.sum(), backend)

    @property
    def covariance_(self) -> Array:
        check_is_fitted(self)
        with backend_of(self.means_).activate():
            return as_result(self._within.dense(), self._dtype)

    def transform(self, X: Any) -> Array:
        """Scores of the rows of X, of shape (m, n_components)."""
        rows, count = self._new_rows(X), self._n_features_out
        return self._for_each_row(
            rows, self._model, partial(Discriminants.scores, count=count), count
        )

    def _evidence(self, X: Any, form: str) -> Array:
        rows, evidence = self._new_rows(X), partial(Discriminants.evidence, form=form)
        count = self.classes_.shape[0]
        width = 1 if (form, count) == ("decision", 2) else count
        return self._for_each_row(rows, self._model, evidence, width)

    def decision_function(self, X: Any) -> Array:
        """Log probabilities up to a term for each row; for two classes, the second's log odds."""
        values = self._evidence(X, "decision")
        return values[:, 0] if self.classes_.shape[0] == 2 else values

    def predict_proba(self, X: Any) -> Array:
        """Of shape (m, n_classes)."""
        return self._evidence(X, "probability")

    def predict_log_proba(self, X: Any) -> Array:
        """Of shape (m, n_classes)."""
        return self._evidence(X, "log")

    def predict(self, X: Any) -> Array:
        """The most probable class of each row. Labels that are not numbers come as NumPy's."""
        rows = self._new_rows(X)
        if rows.is_spread:
            classes = move(self.classes_, CPU)
            codes = self._for_each_row(rows, self._model, _codes, dtype="int32")
            return codes.map_blocks(partial(_named, classes), meta=_named(classes, codes._meta))

        def labels(job: Job, rows: Rows) -> Array:
            model = relocate(self._model, job.backend)

            def of_batch(job: Job, batch: Rows) -> Array:
                return _named(self.classes_, move(_codes(model, job, batch), rows.home))

            label_bytes = getattr(self.classes_, "itemsize", _NUMBER_BYTES)
            return in_batches(job, rows, of_batch, _CODE_BYTES + label_bytes)

        return self._placement().run(rows, labels)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose class `predict` gets right."""

        def share(job: Job, rows: Rows) -> float:
            model, classes = relocate(self._model, job.backend), Classes(move(self.classes_, CPU))
            job, labels = as_labels(job, y, rows)
            job, weights = as_weights(job, sample_weight, rows)
            right, total = rows.reduce(job, _hits, model, classes, labels, weights).total.tolist()
            if not total:
                raise ValueError("sample_weight is zero for all rows. Some must be positive.")
            return right / total

        return self._placement().run(self._new_rows(X), share)

    @property
    def _n_features_out(self) -> int:
        return self.eigenvalues_.shape[0]


def _codes(model: Discriminants, job: Job, rows: Rows) -> Array:
    """The number of each row's most probable class."""
    return model.evidence(job, rows, "best")[:, 0]


def _named(classes: Array, codes: Array) -> Array:
    classes = relocate(classes, backend_of(codes))
    with (home := backend_of(classes)).activate():
        return home.take_rows(classes, move(codes, home))


def _hits(
    job: Job, rows: Rows, model: Discriminants, classes: Classes, y: Labels, weights: Array | None
) -> Sum:
    """The weight of the rows that are classified right, and of all."""
    job, slices = batches(job, rows, y.work_bytes + classes.labels.itemsize)
    total = np.zeros(2)
    for span in slices:
        best = move(_codes(model, job, rows.part(span)), CPU)
        is_right = classes.labels[best] == y.block(span)
        shares = np.ones(len(best)) if weights is None else move(weights[span], CPU)
        total += [shares @ is_right, shares.sum()]
    return Sum(total)
