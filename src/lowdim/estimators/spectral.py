"""What kernel PCA and classical MDS share: both are the leading eigenpairs of a centred matrix."""

from abc import ABC, abstractmethod
from typing import Any, Self

from sklearn.base import ClassNamePrefixFeaturesOutMixin

from lowdim.backends import Array
from lowdim.backends.precision import EPS
from lowdim.blocks.rows import Rows
from lowdim.estimators.base import Estimator, as_result
from lowdim.gram.embedding import Embedding


class SpectralEstimator(ClassNamePrefixFeaturesOutMixin, Estimator, ABC):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to X, of shape (n_samples, n_features), or to a precomputed matrix."""
        with self._draft(X) as draft:
            draft._fit(X)
        return self

    @abstractmethod
    def _fit(self, X: Any) -> object: ...

    def _check_count(self, count: int | None, rows: Rows) -> int | None:
        if count is not None and count > rows.count:
            raise ValueError(
                f"n_components={count} is more than the {rows.count} rows of X can give. "
                f"Ask for {rows.count} or fewer."
            )
        return None if count is None else int(count)

    def _store(self, embedding: Embedding, training: Rows) -> None:
        dtype = training.dtype
        self.eigenvalues_ = as_result(embedding.spectrum.values, dtype)
        self.explained_variance_ratio_ = training.backend.cast(embedding.variance_ratios, dtype)
        self.residuals_ = training.backend.cast(embedding.relative_residuals(EPS[dtype]), dtype)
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
        rows = self._new_rows(X, "eigenvalues_")
        return self._projector.project(self._job(rows), rows, self._training)

    @property
    def _n_features_out(self) -> int:
        return self.eigenvalues_.shape[0]
