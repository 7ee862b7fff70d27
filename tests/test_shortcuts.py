"""Faster ways that are taken only where they give the plain way's answer."""

import pickle

import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import assert_close
from scipy.spatial.distance import cdist
from sklearn import cluster, manifold
from spies import calls_of

import lowdim
from lowdim.backends import CPU
from lowdim.blocks.job import Job
from lowdim.solvers.centred_rows import ScatterOperator
from lowdim.solvers.leading import leading_spectrum
from lowdim.solvers.narrow import NarrowLanczos
from lowdim.solvers.operators import Congruence
from lowdim.solvers.pca import by_scatter
from lowdim.solvers.prototypes.margins import Margins
from lowdim.solvers.ritz import RitzPairs
from lowdim.solvers.subspace import Subspace

pytestmark = pytest.mark.host_only


def with_spectrum(rng, values):
    vectors = np.linalg.qr(rng.standard_normal((len(values),) * 2))[0]
    return Congruence(CPU, (vectors * values) @ vectors.T, None, 2e-16, 0.0)


@pytest.mark.parametrize("spread", [0, 1e-11, 1e-8, 1e-6, 1e-4])
@pytest.mark.parametrize("copies", [1, 3, 4, 5, 9])
def test_narrow_blocks_miss_no_copy_of_an_eigenvalue(rng, solver, copies, spread):
    """The copies are barely above the last value, or rounding would bring them in time."""
    values = np.r_[np.linspace(2.1, 2, 20), np.linspace(1, 0, 380)]
    values[13 - copies : 13] = values[13 - copies] * (1 - spread * np.arange(copies))
    operator = with_spectrum(rng, values)
    assert_close(
        leading_spectrum(Job.start(CPU), operator, 14, 1e-8, rng, 4).values, values[:14], 1e-9
    )
    assert solver.searches[0] == "narrow"
    if copies <= 4:
        assert solver.searches == ["narrow"]
    elif spread == 0:
        assert solver.refutations


def test_narrow_blocks_keep_the_most_negative_value_through_restarts(rng, monkeypatch):
    restarts = calls_of(monkeypatch, Subspace, "shrink")
    values = np.r_[np.linspace(1, 0, 399), -3.0]
    lanczos = NarrowLanczos(with_spectrum(rng, values), 5, 1e-8, 4, 400)
    found = lanczos.solve(rng, 500)
    assert len(restarts) > 1
    assert_close([*found.values, found.lowest], [*values[:5], -3], 1e-8)


@pytest.mark.parametrize("count", [3, 20])
def test_a_few_axes_of_a_large_scatter_matrix(rng, monkeypatch, solver, count):
    accepted = calls_of(monkeypatch, RitzPairs, "spectrum")
    scatters = calls_of(monkeypatch, by_scatter, "solve")
    X = rng.standard_normal((1000, 800)) * np.geomspace(1, 0.1, 800)
    model, (variances, axes) = lowdim.PCA(count).fit(X), oracles.principal_axes(X, count)
    assert_close(model.explained_variance_, variances, 1e-12)
    assert_close(model.components_, axes, 1e-6)
    assert solver.searches == ["narrow"]
    assert scatters
    assert accepted


@pytest.mark.parametrize("layout", ["C", "F", "integers"])
def test_margins_leave_the_clusters_as_they_are(rng, layout, monkeypatch):
    X = (
        rng.standard_normal((20_000, 20))
        + 2 * rng.standard_normal((7, 20))[rng.integers(7, size=20_000)]
    )
    X = {"C": X, "F": np.asfortranarray(X), "integers": (1000 * X).astype(int)}[layout]
    measured, measure = [], Margins._measure
    monkeypatch.setattr(
        Margins,
        "_measure",
        lambda self, *given: measured.append(len(given[0])) or measure(self, *given),
    )
    ours = lowdim.KMeans(12, init=X[:12], tol=0).fit(X)
    theirs = cluster.KMeans(12, init=X[:12], n_init=1, tol=0).fit(X)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert_close(ours.cluster_centers_, theirs.cluster_centers_, 1e-13)
    assert len(X) < sum(measured) < ours.n_iter_ * len(X) / 2


def test_isomap_gives_one_answer_with_its_distances_held_or_not(rng, monkeypatch, dtype):
    X = lowdim.datasets.swiss_roll(700, random_state=0, dtype=dtype)[0]
    exact = manifold.Isomap(n_neighbors=9).fit(X[:600].astype(float)).transform(X[600:])
    model = lowdim.Isomap(n_neighbors=9).fit(X[:600])
    assert_close(abs(scores := model.transform(X[600:])), abs(exact), 10 * oracles.TOL[dtype])
    assert "_held" in vars(model._projector)
    assert len(packed := pickle.dumps(model)) < 600**2
    assert np.array_equal(pickle.loads(packed).transform(X[600:]), scores)
    monkeypatch.setattr("lowdim.gram.geodesic_route._MOST_HELD", 0)
    assert_close(model.fit(X[:600]).transform(X[600:]), scores, oracles.TOL[dtype])
    assert "_held" not in vars(model._projector)


@pytest.mark.parametrize("metric", ["braycurtis", "jaccard"])
def test_ratio_metrics(rng, metric, tmp_path):
    X = rng.integers(-1, 4, size=(90, 33)) * (rng.random((90, 33)) < 0.5)
    X[0] = 0
    exact = cdist(*[X != 0 if metric == "jaccard" else X] * 2, metric)
    with pytest.warns(UserWarning, match="not Euclidean") if metric != "jaccard" else np.errstate():
        model = lowdim.ClassicalMDS(60 if metric != "jaccard" else 2, metric=metric).fit(X)
    assert_close(model.dissimilarity_matrix_, np.nan_to_num(exact), 1e-15)
    lowdim.save(model, tmp_path / "model")
    assert_close(lowdim.load(tmp_path / "model").transform(X[1:]), model.embedding_[1:], 1e-7)


@pytest.mark.parametrize("memory_limit", [None, "5MB"], ids=["by columns", "by rows"])
def test_weighted_pca_of_wide_sparse_rows(rng, monkeypatch, solver, memory_limit):
    by_columns = calls_of(monkeypatch, ScatterOperator, "_by_columns")
    X = scipy.sparse.random(900, 4000, 0.02, "csr", random_state=rng)
    X.data *= (1.0 + X.indices) ** -0.3
    weights = rng.integers(3, size=900)
    model = lowdim.PCA(3, memory_limit=memory_limit).fit(X, sample_weight=weights)
    repeated = np.repeat(X.toarray(), weights, axis=0)
    exact = np.linalg.svd(repeated - repeated.mean(axis=0), compute_uv=False)
    assert_close(model.singular_values_, exact[:3], 1e-10)
    assert solver.searches
    assert bool(by_columns) == (memory_limit is None)


def test_short_edges_among_many_features_keep_their_digits(rng):
    X = rng.standard_normal((60, 40))
    X[30:] = X[:30] + 1e-7 * rng.standard_normal((30, 40))
    found = lowdim.Isomap(n_neighbors=8).fit(X).dist_matrix_.diagonal(30)
    assert_close(found, np.linalg.norm(X[30:] - X[:30], axis=1), 1e-13)


def test_inner_products_of_two_tables_are_right_or_refused(rng):
    X, Y = rng.standard_normal((700, 30), "float32"), rng.standard_normal((90, 30), "float32")
    assert_close(lowdim.gram_matrix(X, Y, kernel="linear"), X.astype(float) @ Y.T, 1e-6)
    X[3] = 3e38
    with pytest.raises(ValueError, match="overflows"):
        lowdim.gram_matrix(X, Y, kernel="linear")
