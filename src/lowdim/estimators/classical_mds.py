"""Classical multidimensional scaling, also known as principal coordinates analysis."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from lowdim.backends import CPU, Array, move
from lowdim.blocks import parameters as rule
from lowdim.blocks.job import Job
from lowdim.blocks.placement import Placement, relocate
from lowdim.blocks.rows import Rows, refuse_dask
from lowdim.blocks.views import CondensedRows, as_distance_matrix
from lowdim.estimators.spectral import Embedder
from lowdim.gram.assembly import assemble_kernel
from lowdim.gram.given import GivenKernel, TrainingPoints, fit_given, refuse_absent_distances
from lowdim.gram.mapped_route import embed_mapped
from lowdim.gram.memory import enough_for_metric, stand_in
from lowdim.gram.metrics import MetricKernel, fit_metric, keeps_sparse
from lowdim.gram.routes import embed


class ClassicalMDS(Embedder):
    """Coordinates whose inner products best match those implied by the distances.

    Parameters
    ----------
    n_components : int, default 2
    metric : str or callable, default "euclidean"
        Any metric of `scipy.spatial.distance` or of scikit-learn, or a function of two rows. With
        "precomputed", X holds the distances, square or condensed, and is never copied.
    metric_params : dict, default None
        Keyword arguments for the metric.
    n_landmarks : int, default None
        Approximate the matrix from that many of its columns, in time that is linear in the rows.
    tol : float, default 0
        The bound on |B v - l v| / l. 0 means 1e-8 for float64 and 1e-5 for float32.
    random_state : int or generator, default None
        Seeds the solver's start, which changes the answer only within `tol`, and the landmarks.
    device : "cpu", "cuda" or "cuda:1", default None
        Where to compute, if not where the input lives. Results return to the input's device.
    memory_limit : int or str, default None
        Working memory, as bytes or as in "4GB". None is a safe share of what is free.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_, explained_variance_ratio_ : arrays of shape (n_components,)
    residuals_ : array of shape (n_components,)
        The measured |B v - l v| / l, with the rounding floor added.
    n_passes_ : int
        Passes over the distances, or over the rows on the routes that are linear in them.
    method_ : "stored", "streamed", "landmarks" or "pca"
    dissimilarity_matrix_ : array of shape (n_samples, n_samples)
        Computed on each access.
    """

    _private = (*Embedder._private, "_kernel")
    _rules: ClassVar[dict[str, rule.Rule]] = {
        "n_components": rule.integer_from(1),
        "metric": rule.TEXT | rule.FUNCTION,
        "metric_params": rule.NONE | rule.DICTIONARY,
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: str | Callable[..., float] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        tol: float = 0,
        random_state: Any = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params
        self.n_landmarks = n_landmarks
        self.tol = tol
        self.random_state = random_state
        self.device = device
        self.memory_limit = memory_limit
        self.verbose = verbose

    def _fit(self, job: Job, rows: Rows, with_scores: bool) -> Array | None:
        self._check_counts(rows)
        kernel: GivenKernel | MetricKernel
        if self.metric == "precomputed":
            refuse_absent_distances(job, rows)
            kernel = fit_given(job, rows, distances=True)
        else:
            kernel = fit_metric(job, rows, self.metric, self.metric_params)
        is_euclidean = isinstance(kernel, MetricKernel) and kernel.root
        request = self._request(job, rows, kernel, with_scores)
        embedding = embed_mapped(request) or embed(request, linear=is_euclidean)
        if not is_euclidean:
            embedding.warn_if_indefinite("The distances are not Euclidean")
        self._kernel = kernel
        return self._store_embedding(embedding, rows, not kernel.is_given)

    def _enough_memory(self, job: Job, rows: Rows) -> float:
        metric, options = self.metric, self.metric_params
        kernel = stand_in(
            metric == "precomputed", rows.stays_sparse and keeps_sparse(metric, options)
        )
        return enough_for_metric(self._request(job, rows, kernel, True), metric, options)

    def _check_distribution(self, X: Any) -> None:
        if self.metric == "precomputed":
            refuse_dask(X, "A precomputed matrix", "Give the rows and name the metric")

    def _training_rows(self, X: Any, *, min_rows: int = 2) -> Rows:
        if self.metric == "precomputed" and isinstance(
            rows := as_distance_matrix(X), CondensedRows
        ):
            self.n_features_in_ = rows.count
            return rows
        return super()._training_rows(X, min_rows=min_rows)

    def _new_rows(self, X: Any) -> Rows:
        rows = super()._new_rows(X)
        if self._kernel.is_given and rows.is_sparse:
            check = partial(refuse_absent_distances, training=self._training_points())
            self._placement().run(rows, check)
        return rows

    def _training_points(self) -> TrainingPoints | None:
        if self._row_results is None:
            return None
        project = partial(relocate(self._projector, CPU).project, training=self._training)
        return TrainingPoints(move(self._row_results, CPU), project, self.tol)

    @property
    def dissimilarity_matrix_(self) -> Array:
        rows, kernel = self._rows("dissimilarity_matrix_"), self._kernel
        if isinstance(kernel, MetricKernel):
            kernel = replace(kernel, squared=False)
        elif isinstance(rows, CondensedRows):
            kernel = replace(kernel, distances=False)
        else:
            return rows.array
        matrix = Placement(memory_limit=self.memory_limit).run(
            rows.gathered(), lambda job, rows: assemble_kernel(job, kernel, rows)
        )
        return move(matrix, rows.home)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.sparse = self.metric != "precomputed"  # unless it stores every distance
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags
