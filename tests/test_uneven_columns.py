"""LDA, the standardizer, k-means and the map, where one column is up to 1e15 times another."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import scipy.special
from oracles import assert_close
from scipy.spatial.distance import cdist
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from lowdim import KMeans, SelfOrganizingMap, Standardizer
from lowdim import LinearDiscriminantAnalysis as LDA
from lowdim.backends import CPU
from lowdim.backends.cpu.plain import NumpyBackend
from lowdim.blocks.rows import Rows

RNG = np.random.default_rng(0)
Y = np.arange(2000) % 4
PLAIN = RNG.standard_normal((len(Y), 6)) + 2 * RNG.standard_normal((4, 6))[Y]
SCALES = np.logspace(15, 0, 6)
FIRST = np.eye(6)[0]
TABLES = {
    "scales": PLAIN * SCALES,
    "timestamp": PLAIN * (1 + 1e3 * FIRST) + 1.7e15 * FIRST,
    "constant": np.where(FIRST, 1e15 + 0.125, PLAIN),
    "two levels": np.where(FIRST, np.pi * 4e14 * (Y[:, None] > 1), PLAIN),
}


def sparse(X):
    matrix = scipy.sparse.hstack([X, scipy.sparse.csr_array((len(X), 200))], format="csr")
    assert Rows(matrix).stays_sparse
    return matrix


FORMS = {"dense": np.asarray, "sparse": sparse, "Dask": lambda X: da.from_array(X, (700, -1))}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
each_table = pytest.mark.parametrize("X", TABLES.values(), ids=TABLES)


def means_of(X, labels):
    """About a member, so that a common offset costs no digits."""
    groups = [X[labels == label] for label in np.unique(labels)]
    return np.array([group[0] + (group - group[0]).mean(axis=0) for group in groups])


def assert_means(found, X, labels):
    """To 1e-12 of each column's spread within the groups, or to the last bit."""
    means = means_of(X, labels)
    spreads = (X - means[labels]).std(axis=0)
    assert (abs(found[:, :6] - means) <= 1e-12 * spreads + np.spacing(abs(means))).all()


@pytest.mark.host_only
@each_form
@each_table
def test_the_standardizer_keeps_each_variance(form, X):
    model = Standardizer().fit(form(X))
    np.testing.assert_allclose(model.var_[:6], (X - X[0]).var(axis=0), rtol=1e-12)


@pytest.mark.host_only
@each_form
@each_table
def test_k_means_follows_lloyds_rule(form, X):
    centres = X[:4]
    for _ in range(3):
        labels = cdist(X, centres).argmin(axis=1)
        centres = means_of(X, labels)
    start = form(X[:4])
    start = start.toarray() if form is sparse else start
    model = KMeans(4, init=start, max_iter=3, tol=0).fit(form(X))
    assert_means(model.cluster_centers_, X, labels)
    distances = cdist(X, model.cluster_centers_[:, :6])
    np.testing.assert_array_equal(model.labels_, distances.argmin(axis=1))
    np.testing.assert_allclose(model.transform(form(X)), distances, rtol=1e-10)
    assert model.inertia_ == pytest.approx((distances.min(axis=1) ** 2).sum(), rel=1e-10)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_tight_clusters_on_any_device_with_one_to_refill(library, is_weighted):
    X = TABLES["two levels"]
    start = np.vstack([X[[0, 2]], np.full(6, -1e16)])
    weights = library.put(np.full(len(X), 0.1)) if is_weighted else None
    model = KMeans(3, init=library.put(start), tol=0).fit(library.put(X), sample_weight=weights)
    labels = library.get(model.labels_)
    assert len(set(labels)) == 3
    assert_means(library.get(model.cluster_centers_), X, labels)


@pytest.mark.host_only
def test_seeds_of_sparse_rows_ignore_a_large_constant():
    X = np.where(FIRST, 1e15, PLAIN + 1e3 * np.eye(6)[1 + Y])
    model = KMeans(4, max_iter=1, random_state=0).fit(sparse(X))
    assert model.inertia_ == pytest.approx(((X - means_of(X, Y)[Y]) ** 2).sum())


@pytest.mark.host_only
@each_form
@each_table
def test_an_epoch_of_a_map_without_a_radius_is_lloyds_step(form, X):
    before, after = (
        SelfOrganizingMap((1, 2), n_epochs=epochs, radius=(0, 0)).fit(form(X)) for epochs in (2, 3)
    )
    labels = cdist(X, before.weights_[0, :, :6]).argmin(axis=1)
    np.testing.assert_array_equal(before.labels_, labels)
    assert_means(after.weights_[0], X, labels)


@pytest.mark.host_only
@pytest.mark.parametrize("backend", [CPU, NumpyBackend()], ids=["chosen", "plain"])
def test_sparse_rows_near_a_centre_with_entries_of_all_sizes(rng, backend):
    scales = rng.permutation(np.logspace(15, -5, 41))
    centres = rng.standard_normal((3, 41)) * scales
    centres[2] = centres[1] + (scales < 1)
    labels = np.arange(60) % 3
    # Each row lacks its centre's entries below some size, and a few above.
    limits = np.logspace(-6, 12, 60)[:, None]
    X = centres[labels] * ((scales > limits) & (rng.random((60, 41)) > 0.02))
    block = scipy.sparse.csr_array(X)
    squares = cdist(X, centres, "sqeuclidean")
    np.testing.assert_allclose(backend.squared_distances(block, centres), squares, rtol=1e-10)
    nearest, least = backend.nearest(block, centres)
    np.testing.assert_allclose(least, squares.min(axis=1), rtol=1e-10)
    np.testing.assert_allclose(squares[np.arange(60), nearest], least, rtol=1e-10)
    weights = rng.random(60)
    sums = (np.eye(3)[labels].T * weights) @ (X - centres[labels])
    found = backend.group_sums(block, labels.astype("int32"), centres, weights, 3)
    np.testing.assert_allclose(found[:, :-1], sums, rtol=1e-12)


@pytest.mark.host_only
@pytest.mark.parametrize("options", [{}, {"shrinkage": "auto"}, {"within": "balanced"}], ids=str)
@pytest.mark.parametrize("shape", [(400, 6), (24, 60)])
def test_lda_does_not_depend_on_the_columns_units(rng, shape, options):
    X, new = rng.standard_normal((2, *shape)) + rng.standard_normal((4, shape[1]))[Y[: shape[0]]]
    scales = rng.permutation(np.logspace(15, 0, shape[1]))
    plain, scaled = (LDA(**options).fit(X * unit, Y[: len(X)]) for unit in (1, scales))
    assert_close(abs(scaled.transform(new * scales)), abs(plain.transform(new)), 1e-11)


@pytest.mark.host_only
@each_form
def test_lda_of_columns_of_all_sizes_in_any_form(form):
    rows = form(TABLES["scales"])
    expected = LinearDiscriminantAnalysis().fit(PLAIN, Y).predict_proba(PLAIN)
    assert_close(np.asarray(LDA().fit(rows, Y).predict_proba(rows)), expected, 1e-10)


@pytest.mark.parametrize("column", [0, 5])
@pytest.mark.parametrize("gap", [1e5, 1e9, 1e13])
def test_lda_tells_near_classes_apart_beside_a_vast_gap(library, gap, column):
    X = PLAIN + gap * np.outer(Y > 1, np.eye(6)[column])
    means = means_of(X, Y)
    precision = np.linalg.inv(np.cov((X - means[Y]).T, bias=True))
    gaps = X[:, None] - means
    expected = scipy.special.softmax(-((gaps @ precision) * gaps).sum(axis=2) / 2, axis=1)
    model = LDA().fit(library.put(X), Y)
    found = library.get(model.predict_proba(library.put(X)))
    assert abs(found - expected).max() < 10 * np.spacing(gap)  # the rounding of that column
    np.testing.assert_array_equal(library.get(model.predict(library.put(X))), found.argmax(axis=1))
