"""k-means and the self-organizing map."""

import numpy as np
import pytest
import scipy.sparse
from oracles import assert_close, peak_bytes
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from spies import calls_of

from lowdim import KMeans, SelfOrganizingMap
from lowdim.backends import host
from lowdim.blocks.rows import Rows
from lowdim.solvers.prototypes import lloyd


@pytest.mark.parametrize("features", [1, 2, 37])
@pytest.mark.parametrize("tol", [0, 1e-3])
def test_lloyd_from_the_same_start(library, rng, features, tol):
    X, weights = rng.standard_normal((700, features)), rng.random(700)
    ours = KMeans(7, init=library.put(X[:7]), tol=tol).fit(
        library.put(X), sample_weight=None if tol else weights
    )
    theirs = cluster.KMeans(7, init=X[:7], n_init=1, tol=tol).fit(
        X, sample_weight=None if tol else weights
    )
    assert_close(library.get(ours.cluster_centers_), theirs.cluster_centers_, 1e-10)
    np.testing.assert_array_equal(library.get(ours.labels_), theirs.labels_)
    assert (ours.inertia_, ours.n_iter_) == (pytest.approx(theirs.inertia_), theirs.n_iter_)
    assert_close(
        library.get(ours.transform(library.put(X))), cdist(X, theirs.cluster_centers_), 1e-10
    )
    assert ours.score(library.put(X[:9])) == pytest.approx(theirs.score(X[:9]))


def test_seeding_finds_a_small_far_cluster(library, dtype):
    X, y = make_blobs([3000, 2000, 5], centers=[[0, 0], [30, 0], [0, 900]], random_state=0)
    for seed in range(5):
        labels = KMeans(3, random_state=seed).fit_predict(library.put(X.astype(dtype)))
        assert adjusted_rand_score(y, library.get(labels)) == 1


@pytest.mark.parametrize("change", [lambda X: X + 1e4, lambda X: X * 1e20, lambda X: X * 1e-25])
def test_float32_far_from_the_origin_or_out_of_range(change):
    X, y = make_blobs(600, centers=[[0, 0], [1, 0], [0, 1]], cluster_std=0.08, random_state=0)
    X = change(X).astype("float32")
    assert adjusted_rand_score(y, KMeans(3, random_state=0).fit(X).predict(X)) == 1


@pytest.mark.parametrize("is_sparse", [False, True])
def test_empty_clusters_are_refilled(monkeypatch, is_sparse):
    refills = calls_of(monkeypatch, lloyd, "_refilled")
    unit = np.eye(1, 30)

    def form(column):
        return scipy.sparse.csr_array(column * unit) if is_sparse else column * unit

    model = KMeans(4, init=[[38], [13], [-12], [41]] * unit).fit(form([[10.0], [20], [30], [40]]))
    assert {rows.stays_sparse for _, rows, *_ in refills} == {is_sparse}
    assert model.inertia_ == 0
    assert sorted(model.labels_) == [0, 1, 2, 3]
    with pytest.warns(ConvergenceWarning, match="Only 2 of the 3 clusters"):
        KMeans(3).fit(form([[1.0], [1], [2], [2]]))


def test_sparse_rows_and_other_starts(rng):
    X = scipy.sparse.random_array((400, 300), density=0.02, rng=rng, format="csr")
    assert Rows(X).stays_sparse
    start = X[:4].toarray() / 9
    sparse, dense = (
        KMeans(4, init=lambda *_, **__: start, n_init=1).fit(data) for data in (X, X.toarray())
    )
    assert_close(sparse.cluster_centers_, dense.cluster_centers_, 1e-12)
    once, best = (
        KMeans(4, init="random", n_init=n, random_state=0).fit(X).inertia_ for n in (1, 9)
    )
    assert best <= once


@pytest.mark.host_only
@pytest.mark.parametrize(
    "model", [KMeans(3, max_iter=3), SelfOrganizingMap((2, 2), n_epochs=2)], ids=str
)
def test_a_mapped_array_leaves_nothing_for_each_row(tmp_path, rng, model):
    np.save(tmp_path / "rows.npy", rng.random((1_000_000, 2)))
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert peak_bytes(lambda: model.set_params(memory_limit="3MB").fit(X)) < 3e6
    np.testing.assert_array_equal(model.labels_, model.predict(X))


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
def test_a_batch_epoch_and_the_measures(library, rng, topology):
    X, options = rng.random((500, 3)) * [3, 2, 0.3], {"topology": topology, "radius": (1.0, 1.0)}
    before, after = (
        SelfOrganizingMap((5, 8), n_epochs=n, **options).fit(library.put(X)) for n in (4, 5)
    )
    weights, positions = library.get(before.weights_).reshape(40, 3), library.get(before.positions_)
    distances, apart = cdist(X, weights), squareform(pdist(positions))
    first, second = np.argsort(distances, axis=1)[:, :2].T
    pulls, is_edge = np.exp(-(apart[:, first] ** 2) / 2), np.isclose(apart, 1)
    assert is_edge.sum() == 2 * (95 if topology == "hexagonal" else 67)
    assert_close(
        library.get(after.weights_).reshape(40, 3), pulls @ X / pulls.sum(axis=1)[:, None], 1e-12
    )
    assert_close(
        library.get(before.u_matrix_).ravel(),
        (cdist(weights, weights) * is_edge).sum(1) / is_edge.sum(1),
        1e-12,
    )
    np.testing.assert_array_equal(library.get(before.transform(library.put(X))), positions[first])
    assert before.quantization_error(library.put(X)) == pytest.approx(distances.min(axis=1).mean())
    assert before.topographic_error(library.put(X)) == pytest.approx(
        (apart[first, second] > 1.5).mean()
    )


@pytest.mark.parametrize("algorithm", ["batch", "online"])
def test_a_map_is_ordered_and_scales_with_the_data(library, dtype, rng, algorithm):
    X, model = (
        (rng.random((2000, 2)) * [2, 1]).astype(dtype),
        SelfOrganizingMap((6, 12), algorithm=algorithm),
    )
    weights = library.get(model.fit(library.put(X)).weights_)
    assert model.topographic_error(library.put(X)) < 0.02
    assert model.quantization_error(library.put(X)) < 0.08
    assert_close(library.get(model.fit(library.put(128 * X)).weights_), 128 * weights, 1e-6)


def test_the_online_rule(rng):
    rows, nodes = (
        x / np.linalg.norm(x, axis=1)[:, None] for x in (rng.random((50, 4)), rng.random((3, 4)))
    )
    rates, expected = np.linspace(0.7, 0, 50), nodes.copy()
    for row, rate in zip(rows, rates, strict=True):
        winner = expected[np.argmax(expected @ row)]
        winner += rate * (row - winner)
        winner /= np.linalg.norm(winner)
    host.train_online(
        rows, nodes, np.eye(3, 2, 0) + np.arange(3)[:, None] * 2, rates, 0 * rates, True
    )
    assert_close(nodes, expected, 1e-13)


def test_cosine_ignores_lengths(library, rng):
    X, model = rng.standard_normal((300, 4)) + 1, SelfOrganizingMap((3, 3), metric="cosine")
    weights = library.get(model.fit(library.put(X)).weights_)
    assert_close(np.linalg.norm(weights, axis=2), np.ones((3, 3)), 1e-12)
    assert_close(
        library.get(model.fit(library.put(X * rng.random((300, 1)))).weights_), weights, 1e-9
    )
    assert model.quantization_error(library.put(X)) == pytest.approx(
        cdist(X, weights.reshape(9, 4), "cosine").min(1).mean()
    )


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KMeans(7), "n_clusters=7 is more than the 6 sample"),
        (KMeans(2, init=np.ones((3, 2))), r"init has shape \(3, 2\)"),
        (SelfOrganizingMap(9), "shape=9"),
        (SelfOrganizingMap(metric="cosine"), "Row 4 of X is all zeros"),
        (SelfOrganizingMap(metric="cosine", algorithm="online"), "Row 4 of X is all zeros"),
    ],
)
def test_bad_input(rng, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(rng.random((6, 2)) * (np.arange(6) != 4)[:, None])
