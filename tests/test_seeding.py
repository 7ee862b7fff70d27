"""The first centres of k-means, for rows that are too many for a pass for each centre."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from oracles import assert_close, peak_bytes
from sklearn.exceptions import ConvergenceWarning

from lowdim import KMeans
from lowdim.backends import CPU
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.prototypes import seeding
from lowdim.solvers.prototypes.codebook import Codebook
from lowdim.solvers.prototypes.pool import draw_pool

COUNT = 300_000
CENTRES = np.array([[0, 0], [99, 0], [0, 99], [99, 99], [1e4, 0], [0, 1e5], [-1e7, 0], [0, -1e9]])
# The four far clusters have one row each.
MEMBERS = np.arange(COUNT) % 4
MEMBERS[[11, 100_000, 222_222, -1]] = 4, 5, 6, 7
X = CENTRES[MEMBERS] + np.random.default_rng(0).uniform(-1, 1, (COUNT, 2))
MEANS = np.array([X[number == MEMBERS].mean(axis=0) for number in range(8)])
LEAST_INERTIA = ((X - MEANS[MEMBERS]) ** 2).sum()


@pytest.fixture
def pools(monkeypatch):
    """The sizes of those that were drawn. Each takes a pass."""
    sizes = []

    def counted(*arguments):
        sizes.append((pool := draw_pool(*arguments)).size)
        return pool

    monkeypatch.setattr(seeding, "draw_pool", counted)
    return sizes


def mapped(rows, folder):
    np.save(folder / "rows.npy", rows)
    return np.load(folder / "rows.npy", mmap_mode="r")


def padded_with_zeros(rows):
    return scipy.sparse.hstack([rows, scipy.sparse.csr_array((len(rows), 98))], format="csr")


SOURCES = {
    "in memory": lambda _: X,
    "mapped": lambda folder: mapped(X, folder),
    "mapped by columns": lambda folder: mapped(np.asfortranarray(X), folder),
    "sparse": lambda _: padded_with_zeros(X),
    "Dask": lambda _: da.from_array(X, (70_000, 2)),
}


@pytest.mark.host_only
@pytest.mark.parametrize("limit", [None, 10**6])
@pytest.mark.parametrize("source", SOURCES)
def test_single_far_rows_are_found_in_few_passes(tmp_path, pools, source, limit):
    rows, model = SOURCES[source](tmp_path), KMeans(8, max_iter=1, memory_limit=limit)
    for seed in range(2):
        pools.clear()
        model.set_params(random_state=seed).fit(rows)
        assert model.inertia_ == pytest.approx(LEAST_INERTIA)
        assert 1 <= len(pools) <= 4


def test_a_pool_on_any_device(library, pools):
    model = KMeans(8, max_iter=1, random_state=0)
    model.fit(library.put(X), sample_weight=library.put(np.full(COUNT, 2.0)))
    assert model.inertia_ == pytest.approx(2 * LEAST_INERTIA)
    assert pools


@pytest.mark.host_only
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_every_source_gets_the_same_seeds(tmp_path, client, pools, rng, init):
    rows, weights = rng.random((COUNT, 2)), rng.integers(3, size=COUNT)
    model = KMeans(8, init=init, n_init=1, max_iter=1, random_state=0)
    expected = model.fit(rows, sample_weight=weights).cluster_centers_
    for source in (mapped(rows, tmp_path), da.from_array(rows, (9_000, 2)).persist()):
        pools.clear()
        assert_close(model.fit(source, sample_weight=weights).cluster_centers_, expected, 1e-10)
        assert pools


@pytest.mark.host_only
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_only_rows_with_weight_are_drawn(tmp_path, pools, init):
    weights = np.zeros(COUNT)
    weights[5::37_501] = 1
    model = KMeans(8, init=init, n_init=1).fit(mapped(X, tmp_path), sample_weight=weights)
    assert_close(np.sort(model.cluster_centers_, axis=0), np.sort(X[weights > 0], axis=0), 1e-12)
    assert pools


def test_fewer_distinct_rows_than_centres(pools):
    with pytest.warns(ConvergenceWarning, match="Only 4 of the 9"):
        assert KMeans(9, random_state=0).fit(CENTRES[np.arange(COUNT) % 4]).inertia_ == 0
    assert 1 <= len(pools) <= 2


@pytest.mark.host_only
@pytest.mark.parametrize("shape", [(40_000, 50), (4_000, 500)])
def test_seeding_keeps_the_memory_limit(tmp_path, rng, shape):
    rows = rng.random(shape)
    model = KMeans(4, max_iter=1, memory_limit=2 * 10**6)
    for source in (rows, mapped(rows, tmp_path)):
        assert peak_bytes(lambda source=source: model.fit(source)) < 2e6


@pytest.mark.host_only
def test_a_pool_of_long_sparse_rows_keeps_the_memory_limit(rng, pools):
    short = scipy.sparse.random_array((60_000, 500), density=0.002, rng=rng)
    long = scipy.sparse.csr_array(10 * rng.random((600, 500)))
    rows = scipy.sparse.vstack([short, long], format="csr")[rng.permutation(60_600)]
    model = KMeans(4, max_iter=1, memory_limit=2 * 10**6)
    assert peak_bytes(lambda: model.fit(rows)) < 2e6
    assert pools


def test_a_pools_weights_estimate_sums_without_bias(rng):
    rows, weights = rng.lognormal(size=(5_000, 1)), rng.random(5_000)
    zero = Codebook(np.zeros((1, 1)), np.zeros(1), "float64")
    estimates = []
    for _ in range(200):
        pool = draw_pool(Job.start(CPU), Rows(rows), weights, zero, 1.0, 50, rng)
        estimates.append(pool.weights @ pool.entries ** [0, 1, 2])
    errors = np.mean(estimates, axis=0) - weights @ rows ** [0, 1, 2]
    assert (abs(errors) < 4 * np.std(estimates, axis=0) / 200**0.5).all()
