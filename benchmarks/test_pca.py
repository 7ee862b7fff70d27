"""PCA's `fit_transform`. The error is the largest relative one in the variances of the scores."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import decomposition

import lowdim


def exact_variances(X, count):
    if scipy.sparse.issparse(X):
        products = (X @ X.T).toarray()
        means = products.mean(axis=0)
        products -= means + means[:, None] - means.mean()
    else:
        centred = X - X.mean(axis=0, dtype=np.float64)
        products = centred.T @ centred if len(X) >= X.shape[1] else centred @ centred.T
    return np.linalg.eigvalsh(products)[::-1][:count] / X.shape[0]


def compare_pca(compare, X, count):
    exact = exact_variances(X, count)
    compare(
        lambda: lowdim.PCA(count).fit_transform(X),
        {"scikit-learn": lambda: decomposition.PCA(count, random_state=0).fit_transform(X)},
        lambda scores: np.abs(scores.var(axis=0, dtype=np.float64) / exact - 1).max(),
        rounds=5,
    )


@pytest.mark.parametrize(
    ("rows", "features", "count"),
    [(10**7, 3, 2), (10**6, 100, 10), (1000, 30_000, 50), (3000, 3000, 200), (150, 4, 2)],
)
def test_pca(compare, rows, features, count):
    X = np.random.default_rng(0).standard_normal((rows, features))
    X *= np.geomspace(1, 0.1, features)
    compare_pca(compare, X, count)


def test_pca_fashion(compare, fashion):
    compare_pca(compare, fashion, 50)


def test_pca_wide_sparse(compare):
    X = scipy.sparse.random(5000, 100_000, 0.001, "csr", random_state=np.random.default_rng(0))
    X.data *= (1.0 + X.indices) ** -0.3
    compare_pca(compare, X, 10)
