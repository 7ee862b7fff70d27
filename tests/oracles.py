"""Dense float64 mathematics, written without lowdim."""

import tracemalloc

import numpy as np
from scipy.linalg.lapack import dgejsv
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

TOL = {"float32": 1e-5, "float64": 1e-8}
KERNELS = ["rbf", "laplacian", "poly", "sigmoid", "cosine", "linear"]


def wide(X):
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=np.float64)


def kernel(X, Y=None, kernel="rbf", gamma=None, degree=3, coef0=1):
    X = wide(X)
    Y = X if Y is None else wide(Y)
    gamma = 1 / X.shape[1] if gamma is None else gamma
    if kernel in ("rbf", "laplacian"):
        return np.exp(-gamma * cdist(X, Y, "sqeuclidean" if kernel == "rbf" else "cityblock"))
    if kernel == "cosine":
        X, Y = (Z / np.maximum(np.linalg.norm(Z, axis=1, keepdims=True), 1e-300) for Z in (X, Y))
    if kernel == "poly":
        return (gamma * X @ Y.T + coef0) ** degree
    return np.tanh(gamma * X @ Y.T + coef0) if kernel == "sigmoid" else X @ Y.T


def centre(K, training=None):
    means = (K if training is None else training).mean(axis=0)
    return K - means - K.mean(axis=1, keepdims=True) + means.mean()


def inner_products(D):
    return centre(-0.5 * wide(D) ** 2)


def eigenpairs(A, count=None):
    values, vectors = np.linalg.eigh(A)
    values, vectors = values[::-1][:count], vectors[:, ::-1][:, :count]
    return values, vectors * peak_signs(vectors)


def eigenvalues(A, count):
    return np.linalg.eigvalsh(A)[::-1][:count]


def peak_signs(vectors):
    return np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])])


def residuals(A, values, vectors):
    values, vectors = wide(values), wide(vectors)
    return np.linalg.norm(A @ vectors - vectors * values, axis=0) / values


def centred_rows(X):
    X = wide(X)
    X = X - X[0]  # exact for rows that share a large offset
    return X - X.mean(axis=0)


def principal_axes(X, count=None):
    """Variances, and axes as rows."""
    _, singular, axes = np.linalg.svd(centred_rows(X), full_matrices=False)
    return singular[:count] ** 2 / (X.shape[0] - 1), (axes * peak_signs(axes.T)[:, None])[:count]


def assert_close(actual, expected, tol):
    """To within `tol` of the largest expected entry."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, 0, tol * np.abs(expected).max(), equal_nan=False)


def peak_bytes(call):
    """The most that `call` allocates at once. A first run loads the kernels."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def graded_axes(X, weights=None, center=True):
    """Eigenvalues of the scatter, each to its own digits; axes and unit scores as columns.

    LAPACK's Jacobi SVD, pivoted on both sides, keeps the small values beside large columns.
    """
    X = wide(X).astype(np.longdouble)
    weights = np.ones(len(X)) if weights is None else wide(weights)
    if center:
        X = X - X[np.argmax(weights)]
        X = X - weights @ X / weights.sum()
    X = X * np.sqrt(weights)[:, None]
    basis = None
    if center and len(X) <= X.shape[1]:  # or else rounding would give the null vector a value
        basis = np.linalg.qr(np.sqrt(weights)[:, None], "complete")[0][:, 1:]
        X = basis.T @ X
    is_wide = len(X) < X.shape[1]
    with threadpool_limits(1):  # its many small steps would wait for the threads
        singular, left, right, work, _, status = dgejsv(wide(X.T if is_wide else X), joba=2, jobp=1)
    assert status == 0
    scores, axes = (right, left) if is_wide else (left, right)
    scores = scores if basis is None else basis @ scores
    signs = peak_signs(axes)
    return (singular * work[0] / work[1]) ** 2, axes * signs, scores * signs
