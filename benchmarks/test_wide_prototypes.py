"""k-means and the map, on many shapes."""

from functools import partial

import measures
import pytest
from measures import normal, wide
from shapes import M, cases, compare_method, head
from sklearn import cluster
from timing import needs

import lowdim


@cases(
    ("rows", "features", "count", "kind", "seeded"),
    (100, 5, 3, "float64", True),
    (M, 1, 5, "float64", False),
    (300_000, 5, 50, "float32", True),
    (100_000, 20, 200, "float64", False),
    (300_000, 20, 8, "data frame", False),
    (50_000, 200, 20, "float32", True),
    (30_000, 200, 200, "float32", False),
    (4000, 5000, 10, "float64", False),
    (50_000, 5000, 20, "sparse", False),
)
def test_kmeans(compare, data, size, rows, features, count, kind, seeded):
    """The error is the gap between the reported inertia and that of the centres in float64."""
    (X, words), count = data(rows, features, kind), size(count, 9)
    first = wide(head(X, count).toarray() if kind == "sparse" else head(X, count))
    options = {"init": "k-means++" if seeded else first, "max_iter": 20, "tol": 0, "n_init": 1}

    def error(model):
        centres = wide(model.cluster_centers_)
        exact = cluster.KMeans(count, init=centres, n_init=1, max_iter=1).fit(centres)
        exact.cluster_centers_ = centres
        return abs(model.inertia_ / exact.score(wide(X)) + 1)

    compare(
        f"`KMeans.fit`, {words}, k = {count}, 20 steps" + " after k-means++" * seeded,
        partial(lowdim.KMeans(count, random_state=0, **options).fit, X),
        {"scikit-learn": partial(cluster.KMeans(count, random_state=0, **options).fit, X)},
        error,
    )


@cases(
    ("method", "rows", "features", "count"),
    ("predict", 1, 20, 8),
    ("predict", M, 20, 8),
    ("predict", 50_000, 200, 200),
    ("transform", M, 5, 20),
    ("transform", 50_000, 200, 200),
)
def test_kmeans_methods(compare, data, method, rows, features, count):
    centres, (X, words) = 0.1 + normal(count, features), data(rows, features)
    ours, theirs = (
        kind(count, init=centres, n_init=1).fit(centres) for kind in (lowdim.KMeans, cluster.KMeans)
    )
    compare_method(
        compare, f"`KMeans.{method}`, {words}, k = {count}", ours, theirs, theirs, method, X
    )


@cases(
    ("rows", "features", "side", "algorithm"),
    (100, 5, 5, "batch"),
    (2000, 200, 10, "batch"),
    (5000, 20, 10, "online"),
)
def test_map(compare, data, rows, features, side, algorithm):
    """The error is the quantization error."""
    X, words = data(rows, features)
    compare(
        f"`SelfOrganizingMap.fit`, {algorithm}, {side} x {side}, {words}, 3 epochs",
        partial(lowdim.SelfOrganizingMap((side, side), algorithm=algorithm, n_epochs=3).fit, X),
        {"MiniSom": needs("minisom", lambda: measures.minisom(X, side, 3, algorithm == "online"))},
        lambda model: model.quantization_error(X),
    )


@cases("method", "quantization_error", "topographic_error")
def test_map_methods(compare, data, method):
    MiniSom = pytest.importorskip("minisom").MiniSom
    X, words = data(100_000, 20)
    ours, theirs = lowdim.SelfOrganizingMap().fit(X[:2000]), MiniSom(10, 10, 20)
    theirs.get_weights()[...] = ours.weights_
    exact = getattr(theirs, method)(X)
    compare(
        f"`SelfOrganizingMap.{method}`, 10 x 10, {words}",
        partial(getattr(ours, method), X),
        {"MiniSom": partial(getattr(theirs, method), X)},
        lambda result: abs(result - exact),
    )
