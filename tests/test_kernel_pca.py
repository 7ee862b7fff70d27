from functools import cache

import numpy as np
import oracles
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import KERNELS, TOL, assert_close, centre, eigenpairs
from sklearn.exceptions import NotFittedError
from spies import calls_of, force_search

from lowdim import KernelPCA
from lowdim.datasets import swiss_roll
from lowdim.gram import preimage

pytestmark = pytest.mark.filterwarnings("ignore:.*negative eigenvalues")


def expected_scores(K, cross, count):
    values, vectors = eigenpairs(centre(K), count)
    return centre(cross, K) @ vectors / np.sqrt(values)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("sparse", [False, True])
def test_new_rows(rng, kernel, sparse):
    X, new = (scipy.sparse.random(rows, 150, 0.03, "csr", random_state=rng) for rows in (500, 20))
    expected = expected_scores(
        oracles.kernel(X, X, kernel, 0.2), oracles.kernel(new, X, kernel, 0.2), 3
    )
    model = KernelPCA(3, kernel=kernel, gamma=0.2).fit(X if sparse else X.toarray())
    assert_close(model.transform(new), expected, 1e-6)
    assert_close(model.transform(new.toarray()), expected, 1e-6)


def test_precomputed(library, rng):
    X, new = rng.standard_normal((500, 3)), rng.standard_normal((7, 3))
    K, cross = oracles.kernel(X), oracles.kernel(new, X)
    model = KernelPCA(2, kernel="precomputed").fit(library.put(K))
    assert_close(
        library.get(model.transform(library.put(cross))), expected_scores(K, cross, 2), 1e-6
    )


@cache
def large_case(kernel):
    """Large enough for a sketch to pay."""
    X = (swiss_roll(4200, noise=0.05, n_features=12, random_state=1)[0] / 12).astype("float32")
    K = oracles.kernel(X, kernel=kernel, gamma=0.5)
    A = centre(K)
    return X, A, oracles.eigenvalues(A, 5), K.mean(axis=0).sum()


@pytest.mark.parametrize("method", ["stored", "streamed"])
@pytest.mark.parametrize("kernel", ["rbf", "sigmoid"])
def test_a_sketch_saves_passes(library, dtype, kernel, method, monkeypatch, solver):
    monkeypatch.setattr("lowdim.gram.tiled_route._TiledRoute._has_cheap_passes", lambda *_: False)
    X, A, expected, norm = large_case(kernel)
    model = KernelPCA(5, kernel=kernel, gamma=0.5, method=method).fit(library.put(X.astype(dtype)))
    values, vectors = library.get(model.eigenvalues_), library.get(model.eigenvectors_)
    assert model.method_ == method
    assert solver.searches == ["sketch"]
    assert model.n_passes_ <= (5 if kernel == "rbf" else 7)
    assert_allclose(values, expected, rtol=TOL[dtype])
    measured, floor = oracles.residuals(A, values, vectors), np.finfo(dtype).eps * norm / values
    assert (measured <= np.maximum(TOL[dtype], floor)).all()
    assert (measured <= library.get(model.residuals_)).all()
    assert_allclose(
        library.get(model.explained_variance_ratio_), expected / np.trace(A), rtol=TOL[dtype]
    )


@pytest.mark.host_only
def test_the_route_follows_the_budget():
    X = swiss_roll(3000, random_state=0)[0]
    assert KernelPCA(2, kernel="rbf", memory_limit="1GB").fit(X).method_ == "stored"
    assert KernelPCA(2, kernel="rbf", memory_limit="20MB").fit(X).method_ == "streamed"
    assert KernelPCA(2).fit(X).method_ == "pca"


def test_tol_trades_passes_for_digits():
    X = swiss_roll(1200, random_state=0)[0]
    rough, fine = (KernelPCA(2, kernel="rbf", tol=tol).fit(X) for tol in (1e-3, 1e-12))
    A = centre(oracles.kernel(X))
    assert rough.n_passes_ < fine.n_passes_
    for model in (rough, fine):
        measured = oracles.residuals(A, model.eigenvalues_, model.eigenvectors_)
        assert (measured <= model.residuals_).all()
        assert (model.residuals_ <= model.tol).all()


def test_a_very_wide_kernel_in_float32(library, rng):
    X = rng.standard_normal((800, 20)).astype("float32")
    model = KernelPCA(3, kernel="rbf", gamma=1e-7).fit(library.put(X))
    A = centre(oracles.kernel(X, gamma=1e-7))
    values, vectors = library.get(model.eigenvalues_), library.get(model.eigenvectors_)
    assert oracles.residuals(A, values, vectors).max() < 1e-5


@pytest.mark.host_only
@pytest.mark.parametrize("start", ["sketch", "random", "narrow"])
def test_two_runs_are_identical(monkeypatch, solver, start):
    force_search(monkeypatch, start)
    X = swiss_roll(2000, dtype="float32", random_state=0)[0]
    first, second = (KernelPCA(3, kernel="rbf").fit_transform(X) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert solver.searches == [start] * 2


@pytest.mark.parametrize("limit", [None, "12MB"], ids=["dense", "iterative"])
def test_inverse_transform_is_ridge_regression(library, rng, monkeypatch, limit):
    iterations = calls_of(monkeypatch, preimage, "solve_iteratively")
    X = rng.standard_normal((700, 5)) + 9
    model = KernelPCA(3, kernel="rbf", alpha=0.1, fit_inverse_transform=True, memory_limit=limit)
    scores = library.get(model.fit_transform(library.put(X)))
    K = oracles.kernel(scores, gamma=1 / 5)
    dual = np.linalg.solve(K + 0.1 * np.eye(700), X - X.mean(axis=0))
    expected = oracles.kernel(0.9 * scores, scores, gamma=1 / 5) @ dual + X.mean(axis=0)
    assert_close(library.get(model.inverse_transform(library.put(0.9 * scores))), expected, 1e-7)
    assert bool(iterations) == bool(limit)


@pytest.mark.parametrize("center", [True, False])
def test_the_linear_inverse_of_sparse_rows(rng, center):
    X = scipy.sparse.random(60, 200, 0.02, random_state=rng)
    model = KernelPCA(fit_inverse_transform=True, center=center)
    assert_close(model.inverse_transform(model.fit_transform(X)), X.toarray(), 1e-10)


def test_the_inverse_without_a_ridge_or_without_variance(rng):
    X = np.repeat(rng.standard_normal((9, 2)), 2, axis=0)
    for data, options in [(X, {"kernel": "rbf", "alpha": 0}), (np.ones((5, 2)), {})]:
        model = KernelPCA(fit_inverse_transform=True, **options)
        assert_close(model.inverse_transform(model.fit(data).transform(data)), data, 1e-6)


def test_the_inverse_must_be_asked_for():
    with pytest.raises(NotFittedError, match="fit_inverse_transform=True"):
        KernelPCA(1).fit(np.eye(3)).inverse_transform([[1.0]])
    with pytest.raises(ValueError, match="precomputed"):
        KernelPCA(kernel="precomputed", fit_inverse_transform=True).fit(np.eye(3))
