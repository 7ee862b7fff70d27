"""What kernel PCA and classical MDS share: both are the leading eigenpairs of a centred matrix."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin
from sklearn.utils.validation import check_is_fitted

from lowdim.backends import Array
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job
from lowdim.blocks.placement import Placement, spread
from lowdim.blocks.rows import Rows
from lowdim.estimators.base import Estimator, as_result, generator, tolerance
from lowdim.gram.embedding import Embedding, Projector
from lowdim.gram.kernel import Kernel
from lowdim.gram.request import Request
from lowdim.gram.tiled_route import KernelProjector


class SpectralEstimator(ClassNamePrefixFeaturesOutMixin, Estimator, ABC):
    _anchor = "eigenvalues_"
    _private: ClassVar[tuple[str, ...]] = ("_projector", "_training", "_row_results", "_was_sparse")
    n_components: Any
    n_landmarks: int | None
    tol: float
    random_state: Any

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to X, of shape (n_samples, n_features), or to a precomputed matrix."""

        def step(draft: Self, job: Job, rows: Rows) -> None:
            draft._fit(job, rows, with_scores=False)

        self._train(X, step, self._enough_memory)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit to X and return its scores, of shape (n_samples, n_components)."""

        def step(draft: Self, job: Job, rows: Rows) -> Array:
            scores = draft._fit(job, rows, with_scores=not rows.is_spread)
            if not rows.is_spread:
                return scores
            if scores is None:
                return draft._project(rows, draft._projector, None, draft._n_features_out)
            return spread(rows).chunked(scores)

        return self._train(X, step, self._enough_memory)

    @abstractmethod
    def _fit(self, job: Job, rows: Rows, with_scores: bool) -> Array | None:
        """Returns the scores. The caller may use them only if it asked for them."""

    @abstractmethod
    def _enough_memory(self, job: Job, rows: Rows) -> float:
        """A budget in which `_fit` is sure to fit."""

    def _placement(self) -> Placement:
        placement = super()._placement()
        is_sparse = hasattr(self, "_projector") and self._was_sparse
        return replace(placement, device=None) if is_sparse else placement

    def _project(
        self, rows: Rows, projector: Projector, training: Rows | None, width: int
    ) -> Array:
        training = training.gathered() if training and _uses_rows(projector) else None
        return self._for_each_row(rows, (projector, training), _projected, width)

    def _check_counts(self, rows: Rows) -> None:
        count = self.n_components or 0
        if count > rows.count:
            raise ValueError(
                f"n_components={count} is more than the {rows.count} rows of X can give. "
                f"Ask for {rows.count} or fewer."
            )
        if self.n_landmarks is not None and self.n_landmarks <= count:
            raise ValueError(
                f"n_landmarks={self.n_landmarks} cannot give n_components={count}. Use several "
                "landmarks for each component."
            )

    def _request(self, job: Job, rows: Rows, kernel: Kernel, with_scores: bool) -> Request:
        count, landmarks = (n and int(n) for n in (self.n_components, self.n_landmarks))
        tol, rng = tolerance(self.tol, rows.dtype), generator(self.random_state)
        with_scores = with_scores or not rows.is_out_of_core  # for the model to show
        return Request(
            job, rows, kernel, count, tol, rng, landmarks=landmarks, with_scores=with_scores
        )

    def _store(self, embedding: Embedding, rows: Rows, copy: bool) -> Array | None:
        """Returns the scores, if there are any."""
        backend, dtype = embedding.spectrum.backend, rows.dtype
        self.eigenvalues_ = as_result(embedding.spectrum.values, dtype)
        self.explained_variance_ratio_ = backend.cast(embedding.variance_ratios, dtype)
        self.residuals_ = backend.cast(embedding.relative_residuals(EPS[dtype]), dtype)
        self.n_passes_ = embedding.spectrum.passes
        self.method_ = embedding.method
        self._projector: Any = embedding.projector
        self._was_sparse = rows.is_sparse
        self._training: Rows | None = rows.kept(copy=copy and self._copies(rows))
        #: What the model shows of each training row, unless it is computed on access.
        self._row_results: Array | None = None
        scores = embedding.scores()
        return scores if embedding.is_linear_time else as_result(scores, dtype)

    @property
    def _needs_rows(self) -> bool:
        return self.method_ not in ("fourier", "landmarks")

    def _copies(self, rows: Rows) -> bool:
        """The linear route only shows the rows, so it copies them only if there is room."""
        if self.method_ != "pca" or rows.is_spread:
            return self._needs_rows
        return rows.nbytes <= Job.start(rows.home, self.memory_limit).budget / 2

    def _rows(self, attribute: str) -> Rows:
        check_is_fitted(self)
        if self._training is None:
            raise AttributeError(
                f"{attribute} needs the training rows, which a saved model on the route "
                f"{self.method_!r} does not hold. Call transform on them."
            )
        return self._training

    def _saved_state(self) -> dict[str, Any]:
        return super()._saved_state() | ({} if _uses_rows(self._projector) else {"_training": None})

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if rows := state.get("_training"):
            is_kept = _uses_rows(self._projector) if rows.is_spread else self._needs_rows
            state["_training"] = rows.gathered() if is_kept else None
        return state

    def transform(self, X: Any) -> Array:
        """Scores of new rows.

        Parameters
        ----------
        X : array or sparse matrix of shape (m, n_features)
            If the model was fitted on a precomputed matrix: of shape (m, n_samples), holding the
            kernel or the distance between each new row and each training row.

        Returns
        -------
        array of shape (m, n_components)
        """
        rows = self._new_rows(X)
        return self._project(rows, self._projector, self._training, self._n_features_out)

    @property
    def _n_features_out(self) -> int:
        return self.eigenvalues_.shape[0]


class Embedder(SpectralEstimator, ABC):
    """One that shows the training rows' scores as `embedding_`."""

    def _store_embedding(self, embedding: Embedding, rows: Rows, copy: bool) -> Array | None:
        scores = self._store(embedding, rows, copy)
        if not (embedding.is_linear_time and rows.is_out_of_core):
            self._row_results = scores
        return scores

    @property
    def embedding_(self) -> Array:
        check_is_fitted(self)
        if self._row_results is not None:
            return self._row_results
        return self._project(self._rows("embedding_"), self._projector, None, self._n_features_out)


def _uses_rows(projector: Projector) -> bool:
    return isinstance(projector, KernelProjector) and not projector.kernel.is_given


def _projected(model: tuple[Projector, Rows | None], job: Job, rows: Rows) -> Array:
    return model[0].project(job, rows, model[1])
