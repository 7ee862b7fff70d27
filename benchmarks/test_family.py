"""LDA, Isomap, the self-organizing map and k-means. Each test says what its error is."""

import numpy as np
import pytest
from measures import minisom, roll, shape
from scipy.spatial.distance import cdist
from sklearn import cluster, discriminant_analysis, manifold
from timing import needs

import lowdim
from lowdim.datasets import swiss_roll


@pytest.mark.parametrize("data", ["Fashion-MNIST", "normal"])
def test_lda(compare, request, size, data):
    """The largest error in the probabilities of 2,000 rows, against a fit in float64."""
    if data == "normal":
        rng = np.random.default_rng(0)
        y = rng.integers(10, size=size(10**6))
        X = rng.standard_normal((len(y), 100)) + 0.2 * rng.standard_normal((10, 100))[y]
    else:
        X, y = request.getfixturevalue("fashion"), request.getfixturevalue("fashion_labels")
    theirs = discriminant_analysis.LinearDiscriminantAnalysis
    exact = theirs("lsqr").fit(X.astype(float), y).predict_proba(X[:2000].astype(float))
    compare(
        f"LDA, {data} {shape(X)}",
        lambda: lowdim.LinearDiscriminantAnalysis().fit(X, y),
        {"scikit-learn": lambda: theirs("lsqr").fit(X, y)},
        lambda model: np.abs(model.predict_proba(X[:2000]) - exact).max(),
        target=5,
    )


@pytest.mark.parametrize(("rows", "landmarks", "target"), [(5000, None, 3), (10**6, 100, 1 / 4)])
def test_isomap(compare, size, rows, landmarks, target):
    """One less the correlation of the first component with the roll's arc length."""
    X, t = swiss_roll(size(rows), noise=0.05, random_state=0)
    arc, peer = t * np.sqrt(1 + t**2) + np.arcsinh(t), manifold.Isomap(n_neighbors=10)
    compare(
        f"Isomap, roll {shape(X)}" + f", {landmarks} landmarks" * bool(landmarks),
        lambda: lowdim.Isomap(n_neighbors=10, n_landmarks=landmarks).fit_transform(X),
        {"scikit-learn" + " on 5,000 rows" * bool(landmarks): lambda: peer.fit_transform(X[:5000])},
        lambda scores: 1 - abs(np.corrcoef(scores[:, 0], arc[: len(scores)])[0, 1]),
        target=target,
    )


def test_map(compare, size):
    """The quantization error."""
    X, model = roll(size(20_000), 16), lowdim.SelfOrganizingMap((20, 20), n_epochs=10)
    record = compare(
        f"20 x 20 map, roll {shape(X)}, 10 epochs",
        lambda: model.fit(X),
        {"MiniSom": needs("minisom", lambda: minisom(X, 20, 10))},
        lambda fitted: fitted.quantization_error(X),
        target=50,
    )
    record["figures"] = {"topographic error": model.topographic_error(X)}


@pytest.mark.parametrize(("data", "count", "target"), [("roll", 9, 2), ("Fashion-MNIST", 10, 1)])
def test_kmeans(compare, request, size, data, count, target):
    """The gap between the reported inertia and that of the centres in float64."""
    X = (
        roll(size(2 * 10**6))[:, ::2].copy()
        if data == "roll"
        else request.getfixturevalue("fashion")
    )

    def error(model):
        inertia = cdist(X, model.cluster_centers_, "sqeuclidean").min(axis=1).sum()
        return abs(model.inertia_ / inertia - 1)

    compare(
        f"k-means, {data} {shape(X)}, k = {count}",
        lambda: lowdim.KMeans(count, init=X[:count]).fit(X),
        {"scikit-learn": lambda: cluster.KMeans(count, init=X[:count], n_init=1).fit(X)},
        error,
        target=target,
    )
