"""PCA's `fit_transform`, beside scikit-learn's default. The error is the largest residual."""

import pytest
from measures import normal, pca_residual, shape
from sklearn import decomposition

import lowdim


def compare_pca(compare, name, X, count, target):
    compare(
        f"PCA, {name}{shape(X)}, k = {count}",
        lambda: lowdim.PCA(count).fit_transform(X),
        {"scikit-learn": lambda: decomposition.PCA(count, random_state=0).fit_transform(X)},
        pca_residual(X),
        target=target,
    )


@pytest.mark.quick
@pytest.mark.parametrize(
    ("rows", "features", "count", "target"),
    [(10**7, 3, 2, 4), (10**6, 100, 10, 1.5), (1000, 30_000, 50, 2)],
)
def test_pca(compare, size, rows, features, count, target):
    compare_pca(compare, "", normal(size(rows), size(features, 400)), count, target)


@pytest.mark.quick
def test_pca_fashion(compare, fashion, size):
    compare_pca(compare, "Fashion-MNIST ", fashion, size(50, 5), 1)
