"""What k-means and the self-organizing map share: each row belongs to its nearest prototype."""

from typing import Any, ClassVar

from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from lowdim.backends import Array
from lowdim.blocks.job import Job
from lowdim.blocks.placement import brought_home
from lowdim.blocks.rows import Rows
from lowdim.estimators.base import Estimator
from lowdim.solvers.prototypes.codebook import Codebook


class Clusterer(ClassNamePrefixFeaturesOutMixin, ClusterMixin, Estimator):
    _private: ClassVar[tuple[str, ...]] = ("_codebook", "_labels", "_training")

    def _store(self, job: Job, rows: Rows, codebook: Codebook) -> None:
        self._codebook = codebook
        self._training = rows.kept() if rows.is_out_of_core else None
        self._labels = None if self._training else brought_home(job, rows, codebook.labels, ())

    @property
    def labels_(self) -> Array:
        check_is_fitted(self)
        if self._labels is not None:
            return self._labels
        if self._training is None:
            raise AttributeError(
                "labels_ needs the training rows, which a saved model does not hold if they were "
                "not in memory. Call predict on them."
            )
        return self._for_each_row(self._training, self._codebook, Codebook.labels, dtype="int32")

    def predict(self, X: Any) -> Array:
        """The number of each row's nearest prototype."""
        return self._for_each_row(self._new_rows(X), self._codebook, Codebook.labels, dtype="int32")

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_training": None} if "_training" in state else state
