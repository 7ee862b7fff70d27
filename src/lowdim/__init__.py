"""Fast, exact dimensionality reduction."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lowdim import datasets, plot
    from lowdim.estimators.classical_mds import ClassicalMDS
    from lowdim.estimators.isomap import Isomap
    from lowdim.estimators.kernel_pca import KernelPCA
    from lowdim.estimators.kmeans import KMeans
    from lowdim.estimators.lda import LinearDiscriminantAnalysis
    from lowdim.estimators.pca import PCA
    from lowdim.estimators.som import SelfOrganizingMap
    from lowdim.estimators.standardizer import Standardizer
    from lowdim.files.models import load, save
    from lowdim.gram.functions import center_gram, gram_matrix, gram_product

__version__ = "0.1.0"
__all__ = [
    "PCA",
    "ClassicalMDS",
    "Isomap",
    "KMeans",
    "KernelPCA",
    "LinearDiscriminantAnalysis",
    "SelfOrganizingMap",
    "Standardizer",
    "center_gram",
    "datasets",
    "gram_matrix",
    "gram_product",
    "load",
    "plot",
    "save",
]

# Names load on first use, so that `lowdim --help` does not wait for scikit-learn and Numba.
_HOMES = {
    "PCA": "estimators.pca",
    "ClassicalMDS": "estimators.classical_mds",
    "Isomap": "estimators.isomap",
    "KMeans": "estimators.kmeans",
    "LinearDiscriminantAnalysis": "estimators.lda",
    "SelfOrganizingMap": "estimators.som",
    "KernelPCA": "estimators.kernel_pca",
    "Standardizer": "estimators.standardizer",
    "load": "files.models",
    "save": "files.models",
    "center_gram": "gram.functions",
    "gram_matrix": "gram.functions",
    "gram_product": "gram.functions",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"lowdim.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"lowdim.{name}")
    raise AttributeError(f"module 'lowdim' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
