"""The Fourier route against dense float64, and beyond that against exact sampled rows."""

import logging
import pickle

import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import TOL, assert_close, centre, peak_bytes
from sklearn.exceptions import ConvergenceWarning
from spies import calls_of

from lowdim import KernelPCA
from lowdim.datasets import swiss_roll
from lowdim.gram import routes
from lowdim.gram.fourier.plan import FourierPlan


def fourier(count, gamma, **options):
    return KernelPCA(count, kernel="rbf", gamma=gamma, **{"method": "fourier"} | options)


def check(model, X, put=np.asarray, get=np.asarray, new=None):
    """Eigenvalues, residuals, what is reported of them, and the scores of new rows."""
    scores, tol = get(model.fit_transform(put(X))), TOL[X.dtype.name]
    assert model.method == "auto" or model.method_ == "fourier"
    K = oracles.kernel(X, gamma=model.gamma)
    A = centre(K) if model.center else K
    values = oracles.wide(get(model.eigenvalues_))
    floor = (64 * np.finfo(float).eps + np.finfo(X.dtype).eps) * K.sum(axis=1).max()
    np.testing.assert_allclose(values, oracles.eigenvalues(A, len(values)), tol, floor)
    kept = values > 0
    assert not scores[:, ~kept].any()
    values, vectors = values[kept], scores[:, kept] / np.sqrt(values[kept])
    measured = oracles.residuals(A, values, vectors)
    assert (measured <= np.maximum(tol, floor / values)).all()
    assert (measured <= 2 * get(model.residuals_)[kept]).all()
    np.testing.assert_allclose(
        get(model.explained_variance_ratio_)[kept], values / A.trace(), 10 * tol
    )
    assert_close(get(model.transform(put(X))), scores, tol)
    if new is not None:
        cross = oracles.kernel(new, X, gamma=model.gamma)
        expected = (centre(cross, K) if model.center else cross) @ vectors / np.sqrt(values)
        gaps = get(model.transform(put(new)))[:, kept] - expected
        assert np.abs(gaps).max() <= 5 * tol * np.abs(scores).max()
    return scores


@pytest.mark.parametrize(("features", "gamma"), [(1, 0.5), (1, 2000), (2, 2), (3, 0.3)])
@pytest.mark.parametrize("center", [True, False])
def test_against_dense(library, dtype, rng, features, gamma, center):
    X = (rng.standard_normal((700, features)) * [1.5, 1, 0.5][:features]).astype(dtype)
    outward = np.geomspace(0.01, 300, 120)[:, None] / gamma**0.5
    new = np.vstack([X[X[:, 0].argmax()] + outward * np.eye(features)[0], X.min(axis=0) - outward])
    model = fourier(5, gamma, center=center)
    scores = check(model, X, library.put, library.get, new.astype(dtype))
    assert model.method_ == "fourier"
    assert scores.dtype == dtype
    assert (oracles.peak_signs(scores) == 1).all()
    assert_close(library.get(model.eigenvectors_), scores / np.linalg.norm(scores, axis=0), 1e-5)


def test_a_long_axis_beside_a_short_one(rng):
    check(fourier(3, 1.0), rng.random((900, 2)) * [220, 2], new=rng.random((500, 2)) * [300, 9] - 5)


AWKWARD = {
    "far outliers": lambda X, rng: np.vstack([X, 1e6 * rng.standard_normal((30, 3))]),
    "a far cluster of few rows": lambda X, rng: np.vstack([X, 500 + 0.1 * X[:90]]),
    "two far halves": lambda X, rng: np.vstack([X, X[:500] * 0.9 + [1e5, 0, -1e7]]),
    "a constant axis": lambda X, rng: X * [1, 0, 1] + 7,
    "a flat axis": lambda X, rng: X * [1, 1e-7, 1],
    "a large offset": lambda X, rng: X + 1e9,
    "repeated rows": lambda X, rng: np.round(X),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_rows_cost_neither_the_answer_nor_the_budget(rng, kind):
    X = AWKWARD[kind](rng.standard_normal((600, 3)) * [1, 0.8, 0.5], rng)
    model = fourier(4, 0.2, memory_limit="150MB")
    check(model, X, new=X[::7] + rng.standard_normal(X[::7].shape))


@pytest.mark.parametrize(("gamma", "count"), [(1e-6, 5), (0.01, 25)])
def test_wide_kernels_down_to_the_rank(rng, gamma, count):
    check(fourier(count, gamma), rng.standard_normal((800, 2)) * [2, 1])


def test_a_tiny_eigenvalue_beside_large_ones(rng):
    centres = np.repeat([[0.0, 0], [1, 0], [0, 1], [50, 50]], [20, 20, 15, 5], axis=0)
    check(fourier(4, 1.0), centres + 1e-6 * rng.standard_normal((60, 2)))


def test_no_variance_gives_zeros():
    model = fourier(2, 1.0)
    assert not model.fit_transform(np.full((250, 2), 3.0)).any()
    assert not model.explained_variance_ratio_.any()


def test_mirrored_rows_get_one_sign_in_any_order(rng):
    X = np.linspace(-3, 3, 400)[:, None]
    expected = KernelPCA(2, kernel="rbf", method="stored").fit_transform(X)
    for order in (rng.permutation(400) for _ in range(3)):
        assert_close(fourier(2, 1.0).fit_transform(X[order]), expected[order], 1e-7)


def test_a_fit_that_misses_tightens_itself(rng, monkeypatch):
    plan = FourierPlan.of
    loose = classmethod(lambda cls, *given: cls(**vars(plan(*given)) | {"goal": 1e-4}))
    monkeypatch.setattr(FourierPlan, "of", loose)
    X, model = rng.standard_normal((800, 2)), fourier(3, 2.0)
    check(model, X)
    assert model.n_passes_ > 3

    monkeypatch.setattr("lowdim.gram.fourier.route._MOST_FITS", 1)
    with pytest.warns(ConvergenceWarning, match="short of tol"):
        assert model.fit(X).residuals_.max() > 1e-8
    monkeypatch.setattr("lowdim.gram.costs.fourier_seconds", lambda *_: 0.0)
    monkeypatch.setattr("lowdim.gram.routes._QUICK", 0.0)
    tries = calls_of(monkeypatch, routes, "embed_by_fourier")
    check(model.set_params(method="auto"), X)
    assert tries
    assert model.method_ != "fourier"


@pytest.mark.host_only
def test_auto_takes_the_cheaper_route():
    X = swiss_roll(30_000, noise=0.05, random_state=0)[0]
    assert fourier(2, 0.01, method="auto").fit(X).method_ == "fourier"
    assert fourier(2, 0.01, method="auto").fit(X[:500]).method_ == "stored"
    narrow = fourier(2, 30, method="auto", memory_limit="60MB").fit(X[:4000])
    assert narrow.method_ == "streamed"


@pytest.mark.parametrize(
    ("options", "features", "reason"),
    [
        ({"kernel": "laplacian"}, 3, "needs kernel='rbf'"),
        ({}, 4, "up to 3 features"),
        ({"n_components": None}, 2, "number for n_components"),
        ({"gamma": 1e4}, 3, "modes that gamma=10000 takes.*lower gamma"),
        ({"n_landmarks": 50}, 2, "Leave one of them out"),
    ],
)
def test_a_forced_route_says_why_it_cannot_work(rng, options, features, reason):
    with pytest.raises(ValueError, match=reason):
        fourier(2, 1.0).set_params(**options).fit(10 * rng.random((3000, features)))


def test_a_long_fit_is_announced(rng, caplog, monkeypatch):
    monkeypatch.setattr("lowdim.gram.routes.embed_by_tiles", lambda _: 1 / 0)
    with caplog.at_level(logging.WARNING, "lowdim"), pytest.raises(ZeroDivisionError):
        KernelPCA(2, kernel="laplacian").fit(rng.random((5_000_000, 1)))
    assert "n_landmarks" in caplog.text
    assert "minutes" in caplog.text or "hours" in caplog.text


def test_sparse_rows_and_bad_new_rows(rng):
    X = rng.random((300, 2))
    model = fourier(2, 1.0).fit(scipy.sparse.csr_array(X))
    assert_close(model.transform(X), fourier(2, 1.0).fit_transform(X), 1e-8)
    assert np.isfinite(model.transform([[1e308, -1e308]])).all()
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        model.transform([[0, 0], [np.nan, 0]])


@pytest.mark.host_only
def test_a_mapped_array_of_a_million_rows(tmp_path, rng):
    np.save(tmp_path / "roll.npy", swiss_roll(1_000_000, noise=0.05, random_state=0)[0][:, ::2])
    X, model = np.load(tmp_path / "roll.npy", mmap_mode="r"), fourier(2, 1 / 3, memory_limit="8MB")
    assert peak_bytes(lambda: model.fit(X)) < 8e6
    assert len(pickle.dumps(model)) < 3e5
    values, vectors, sample = model.eigenvalues_, model.eigenvectors_, rng.choice(len(X), 60)
    images = np.vstack([oracles.kernel(X[[row]], X, gamma=1 / 3) @ vectors for row in sample])
    assert ((images - vectors[sample] * values).std(axis=0) * 1000 / values).max() < 1e-8
    assert_close(vectors.T @ vectors, np.eye(2), 1e-8)
    restored = pickle.loads(pickle.dumps(model))
    assert_close(restored.transform(X[:9]), vectors[:9] * np.sqrt(values), 1e-8)
    with pytest.raises(AttributeError, match="Call transform"):
        _ = restored.eigenvectors_
