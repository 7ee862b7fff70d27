import threading

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
from oracles import assert_close
from sklearn import discriminant_analysis
from sklearn.covariance import OAS
from spies import calls_of

from lowdim import KMeans
from lowdim import LinearDiscriminantAnalysis as LDA
from lowdim.solvers.lda.moments import ClassRows
from lowdim.solvers.lda.problem import LdaProblem

Theirs = discriminant_analysis.LinearDiscriminantAnalysis


def classes(rng, rows=400, features=6, count=4):
    y = rng.permutation(np.arange(rows) ** 2 % (3 * count + 1) % count)
    y[:count] = np.arange(count)
    noise = rng.standard_normal((rows, features)) @ (
        np.eye(features) + 0.2 * rng.random((features,) * 2)
    )
    return noise * (1 + y[:, None] / 4) + rng.standard_normal((count, features))[y], y


def test_against_the_definition(library, dtype, rng):
    X, y = classes(rng)
    X = X.astype(dtype)
    model = LDA().fit(library.put(X), library.put(y))
    groups, mean = [X[y == label].astype(float) for label in range(4)], X.mean(axis=0, dtype=float)
    within = sum(np.cov(group.T) * (len(group) - 1) for group in groups)
    between = sum(len(g) * np.outer(g.mean(axis=0) - mean, g.mean(axis=0) - mean) for g in groups)
    values, vectors = (part[..., :-4:-1] for part in scipy.linalg.eigh(between, within))
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(3)]) * len(X) ** 0.5
    tol, scores = (
        1e-5 if dtype == "float32" else 1e-11,
        library.get(model.transform(library.put(X))),
    )
    assert scores.dtype == dtype
    assert_close(library.get(model.eigenvalues_), values, tol)
    assert_close(scores, (X - mean) @ vectors, tol)
    predicted = library.get(model.predict(library.put(X)))
    np.testing.assert_array_equal(predicted, Theirs().fit(X, y).predict(X))
    assert model.score(library.put(X), library.put(y)) == (predicted == y).mean()


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("priors", [False, True])
def test_scikit_learns_attributes_and_methods(rng, count, priors):
    X, y = classes(rng, count=count)
    options = {"priors": np.arange(1, count + 1) / sum(range(count + 1)) if priors else None}
    ours, theirs = LDA(**options).fit(X, y), Theirs(**options).fit(X, y)
    for name in ("coef_", "intercept_", "means_", "priors_", "xbar_", "explained_variance_ratio_"):
        assert_close(getattr(ours, name), getattr(theirs, name), 1e-10)
    for name in ("decision_function", "predict_proba", "predict_log_proba", "transform"):
        assert_close(abs(getattr(ours, name)(X)), abs(getattr(theirs, name)(X)), 1e-10)


@pytest.mark.parametrize("shape", [(36, 20), (24, 70)])
@pytest.mark.parametrize(
    "options", [{"shrinkage": 0.5}, {"shrinkage": "auto"}, {"covariance_estimator": OAS()}], ids=str
)
def test_shrinkage_is_scikit_learns_and_spares_the_class_means(library, rng, shape, options):
    X, y = classes(rng, *shape, 3)
    X[:, 2] = 4.0
    ours, theirs = LDA(**options).fit(library.put(X), y), Theirs("lsqr", **options).fit(X, y)
    keeps_rows = shape == (24, 70) and "shrinkage" in options
    assert isinstance(ours._summary, ClassRows) == keeps_rows
    assert_close(library.get(ours.covariance_), theirs.covariance_, 1e-11)
    assert_close(library.get(ours.predict_proba(library.put(X))), theirs.predict_proba(X), 1e-8)
    assert library.get(ours.explained_variance_ratio_).sum() == pytest.approx(1, abs=1e-12)


class PlainCovariance:
    """No scikit-learn estimator: it has no parameters, and `fit` returns nothing."""

    def __init__(self, estimate=lambda X: np.cov(X.T), held=None):
        self.estimate = estimate
        self.held = held

    def fit(self, X):
        self.covariance_ = self.estimate(X)


@pytest.mark.parametrize("features", [1, 4])
@pytest.mark.parametrize("held", [None, threading.Lock()], ids=["plain", "with a lock"])
def test_any_object_can_estimate_the_covariance(rng, features, held):
    X, y = classes(rng, features=features)
    given = PlainCovariance(held=held)
    ours = LDA(covariance_estimator=given).fit(X, y)
    assert not hasattr(given, "covariance_")
    theirs = Theirs("lsqr", covariance_estimator=given).fit(X, y)
    assert_close(ours.predict_proba(X), theirs.predict_proba(X), 1e-10)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (KMeans(1), "KMeans does not have a covariance_"),
        (PlainCovariance(lambda X: X.var(axis=0)), r"shape \(1, 6\) with 0 NaN"),
        (PlainCovariance(lambda X: np.cov(X.T) * np.nan), "36 NaN"),
    ],
)
def test_a_covariance_estimator_must_give_a_covariance(rng, estimator, message):
    with pytest.raises(ValueError, match=message):
        LDA(covariance_estimator=estimator).fit(*classes(rng))


@pytest.mark.parametrize("features", [5, 90, 700])
@pytest.mark.parametrize(
    "options", [{}, {"shrinkage": "auto"}, {"within": "balanced", "shrinkage": 0.1}], ids=str
)
def test_batches_and_weights_equal_one_fit_to_repeated_rows(library, rng, features, options):
    X, y = classes(rng, 150, features)
    X, y, weights = X[np.argsort(y)] + 1e4, np.sort(y), rng.integers(4, size=150)
    expected, model = LDA(**options), LDA(**options)
    weights[0] = max(weights[0], 1)
    expected.fit(X.repeat(weights, axis=0), y.repeat(weights))
    for part in np.split(np.arange(150), [1, 3, 40, 111]):
        model.partial_fit(library.put(X[part]), y[part], sample_weight=weights[part])
        assert isinstance(model._summary, ClassRows) == (2 * (part[-1] + 1) < features)
    assert_close(library.get(model.transform(library.put(X))), expected.transform(X), 1e-6)


def test_long_float32_columns_with_an_offset(rng, monkeypatch):
    passes = calls_of(monkeypatch, LdaProblem, "_moments")
    X, y = classes(rng, 300_000, 12)
    X = (X + 1e4).astype("float32")
    expected = Theirs().fit(X.astype(float) - 1e4, y).transform(X.astype(float) - 1e4)
    assert_close(abs(LDA().fit(X, y).transform(X)), abs(expected), 1e-5)
    assert [dtype for _, dtype in passes] == ["float32"]
    X[:, 3] = X[:, 1] - X[:, 2]  # exact, so that float32 products must not pass for a direction
    reduced = np.delete(X, 3, axis=1)
    assert_close(abs(LDA().fit(X, y).transform(X)), abs(LDA().fit_transform(reduced, y)), 1e-4)
    assert [dtype for _, dtype in passes[1:3]] == ["float32", "float64"]


def test_a_singular_scatter_gives_the_answer_of_the_reduced_data(rng):
    X, y = classes(rng)
    padded = np.column_stack([X, X[:, 0] + X[:, 1], np.full(len(X), 0.1)])
    assert_close(LDA().fit(padded, y).predict_proba(padded), LDA().fit(X, y).predict_proba(X), 1e-9)
    y[0] = 9
    assert np.isfinite(LDA(within="balanced").fit(X, y).predict_log_proba(X)).all()
    wide, y = classes(rng, 15, 50, 3)
    model = LDA().fit(wide, y)
    assert np.isfinite(model.transform(wide)).all()
    assert model.score(wide, y) == 1


def test_a_perfect_column_is_used(rng):
    y = rng.integers(2, size=200)
    X = np.column_stack([rng.standard_normal(200), 0.1 * y + 0.3])
    assert LDA().fit(X, y).score(X, y) == 1


def test_collinear_means_still_give_the_columns_asked_for(rng):
    noise = rng.standard_normal((30, 3))
    X, y = np.vstack([noise + shift for shift in (0, 1, 2)]), np.arange(90) // 30
    scores = LDA(n_components=2).fit_transform(X, y)
    assert scores.shape == (90, 2)
    assert not scores[:, 1].any()


@pytest.mark.parametrize(
    "names",
    [
        np.array(["b", "a", "007"]),
        np.array(["b", "a", "c"], object),
        np.array([127, -128, 0], "i1"),
        np.array([2.0, -1, 1e9]),
        np.array([2**40, 5, -3]),
    ],
    ids=str,
)
def test_labels_of_any_type(rng, names):
    X, y = classes(rng, count=3)
    for labels in (names[y], pd.Series(names[y], dtype="category"), names[y].tolist()):
        model = LDA().fit(scipy.sparse.csr_array(X), labels)
        np.testing.assert_array_equal(model.classes_, np.sort(names))
        np.testing.assert_array_equal(model.predict(X), names[LDA().fit(X, y).predict(X)])


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [1] * 6, "only one class"),
        ({}, [0, 1, 0], "y has 3 labels, but X has 6 rows"),
        ({}, range(6), "a class of its own"),
        ({}, [0, 1, 0, 1, np.nan, 1], "nan at row 4"),
        ({}, ["a", "b", None, "a", "b", "a"], "None at row 2"),
        ({}, [0, 1, 0.5, 1, 0, 1], "continuous"),
        ({"n_components": 2}, [0, 1] * 3, "n_components=2"),
        ({"priors": [0.2, 0.3, 0.5]}, [0, 1] * 3, "one for each of the 2 classes"),
        ({"shrinkage": 2}, [0, 1] * 3, "shrinkage=2"),
    ],
)
def test_bad_input(rng, options, labels, message):
    with pytest.raises(ValueError, match=message):
        LDA(**options).fit(rng.random((6, 2)), list(labels))
