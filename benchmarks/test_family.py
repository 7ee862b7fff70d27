"""LDA, Isomap, the self-organizing map and k-means. Each test says what its error is."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import cluster, discriminant_analysis, manifold

import lowdim
from lowdim.datasets import swiss_roll


@pytest.mark.parametrize("data", ["fashion", "1000000x100"])
def test_lda(compare, request, data):
    """The largest error in the probabilities of 2,000 rows, against a fit in float64."""
    if data == "fashion":
        X, y = request.getfixturevalue("fashion"), request.getfixturevalue("fashion_labels")
    else:
        rng = np.random.default_rng(0)
        y = rng.integers(10, size=10**6)
        X = rng.standard_normal((10**6, 100)) + 0.2 * rng.standard_normal((10, 100))[y]
    theirs = discriminant_analysis.LinearDiscriminantAnalysis
    exact = theirs("eigen").fit(X.astype(float), y).predict_proba(X[:2000].astype(float))
    compare(
        lambda: lowdim.LinearDiscriminantAnalysis().fit(X, y),
        {"scikit-learn, lsqr": lambda: theirs("lsqr").fit(X, y)},
        lambda model: np.abs(model.predict_proba(X[:2000]) - exact).max(),
    )


@pytest.mark.parametrize(("rows", "landmarks"), [(5000, None), (10**6, 100)])
def test_isomap(compare, rows, landmarks):
    """One less the correlation of the first component with the roll's arc length."""
    X, t = swiss_roll(rows, noise=0.05, random_state=0)
    arc = t * np.sqrt(1 + t**2) + np.arcsinh(t)
    compare(
        lambda: lowdim.Isomap(n_neighbors=10, n_landmarks=landmarks).fit_transform(X),
        {
            "scikit-learn, 5,000 rows": lambda: manifold.Isomap(n_neighbors=10).fit_transform(
                X[:5000]
            )
        },
        lambda scores: 1 - abs(np.corrcoef(scores[:, 0], arc[: len(scores)])[0, 1]),
        rounds=1 if landmarks else 3,
    )


def test_map(compare, note):
    """The quantization error."""
    minisom = pytest.importorskip("minisom")
    X = swiss_roll(20_000, noise=0.05, n_features=16, random_state=0)[0]

    def peer():
        model = minisom.MiniSom(20, 20, 16, random_seed=0)
        model.pca_weights_init(X)
        model.train_batch_offline(X, 10)
        return model

    def error(model):
        note(model=type(model).__name__, topographic_error=model.topographic_error(X))
        return model.quantization_error(X)

    compare(
        lambda: lowdim.SelfOrganizingMap((20, 20), n_epochs=10).fit(X), {"MiniSom": peer}, error, 2
    )


@pytest.mark.parametrize("data", ["2000000x2", "fashion"])
def test_kmeans(compare, request, note, data):
    """The gap between the reported inertia and that of the centres in float64."""
    if data == "fashion":
        X, count = request.getfixturevalue("fashion"), 10
    else:
        X, count = swiss_roll(2 * 10**6, noise=0.05, random_state=0)[0][:, ::2].copy(), 9

    def error(model):
        inertia = cdist(X, model.cluster_centers_, "sqeuclidean").min(axis=1).sum()
        note(model=type(model).__module__, inertia=inertia, iterations=model.n_iter_)
        return abs(model.inertia_ / inertia - 1)

    peer = {"scikit-learn": lambda: cluster.KMeans(count, init=X[:count], n_init=1).fit(X)}
    compare(lambda: lowdim.KMeans(count, init=X[:count]).fit(X), peer, error)
