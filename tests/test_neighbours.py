"""Isomap's search for neighbours, against all distances by SciPy."""

import multiprocessing
import re

import numpy as np
import pytest
import scipy.sparse
from oracles import assert_close, peak_bytes
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn import manifold

from lowdim import ClassicalMDS, Isomap
from lowdim.backends import CPU
from lowdim.backends.graphs import Search
from lowdim.backends.neighbours.indexes import BallTree, MinkowskiTree, Scan
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.geodesics import searching

pytestmark = [
    pytest.mark.host_only,
    pytest.mark.filterwarnings("ignore:.*(negative eigenvalues|pieces)"),
]

WIDTH = 20
METRICS = {
    "euclidean": {},
    "cityblock": {},
    "chebyshev": {},
    "minkowski": {"p": 3},
    "cosine": {},
    "correlation": {},
    "canberra": {},
    "seuclidean": {"V": np.arange(1.0, WIDTH + 1)},
    "mahalanobis": {"VI": np.eye(WIDTH) + 1},
}


def searched(X, metric, options, count=None, radius=None, by=Scan):
    """In blocks of a few dozen rows."""
    index = Search(X, metric, 2.0, options).index(X)
    assert isinstance(index, by)
    job = Job.start(CPU, "600kB")
    size = X.shape[0]
    with CPU.parallel():
        if count:
            return searching.nearest(job, index, Rows(X), size, count)
        return searching.within(job, index, Rows(X), size, radius, size**2)


def assert_neighbours(X, D, metric, options=None, by=Scan):
    graph = searched(X, metric, options, count=6, by=by)
    np.testing.assert_array_equal(graph.indices.reshape(-1, 6), np.argsort(D, axis=1)[:, :6])
    np.testing.assert_allclose(graph.data.reshape(-1, 6), np.sort(D, axis=1)[:, :6], 1e-12, 1e-14)
    radius = np.unique(D)[1000:1002].mean()
    graph = searched(X, metric, options, radius=radius, by=by)
    np.testing.assert_array_equal(graph.indices, np.nonzero(radius >= D)[1])
    np.testing.assert_allclose(graph.data, D[radius >= D], 1e-12, 1e-14)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("metric", METRICS)
def test_a_scan_finds_the_neighbours(rng, metric, form):
    X = rng.standard_normal((200, WIDTH)) * (rng.random((200, WIDTH)) < 0.8)
    X += 0 if metric != "chebyshev" else rng.random(X.shape)  # zeros would make it tie
    D = cdist(X, X, metric, **METRICS[metric])
    assert_neighbours(form(X), (D + D.T) / 2, metric, METRICS[metric])


@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev", "canberra"])
def test_a_tree_finds_the_neighbours(rng, metric):
    X = rng.random((200, 3))
    tree = BallTree if metric == "canberra" else MinkowskiTree
    assert_neighbours(X, cdist(X, X, metric), metric, by=tree)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
@pytest.mark.parametrize("cluster_size", [8, 100])
def test_far_clusters_do_not_cancel(rng, form, metric, cluster_size):
    X = rng.standard_normal((200, WIDTH))
    X[:, 0] += 1e9 * rng.permutation(np.arange(200) // cluster_size)
    assert_neighbours(form(X), cdist(X, X, metric), metric)


def test_of_tied_rows_the_first_are_nearest(rng):
    X = rng.integers(0, 2, (300, WIDTH)).astype("uint8")
    expected = np.argsort(cdist(X, X), axis=1, kind="stable")[:, :9]
    np.testing.assert_array_equal(searched(X, "l2", None, count=9).indices, expected.ravel())


def test_a_row_at_exactly_the_radius_is_within_it(rng):
    X = rng.integers(0, 2, (300, WIDTH)) + 1e3
    assert searched(X, "l2", None, radius=2.0).nnz == (cdist(X, X) <= 2).sum()


@pytest.mark.parametrize("width", [3, WIDTH])
@pytest.mark.parametrize("metric", ["euclidean", "canberra", "precomputed"])
def test_an_infinite_radius_joins_all_rows(rng, width, metric):
    X = rng.random((70, width))
    X = cdist(X, X[:60]) if metric == "precomputed" else X
    options = {"n_neighbors": None, "radius": np.inf, "metric": metric}
    ours, theirs = Isomap(**options), manifold.Isomap(eigen_solver="dense", **options)
    assert_close(ours.fit_transform(X[:60]), theirs.fit_transform(X[:60]), 1e-7)
    assert_close(ours.transform(X[60:]), theirs.transform(X[60:]), 1e-7)
    assert_close(ours.embedding_, ClassicalMDS(metric=metric).fit_transform(X[:60]), 1e-7)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_pieces_are_joined_without_a_tree(rng, metric):
    X = rng.standard_normal((60, WIDTH)) + 100 * rng.permutation(np.arange(60) % 2)[:, None]
    D = cdist(X, X)
    graph = np.where(np.sort(D, axis=1)[:, 5:6] >= D, D, 0)
    graph[D[D > 100].min() == D] = D[D > 100].min()
    model = Isomap(metric=metric).fit(D if metric == "precomputed" else X)
    assert not model._projector.neighbourhood.search._has_tree
    assert_close(model.dist_matrix_, shortest_path(graph, directed=False), 1e-12)


@pytest.mark.parametrize(
    ("metric", "message"),
    [("euclid", "metric='euclid' is not valid"), ("seuclidean", "needs metric_params")],
)
def test_bad_metrics(rng, metric, message):
    with pytest.raises(ValueError, match=message):
        Isomap(metric=metric).fit(rng.random((30, WIDTH)))


def test_a_row_on_which_the_metric_is_undefined(rng):
    with pytest.raises(ValueError, match="metric is negative, NaN"):
        Isomap(metric="correlation").fit(np.r_[np.ones((1, 4)), rng.random((30, 4))])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "chebyshev"])
def test_a_forked_child_can_fit(rng, metric):
    X = rng.standard_normal((600, WIDTH))
    model = Isomap(metric=metric).fit(X)
    child = multiprocessing.get_context("fork").Process(target=model.fit, args=(X,))
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def needed_by(call):
    with pytest.raises(MemoryError) as refusal:
        call()
    return re.search(r"needs (.*), but", str(refusal.value))[1]


SEARCHES = {
    "tree": (lambda X: X[:, :3], {}),
    "scan": (lambda X: X, {}),
    "cosine": (lambda X: X, {"metric": "cosine"}),
    "chebyshev": (lambda X: X, {"metric": "chebyshev"}),
    "sparse": (lambda X: scipy.sparse.csr_array(X * (X > 0.8)), {}),
    "pieces": (lambda X: X + 9 * (np.arange(len(X)) % 3)[:, None], {}),
    "many neighbours": (lambda X: X[:, :3], {"n_neighbors": 100}),
    "radius in a tree": (lambda X: X[:, :3], {"n_neighbors": None, "radius": 0.3}),
    "radius in a scan": (lambda X: X, {"n_neighbors": None, "radius": 1.4}),
    "radius in a ball tree": (
        lambda X: X[:, :3],
        {"n_neighbors": None, "radius": 0.5, "metric": "canberra"},
    ),
    "precomputed": (lambda X: cdist(X, X), {"metric": "precomputed"}),
    "exact": (lambda X: X[:, :3], {"n_landmarks": None}),
}


@pytest.mark.parametrize("case", SEARCHES)
def test_the_size_that_a_refusal_names_is_enough_and_is_kept(rng, case):
    make, options = SEARCHES[case]
    X = make(rng.random((1200, WIDTH)))
    model = Isomap(**{"n_landmarks": 20} | options)
    expected = model.fit_transform(X)
    needed = needed_by(lambda: model.set_params(memory_limit="100kB").fit(X))
    model.set_params(memory_limit=needed)
    kept_rows = 0 if case == "precomputed" else 8 * 1200 * X.shape[1]
    assert peak_bytes(lambda: model.fit(X)) < Job.start(CPU, needed).limit + kept_rows
    assert_close(model.embedding_, expected, 1e-7)

    needed = needed_by(lambda: model.set_params(memory_limit="10kB").transform(X[:90]))
    model.set_params(memory_limit=needed)
    assert peak_bytes(lambda: model.transform(X[:90])) < Job.start(CPU, needed).limit
    assert_close(model.transform(X[:90]), expected[:90], 1e-7)
    has_tree = model._projector.neighbourhood.search._has_tree
    assert has_tree == ("tree" in case or case in ("many neighbours", "exact"))
    assert model.method_ == ("stored" if case == "exact" else "landmarks")


def test_edges_that_the_sample_missed_are_counted(rng, monkeypatch):
    monkeypatch.setattr(searching, "estimate_edges", lambda *arguments: (0, 1))
    X = rng.random((1000, 3))
    model = Isomap(n_neighbors=None, radius=0.5, n_landmarks=20, memory_limit="3MB")
    with pytest.raises(MemoryError, match=f"{(cdist(X, X) <= 0.5).sum():,} edges.*lower radius"):
        model.fit(X)
    assert peak_bytes(lambda: needed_by(lambda: model.fit(X))) < 3e6
    assert model.set_params(memory_limit=needed_by(lambda: model.fit(X))).fit(X)


def test_new_rows_with_far_more_neighbours_than_the_training_rows(rng):
    X = rng.standard_normal((1000, 200))
    model = Isomap(n_neighbors=None, radius=17.5, n_landmarks=20).fit(X)
    central = X[:300] / 100
    expected = model.transform(central)
    model.set_params(memory_limit="2MB")
    assert peak_bytes(lambda: model.transform(central)) < 2e6
    assert_close(model.transform(central), expected, 1e-9)
