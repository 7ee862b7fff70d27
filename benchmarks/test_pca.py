"""PCA's `fit_transform`. The error is the largest relative one in the variances of the scores."""

import numpy as np
import pytest
from sklearn import decomposition

import lowdim


def compare_pca(compare, X, count):
    centred = X - X.mean(axis=0, dtype=np.float64)
    side = centred.T if len(X) >= X.shape[1] else centred
    exact = np.linalg.eigvalsh(side @ side.T)[::-1][:count] / len(X)
    del centred, side
    compare(
        lambda: lowdim.PCA(count).fit_transform(X),
        {"scikit-learn": lambda: decomposition.PCA(count, random_state=0).fit_transform(X)},
        lambda scores: np.abs(scores.var(axis=0, dtype=np.float64) / exact - 1).max(),
        rounds=5,
    )


@pytest.mark.parametrize(
    ("rows", "features", "count"), [(10**7, 3, 2), (10**6, 100, 10), (1000, 30_000, 50)]
)
def test_pca(compare, rows, features, count):
    X = np.random.default_rng(0).standard_normal((rows, features))
    X *= np.geomspace(1, 0.1, features)
    compare_pca(compare, X, count)


def test_pca_fashion(compare, fashion):
    compare_pca(compare, fashion, 50)
