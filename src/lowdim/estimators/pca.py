"""Principal component analysis."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from lowdim.backends import Array, Precision, backend_of
from lowdim.blocks import parameters as rule
from lowdim.blocks.batches import in_batches
from lowdim.blocks.job import Job
from lowdim.blocks.placement import brought_home
from lowdim.blocks.rows import Rows
from lowdim.blocks.weights import as_weights, check_total_weight, weights_memory
from lowdim.estimators.base import (
    MEASURE_BYTES,
    Estimator,
    as_result,
    generator,
    suits_float32,
    tolerance,
)
from lowdim.solvers import pca
from lowdim.solvers.moments import Sum, summarise
from lowdim.solvers.pca.component_count import Wanted
from lowdim.solvers.pca.memory import enough_to_extend, enough_to_solve
from lowdim.solvers.pca.model import LinearModel

#: A number in float64 for each row.
type Measure = Callable[[LinearModel, Job, Rows], Array]


class PCA(ClassNamePrefixFeaturesOutMixin, Estimator):
    """Exact PCA of tall, wide, sparse or memory-mapped data.

    Parameters
    ----------
    n_components : int, float or "mle", default None
        A count, a share of the variance to exceed, or Minka's estimate. None keeps all.
    whiten : bool, default False
        Scale the scores to unit variance.
    tol : float, default 0
        The bound on |C v - l v| / l. 0 means 1e-8 for float64 and 1e-5 for float32.
    random_state : int or generator, default None
        Seeds the iterative solver, which changes the answer only within `tol`.
    copy, svd_solver, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted as in scikit-learn, and without effect.
    device : "cpu", "cuda" or "cuda:1", default None
        Where to compute, if not where the input lives. Results return to the input's device.
    memory_limit : int or str, default None
        Working memory, as bytes or as in "4GB". None is a safe share of what is free.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
    explained_variance_, explained_variance_ratio_ : arrays of shape (n_components,)
        Zero beyond the rank of the data, where the scores are zero too.
    singular_values_ : array of shape (n_components,)
    mean_ : array of shape (n_features,)
    n_components_, n_samples_ : int
    noise_variance_ : float
        The mean variance of the axes that were not kept.
    """

    _anchor = "components_"
    _private = ("_mean_remainder", "_summary", "_samples", "_dtype")
    _rules: ClassVar[dict[str, rule.Rule]] = {
        "n_components": rule.NONE | rule.integer_from(0) | rule.SHARE | rule.one_of("mle"),
        "copy": rule.BOOLEAN,
        "whiten": rule.BOOLEAN,
        "svd_solver": rule.one_of("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "iterated_power": rule.one_of("auto") | rule.integer_from(0),
        "n_oversamples": rule.integer_from(1),
        "power_iteration_normalizer": rule.one_of("auto", "QR", "LU", "none"),
    }

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.device = device
        self.memory_limit = memory_limit
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to X, of shape (n_samples, n_features). A weight of 2 counts a row twice."""
        step = partial(type(self)._fit, sample_weight=sample_weight)
        self._train(X, step, partial(self._enough_to_fit, sample_weight))
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X and return its scores, of shape (n_samples, n_components)."""

        def step(draft: Self, job: Job, rows: Rows) -> Array:
            draft._fit(job, rows, sample_weight)
            scores = partial(LinearModel.scores, draft._model(), whiten=self.whiten)
            return brought_home(job, rows, scores, (draft.n_components_,))

        return self._train(X, step, partial(self._enough_to_fit, sample_weight))

    def _fit(self, job: Job, rows: Rows, sample_weight: Any) -> None:
        job, weights = as_weights(job, sample_weight, rows)
        samples, total = _counts(job, rows, weights)
        check_total_weight(total)
        if self.n_components == "mle" and samples < rows.width:
            raise ValueError(
                f"n_components='mle' needs at least as many rows as features, but X has {samples} "
                f"and {rows.width}. Give a count or a share of the variance."
            )
        wanted = self._wanted(min(samples, rows.width), min(samples, rows.width))
        self._store(
            pca.solve(self._problem(job, rows, wanted, weights)), rows.dtype, rows.count, samples
        )

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The model is then that of one `fit` to all rows so far."""
        step = partial(type(self)._extend, sample_weight=sample_weight)
        self._train(X, step, partial(self._enough_to_extend, sample_weight), resume=True)
        return self

    def _extend(self, job: Job, rows: Rows, sample_weight: Any) -> None:
        is_first = not hasattr(self, "components_")
        if not is_first and self._summary is None:
            raise ValueError(
                "partial_fit cannot go on from this fit, which did not form a features x features "
                "matrix. Start a new model, and pass every batch to partial_fit."
            )
        job, weights = as_weights(job, sample_weight, rows)
        samples = _counts(job, rows, weights)[0] + (0 if is_first else self._samples)
        wanted = self._wanted(max(1, min(samples, rows.width)), rows.width)
        earlier_rows = 0 if is_first else self.n_samples_
        problem = replace(self._problem(job, rows, wanted, weights), earlier_rows=earlier_rows)
        axes = pca.extend(problem, None if is_first else self._summary)
        if samples > 1:
            check_total_weight(axes.weight)
        dtype = rows.dtype if is_first or self._dtype == "float32" else "float64"
        self._store(axes, dtype, earlier_rows + rows.count, samples)

    def _enough_to_fit(self, sample_weight: Any, job: Job, rows: Rows) -> float:
        wanted = self._wanted(_most_axes(job, rows, sample_weight), rows.width)
        return weights_memory(sample_weight, rows) + enough_to_solve(job, rows, wanted)

    def _enough_to_extend(self, sample_weight: Any, job: Job, rows: Rows) -> float:
        earlier_rows, samples = getattr(self, "n_samples_", 0), getattr(self, "_samples", 0)
        most = min(samples + _most_axes(job, rows, sample_weight), rows.width)
        needed = enough_to_extend(rows, earlier_rows, self._wanted(most, rows.width))
        return weights_memory(sample_weight, rows) + needed

    def _wanted(self, default: int, most: int) -> Wanted:
        wanted = self.n_components
        if wanted is None:
            return default
        if isinstance(wanted, str):
            return wanted
        if not rule.is_integer(wanted):
            return float(wanted)
        if wanted > most:
            raise ValueError(
                f"n_components={wanted} is more than these data can give. It must be between 0 "
                f"and min(n_samples, n_features)={most}."
            )
        return int(wanted)

    def _problem(self, job: Job, rows: Rows, wanted: Wanted, weights: Array | None) -> pca.Problem:
        tol, rng = tolerance(self.tol, rows.dtype), generator(self.random_state)
        return pca.Problem(job, rows, wanted, tol, rng, weights)

    def _store(self, axes: pca.Axes, dtype: Precision, row_count: int, samples: int) -> None:
        backend = backend_of(axes.values)
        width, count = axes.directions.shape
        freedom = axes.weight - 1 if axes.weight > 1 else math.inf
        left_out = min(samples, width) - count
        self.components_ = backend.copy(backend.cast(axes.directions.T, dtype))
        self.explained_variance_ = as_result(axes.values / freedom, dtype)
        self.explained_variance_ratio_ = backend.cast(axes.values / (axes.total or 1.0), dtype)
        self.singular_values_ = as_result(backend.xp.sqrt(axes.values), dtype)
        self.mean_ = backend.cast(axes.mean.value, dtype)
        self.n_components_ = count
        self.n_samples_ = row_count
        self.noise_variance_ = axes.remainder / freedom / left_out if left_out > 0 else 0.0
        # What rounding took from mean_, which matters for float32 data far from the origin.
        self._mean_remainder = axes.mean.value - backend.cast(self.mean_)
        self._summary, self._samples = axes.summary, samples
        self._dtype: Precision = dtype

    def _model(self) -> LinearModel:
        check_is_fitted(self)
        backend = backend_of(self.components_)
        with backend.activate():
            mean = backend.cast(self.mean_) + self._mean_remainder
            axes, variances = backend.cast(self.components_), backend.cast(self.explained_variance_)
        return LinearModel(mean, axes.T, variances, self.noise_variance_, self._dtype)

    def transform(self, X: Any) -> Array:
        """Scores of the rows of X, of shape (m, n_components)."""
        rows, scores = self._new_rows(X), partial(LinearModel.scores, whiten=self.whiten)
        return self._for_each_row(rows, self._model(), scores, self.n_components_)

    def inverse_transform(self, X: Any) -> Array:
        """The rows, of shape (m, n_features), that lie in the components and have these scores."""
        model, reconstruct = self._model(), partial(LinearModel.reconstruct, whiten=self.whiten)
        scores = self._scores(X, self.n_components_)
        return self._for_each_row(scores, model, reconstruct, self.n_features_in_)

    def _measure(self, X: Any, measure: Measure) -> Array:
        rows = self._new_rows(X)
        model = self._model()
        if rows.is_spread:  # a lazy result's type must be known before its values
            is_narrow = backend_of(self.mean_).precision_of(self.explained_variance_) == "float32"
            dtype = rows.dtype if is_narrow else "float64"
            return self._for_each_row(rows, model, measure, dtype=dtype)
        if rows.dtype == "float32":
            peaks: list[float] = []
            measures = self._for_each_row(rows, model, partial(_narrowed, measure, peaks))
            if suits_float32(max(peaks)):
                return measures
            del measures
        return self._for_each_row(rows, model, measure)

    def hotelling_t2(self, X: Any) -> Array:
        """For each row, the sum of its squared scores, each over its component's variance."""
        return self._measure(X, LinearModel.distance_within)

    def reconstruction_error(self, X: Any) -> Array:
        """For each row, its squared distance from the components."""
        return self._measure(X, LinearModel.distance_from)

    def score_samples(self, X: Any) -> Array:
        """Log-likelihood of each row under probabilistic PCA; -inf if that is singular."""
        return self._for_each_row(self._new_rows(X), self._model(), _likelihoods)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return self._mean(self._new_rows(X), self._model(), LinearModel.log_likelihood)

    def get_covariance(self) -> Array:
        """The covariance of probabilistic PCA, of shape (n_features, n_features)."""
        with (model := self._model()).backend.activate():
            return as_result(model.covariance(), self._dtype)

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`."""
        with (model := self._model()).backend.activate():
            return as_result(model.precision(), self._dtype)

    @property
    def _n_features_out(self) -> int:
        return self.components_.shape[0]


def _narrowed(
    measure: Measure, peaks: list[float], model: LinearModel, job: Job, rows: Rows
) -> Array:
    """The measures in float32. `peaks` gains each batch's largest, from before it is rounded."""

    def of_batch(job: Job, batch: Rows) -> Array:
        measures = measure(model, job, batch)
        peaks.append(job.backend.peak(measures))
        return job.backend.narrow(measures, "float32")

    return in_batches(job, rows, of_batch, MEASURE_BYTES)


def _likelihoods(model: LinearModel, job: Job, rows: Rows) -> Array:
    def of_batch(job: Job, batch: Rows) -> Array:
        return job.backend.cast(model.log_likelihood(job, batch), rows.dtype)

    return in_batches(job, rows, of_batch, MEASURE_BYTES)


def _most_axes(job: Job, rows: Rows, sample_weight: Any) -> int:
    """Whole weights stand for more samples than there are rows, which matters if those are few."""
    if sample_weight is None or rows.count >= rows.width:
        return min(rows.count, rows.width)
    job, weights = as_weights(Job.start(job.backend), sample_weight, rows)
    return min(_counts(job, rows, weights)[0], rows.width)


def _counts(job: Job, rows: Rows, weights: Array | None) -> tuple[int, float]:
    """Samples and their weight. Whole weights stand for that many; others count once each."""
    if weights is None:
        return rows.count, rows.count
    sums = rows.reduce(job.quiet(), _weight_sums, weights).total
    total, positive, fractions = job.backend.to_host(sums).tolist()
    return int(positive if fractions else total), total


def _weight_sums(job: Job, rows: Rows, weights: Array) -> Sum:
    xp, cast = job.backend.xp, job.backend.cast

    def of_block(span: slice) -> Sum:
        shares = weights[span]
        terms = shares, shares > 0, shares != xp.round(shares)
        return Sum(xp.stack([xp.sum(cast(term)) for term in terms]))

    return summarise(job, "", of_block, job.blocks(rows.count, 24))
