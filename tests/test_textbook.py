"""Worked examples with known figures. The signs of axes are free."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from oracles import assert_close
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_iris, load_wine, make_circles, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline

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
from lowdim.datasets import swiss_roll


def separates(values, labels):
    first, second = values[labels == 0], values[labels == 1]
    return first.max() < second.min() or second.max() < first.min()


def test_iris(library):
    X = load_iris().data
    X[[34, 37]] = 4.9, 3.1, 1.5, 0.1  # as in UCI's copy
    model = PCA().fit(library.put(X))
    variances, axes = library.get(model.explained_variance_), library.get(model.components_)
    assert_allclose(variances, [4.224841, 0.242244, 0.078524, 0.023683], atol=5e-7)
    assert_allclose(axes[0], [0.36159, -0.08227, 0.85657, 0.35884], atol=5e-6)
    assert_allclose(np.abs(axes[:2] @ X[0]), [2.82714, 5.64133], atol=5e-6)
    assert PCA(0.97).fit(library.put(X)).n_components_ == 2


def test_wine():
    X, y = load_wine(return_X_y=True)
    train, test, known, unseen = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    pipeline = make_pipeline(Standardizer(), PCA(3)).fit(train)
    assert_allclose(
        pipeline[1].explained_variance_, [4.84274532, 2.41602459, 1.54845825], atol=5e-9
    )
    assert_allclose(
        pipeline[1].explained_variance_ratio_, [0.36951469, 0.18434927, 0.11815159], atol=5e-9
    )
    assert_allclose(np.abs(pipeline.transform(train)[0, :2]), [2.38299011, 0.45458499], atol=5e-9)
    classifier = make_pipeline(Standardizer(), PCA(2), LogisticRegression()).fit(train, known)
    assert (classifier.predict(test) == unseen).sum() == 50


@pytest.mark.parametrize("algorithm", ["batch", "online"])
def test_iris_competitive_map(algorithm):
    X, y = load_iris(return_X_y=True)
    X[[34, 37]] = 4.9, 3.1, 1.5, 0.1
    projected = X @ PCA(2).fit(X).components_.T
    for seed in range(20):
        model = SelfOrganizingMap((1, 3), metric="cosine", algorithm=algorithm, random_state=seed)
        nodes = model.fit_predict(projected)
        assert sum(np.bincount(y[nodes == node]).max() for node in range(3)) >= 0.97 * 150


def test_wine_lda():
    X, y = load_wine(return_X_y=True)
    train, test, known, unseen = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    pipeline = make_pipeline(Standardizer(), LinearDiscriminantAnalysis(), LogisticRegression())
    assert (pipeline.fit(train, known).predict(test) == unseen).all()
    assert_allclose(pipeline[1].explained_variance_ratio_, [0.66162655, 0.33837345], atol=5e-9)
    balanced = LinearDiscriminantAnalysis(within="balanced").fit(
        pipeline[0].transform(train), known
    )
    assert_allclose(balanced.eigenvalues_, [349.61780891, 172.76152219], atol=5e-9)


def test_isomap_unrolls_the_roll_and_its_clusters_are_patches():
    X, position = swiss_roll(1500, noise=0.05, random_state=0)
    scores = Isomap(n_neighbors=10).fit_transform(X)
    arc = position * np.sqrt(1 + position**2) + np.arcsinh(position)
    assert abs(np.corrcoef(arc, scores[:, 0])[0, 1]) > 0.999
    clusters = KMeans(9, random_state=0).fit_predict(scores)
    assert max(np.ptp(position[clusters == number]) for number in range(9)) < np.pi


def test_moons(library):
    X, y = make_moons(100, random_state=123)
    model = KernelPCA(1, kernel="rbf", gamma=15)
    scores = library.get(model.fit_transform(library.put(X)))
    assert library.get(model.eigenvalues_)[0] == pytest.approx(7.06272476, abs=5e-9)
    assert abs(library.get(model.eigenvectors_)[25, 0]) == pytest.approx(0.07877284, abs=5e-9)
    assert_allclose(library.get(model.transform(library.put(X[25:26]))), scores[25:26], rtol=1e-8)
    assert separates(scores[:, 0], y)


def test_circles():
    X, y = make_circles(1000, random_state=123, noise=0.1, factor=0.2)
    assert separates(KernelPCA(2, kernel="rbf", gamma=15).fit_transform(X)[:, 0], y)
    assert not separates(PCA(2).fit_transform(X)[:, 0], y)


def test_mds_of_the_roll_is_pca():
    X = swiss_roll(1500, noise=0.05, random_state=0)[0]
    expected = np.abs(PCA(3).fit_transform(X))
    for data, metric in [(X, "euclidean"), (squareform(pdist(X)), "precomputed")]:
        scores = ClassicalMDS(5, metric=metric).fit_transform(data)
        assert_close(np.abs(scores[:, :3]), expected, 1e-8)
        assert not scores[:, 3:].any()


@pytest.mark.parametrize("center", [True, False])
def test_kernel_pca_does_not_unroll_the_roll(center):
    X, position = swiss_roll(1500, noise=0.05, random_state=0)
    scores = KernelPCA(2, kernel="rbf", gamma=1 / 3, center=center).fit_transform(X)
    K = oracles.kernel(X, gamma=1 / 3)
    values, vectors = oracles.eigenpairs(oracles.centre(K) if center else K, 2)
    assert_close(scores, vectors * np.sqrt(values), 1e-6)
    assert np.abs(np.corrcoef(position, scores.T)[0, 1:]).max() < 0.6


def test_sensor_data_with_gaps(library, rng):
    X = rng.standard_normal((120, 9)) @ rng.standard_normal((9, 200)) * np.geomspace(1e-4, 7e3, 200)
    X[:, ::7] = 5.5
    X[rng.random(X.shape) < 0.05] = np.nan
    filled = np.where(np.isnan(X), np.nanmean(X, axis=0), X)
    variances, axes = oracles.principal_axes(filled)
    axes = axes[: np.argmax(variances.cumsum() > 0.99 * variances.sum()) + 1]
    expected = oracles.centred_rows(filled) @ axes.T @ axes + filled.mean(axis=0)
    pipeline = make_pipeline(Standardizer(scale=False, impute=True), PCA(0.99))
    restored = pipeline.inverse_transform(pipeline.fit_transform(library.put(X)))
    assert pipeline[1].n_components_ == len(axes)
    assert_close(library.get(restored), expected, 1e-11)


def test_model_selection_on_two_processes_gives_the_serial_answer():
    X, y = make_circles(600, random_state=0, noise=0.1, factor=0.2)
    pipeline = make_pipeline(Standardizer(), KernelPCA(kernel="rbf"), LogisticRegression())
    grid = {"kernelpca__n_components": [1, 3], "kernelpca__gamma": [0.001, 1.0]}
    serial, parallel = (
        GridSearchCV(pipeline, grid, cv=3, n_jobs=jobs).fit(X, y) for jobs in (1, 2)
    )
    assert serial.best_params_["kernelpca__gamma"] == 1
    assert serial.best_score_ > 0.98
    assert_allclose(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
