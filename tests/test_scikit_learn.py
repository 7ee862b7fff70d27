"""Changing the import is the whole migration."""

import inspect

import numpy as np
import pandas as pd
import pytest
from oracles import assert_close
from sklearn import cluster, decomposition, discriminant_analysis, manifold
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from lowdim import (
    PCA,
    ClassicalMDS,
    Isomap,
    KernelPCA,
    KMeans,
    LinearDiscriminantAnalysis,
    SelfOrganizingMap,
    Standardizer,
)

PAIRS = [
    (PCA, decomposition.PCA),
    (KernelPCA, decomposition.KernelPCA),
    (ClassicalMDS, manifold.ClassicalMDS),
    (Isomap, manifold.Isomap),
    (KMeans, cluster.KMeans),
    (LinearDiscriminantAnalysis, discriminant_analysis.LinearDiscriminantAnalysis),
]


@pytest.mark.filterwarnings(
    "ignore:.*(negative eigenvalues|too large for these data|pieces|too few distinct)"
)
@pytest.mark.filterwarnings("ignore:Can't check dok sparse")
@parametrize_with_checks(
    [
        PCA(),
        PCA(2, whiten=True),
        KernelPCA(),
        KernelPCA(2, kernel="rbf", fit_inverse_transform=True),
        KernelPCA(2, kernel="precomputed"),
        ClassicalMDS(),
        ClassicalMDS(metric="cityblock"),
        ClassicalMDS(metric="precomputed"),
        Isomap(),
        KMeans(),
        LinearDiscriminantAnalysis(),
        LinearDiscriminantAnalysis(shrinkage="auto", within="balanced"),
        SelfOrganizingMap((1, 3), n_epochs=6),
        Standardizer(),
        Standardizer(impute=True),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("ours", "theirs"), PAIRS)
def test_parameters_and_methods(ours, theirs):
    assert theirs().get_params().items() <= ours().get_params().items()
    methods = {name for name, _ in inspect.getmembers(theirs, inspect.isfunction) if name[0] != "_"}
    assert methods <= set(dir(ours))


def assert_same_fit(ours, theirs, X):
    assert_close(ours.fit_transform(X), theirs.fit_transform(X), 1e-9)
    for name, expected in vars(theirs).items():
        if name.endswith("_") and name[0] != "_":
            assert_close(getattr(ours, name), expected, 1e-9)


@pytest.fixture
def X(rng):
    return (
        rng.standard_normal((80, 3)) @ rng.standard_normal((3, 7)) + 0.3 * rng.random((80, 7)) + 2
    )


@pytest.mark.parametrize("count", [None, 2, 0.99, "mle"])
@pytest.mark.parametrize("whiten", [False, True])
def test_pca(X, count, whiten):
    ours, theirs = (kind(count, whiten=whiten, svd_solver="full") for kind in PAIRS[0])
    assert_same_fit(ours, theirs, X)
    scores = theirs.transform(X[:9] + 1)
    assert_close(ours.transform(X[:9] + 1), scores, 1e-9)
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores), 1e-9)
    # Whitening does not change the model of the data, though scikit-learn's likelihood does.
    theirs.set_params(whiten=False)
    assert_close(ours.score_samples(X), theirs.score_samples(X), 1e-9)
    assert_close(ours.get_covariance(), theirs.get_covariance(), 1e-9)
    assert_close(ours.get_precision(), theirs.get_precision(), 1e-9)
    assert ours.score(X) == pytest.approx(theirs.score(X), rel=1e-9)


def test_mle_on_many_spectra(rng):
    for _ in range(40):
        X = rng.standard_normal((rng.integers(15, 99), 12)) * (1 + 4 * rng.random(12) ** 5)
        assert PCA("mle").fit(X).n_components_ == decomposition.PCA("mle").fit(X).n_components_


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "rbf"},
        {"kernel": "poly", "degree": 2, "coef0": 0.5, "gamma": 0.1},
        {"kernel": "cosine"},
        {"kernel": lambda x, y, power: (x @ y) ** power, "kernel_params": {"power": 2}},
    ],
    ids=["linear", "rbf", "poly", "cosine", "callable"],
)
def test_kernel_pca(X, options):
    ours, theirs = (kind(4, **options) for kind in PAIRS[1])
    assert_same_fit(ours, theirs, X)
    assert_close(ours.transform(X[:9] + 1), theirs.transform(X[:9] + 1), 1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "cosine"])
def test_inverse_transform_of_centred_rows(X, kernel):
    X -= X.mean(axis=0)
    ours, theirs = (kind(4, kernel=kernel, fit_inverse_transform=True) for kind in PAIRS[1])
    scores = theirs.fit_transform(X)[:9] * 0.9
    assert_close(ours.fit(X).inverse_transform(scores), theirs.inverse_transform(scores), 1e-7)


@pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "correlation"])
def test_mds(X, metric):
    assert_same_fit(*(kind(metric=metric) for kind in PAIRS[2]), X)


@pytest.mark.parametrize("model", [PCA(2), KernelPCA(2), ClassicalMDS(), Standardizer()], ids=str)
def test_data_frames(X, model):
    frame = pd.DataFrame(X, columns=list("abcdefg"), index=np.arange(80) + 5)
    expected = model.fit_transform(X)
    model = clone(model).set_output(transform="pandas")
    result = model.fit_transform(frame)
    assert list(result.columns) == list(model.get_feature_names_out())
    assert result.index.equals(frame.index)
    assert_close(result.to_numpy(), expected, 1e-12)
    with pytest.raises(ValueError, match="same order"):
        model.transform(frame[list("gfedcba")])
