"""What kernel PCA and classical MDS share: both are the leading eigenpairs of a centred matrix."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, ClassVar, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin

from lowdim.backends import Array
from lowdim.backends.precision import EPS
from lowdim.blocks.job import Job
from lowdim.blocks.placement import Placement
from lowdim.blocks.rows import Rows
from lowdim.estimators.base import Estimator, as_result
from lowdim.gram.embedding import Embedding, Projector


class SpectralEstimator(ClassNamePrefixFeaturesOutMixin, Estimator, ABC):
    _anchor = "eigenvalues_"
    _private: ClassVar[tuple[str, ...]] = ("_projector", "_training")

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to X, of shape (n_samples, n_features), or to a precomputed matrix."""

        def step(draft: Self, job: Job, rows: Rows) -> None:
            draft._fit(job, rows)

        self._train(X, step)
        return self

    @abstractmethod
    def _fit(self, job: Job, rows: Rows) -> object: ...

    def _placement(self) -> Placement:
        placement = super()._placement()
        is_sparse = hasattr(self, "_training") and self._training.is_sparse
        return replace(placement, device=None) if is_sparse else placement

    def _project(self, rows: Rows, projector: Projector, training: Rows, width: int) -> Array:
        def compute(model: tuple[Projector, Rows], job: Job, rows: Rows) -> Array:
            return model[0].project(job, rows, model[1])

        return self._for_each_row(rows, (projector, training), compute, width)

    def _check_count(self, count: int | None, rows: Rows) -> int | None:
        if count is not None and count > rows.count:
            raise ValueError(
                f"n_components={count} is more than the {rows.count} rows of X can give. "
                f"Ask for {rows.count} or fewer."
            )
        return None if count is None else int(count)

    def _store(self, embedding: Embedding, training: Rows) -> None:
        backend, dtype = embedding.spectrum.backend, training.dtype
        self.eigenvalues_ = as_result(embedding.spectrum.values, dtype)
        self.explained_variance_ratio_ = backend.cast(embedding.variance_ratios, dtype)
        self.residuals_ = backend.cast(embedding.relative_residuals(EPS[dtype]), dtype)
        self.n_passes_ = embedding.spectrum.passes
        self.method_ = embedding.method
        self._projector = embedding.projector
        self._training = training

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
