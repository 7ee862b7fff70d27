"""Metrics beside a large offset or a large column, against their formulas in 60 digits."""

from decimal import Decimal, localcontext

import dask.array as da
import numpy as np
import oracles
import pytest
import scipy.sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from lowdim import ClassicalMDS, Isomap

pytestmark = pytest.mark.filterwarnings("ignore:.*negative eigenvalues")


def nan_euclidean(x, y):
    squares = [gap * gap for gap in x - y if not gap.is_nan()]
    return (sum(squares) * len(x) / len(squares)).sqrt()


def cosine(x, y):
    return 1 - x @ y / ((x @ x) * (y @ y)).sqrt()


def correlation(x, y):
    return cosine(x - sum(x) / len(x), y - sum(y) / len(y))


def jensenshannon(x, y):
    p, q = x / sum(x), y / sum(y)
    terms = (a * (2 * a / (a + b)).ln() for a, b in np.c_[np.r_[p, q], np.r_[q, p]] if a)
    return (abs(sum(terms)) / 2).sqrt()


def distances(X, formula):
    rows = np.vectorize(Decimal)(X)
    D = np.zeros((len(X), len(X)))
    with localcontext(prec=60):
        for i, j in zip(*np.triu_indices(len(X), 1), strict=True):
            D[i, j] = D[j, i] = formula(rows[i], rows[j])
    return D


def offset_rows(rng, formula, count):
    X = rng.random((count, 4))
    if formula is nan_euclidean:
        X[:, 0] += 1.7e9 * (1 + np.arange(count) % 2 * 1e-3)  # no one origin suits both halves
        X[::3, 2] = X[1::7, 0] = np.nan
        return X
    return X + (1e5 if formula is jensenshannon else np.array([1e6, 2e6, 0, 0]))


@pytest.mark.parametrize("formula", [nan_euclidean, cosine, correlation, jensenshannon])
def test_mds_beside_an_offset(rng, formula):
    X = offset_rows(rng, formula, 16)
    D = distances(X, formula)
    model = ClassicalMDS(1, metric=formula.__name__).fit(X)
    np.testing.assert_allclose(model.dissimilarity_matrix_, D, 1e-8)
    expected = np.linalg.eigvalsh(oracles.inner_products(D))[-1]
    np.testing.assert_allclose(model.eigenvalues_, expected, 1e-8)


def test_jensen_shannon_between_close_rows_with_zeros(rng):
    X = np.c_[1e6 + rng.random((8, 2)), np.arange(8) % 2]
    model = ClassicalMDS(metric="jensenshannon").fit(X)
    np.testing.assert_allclose(model.dissimilarity_matrix_, distances(X, jensenshannon), 1e-8)


@pytest.mark.parametrize(
    ("formula", "form"),
    [
        (nan_euclidean, np.asarray),
        (cosine, np.asarray),
        (cosine, scipy.sparse.csr_array),
        (correlation, np.asarray),
    ],
)
def test_isomap_beside_an_offset(rng, formula, form):
    X = offset_rows(rng, formula, 30)
    D = distances(X, formula)
    graph = np.where(np.sort(D, axis=1)[:, 16, None] >= D, D, 0)
    model = Isomap(n_neighbors=16, metric=formula.__name__).fit(form(X))
    expected = shortest_path(scipy.sparse.csr_array(graph), directed=False)
    np.testing.assert_allclose(model.dist_matrix_, expected, 1e-8)


WEIGHTS = np.array([4.0, 9.0, 0.25])
MIXING = np.array([[1.0, 0.5, 0.0], [0.25, 2.0, 0.5], [0.5, 0.0, 1.0]])
#: Metric, parameters, and the A for which it is |(x - y) A|.
MAPPED = [
    ("minkowski", None, np.eye(3)),
    ("minkowski", {"p": 2, "w": WEIGHTS}, np.diag(WEIGHTS**0.5)),
    ("euclidean", {"w": WEIGHTS}, np.diag(WEIGHTS**0.5)),
    ("seuclidean", {"V": 1 / WEIGHTS}, np.diag(WEIGHTS**0.5)),
    ("mahalanobis", {"VI": MIXING @ MIXING.T}, MIXING),
]


def graded_rows(rng, factor):
    """Rows with an offset and a large column, and the eigenvalues that they have under `factor`.

    To 24 digits, the small ones are those of what the large column leaves, on both sides.
    """
    X = rng.standard_normal((200, 3)) * (1, 1e12, 1) + (1.7e9, 0, 0)
    centred = X - X[0]
    centred -= centred.mean(axis=0)
    column, axis = centred[:, 1], factor[1]
    rest = centred[:, ::2] @ factor[::2]
    rest -= np.outer(column, column @ rest) / (column @ column)
    rest -= np.outer(rest @ axis, axis) / (axis @ axis)
    largest = np.linalg.norm(centred @ factor, 2)
    return X, np.r_[largest, np.linalg.svd(rest, compute_uv=False)[:2]] ** 2


@pytest.mark.parametrize(("metric", "options", "factor"), MAPPED)
def test_metrics_that_a_linear_map_makes_euclidean(library, rng, metric, options, factor):
    X, expected = graded_rows(rng, factor)
    model = ClassicalMDS(3, metric=metric, metric_params=options)
    scores = library.get(model.fit_transform(library.put(X)))
    np.testing.assert_allclose(library.get(model.eigenvalues_), expected, 1e-8)
    np.testing.assert_allclose((scores**2).sum(axis=0), expected, 1e-8)
    new = library.get(model.transform(library.put(X[:5])))
    np.testing.assert_allclose(new / expected**0.5, scores[:5] / expected**0.5, atol=1e-8)


@pytest.mark.host_only
@pytest.mark.parametrize("form", [scipy.sparse.csr_array, lambda X: da.from_array(X, (70, -1))])
@pytest.mark.parametrize(("metric", "options", "factor"), MAPPED[-2:])
def test_mapped_metrics_on_other_containers(rng, form, metric, options, factor):
    X, expected = graded_rows(rng, factor)
    model = ClassicalMDS(3, metric=metric, metric_params=options)
    scores = np.asarray(model.fit_transform(form(X)))
    np.testing.assert_allclose((scores**2).sum(axis=0), expected, 1e-8)


def test_a_singular_form_is_measured_pair_by_pair(rng):
    X, form = rng.standard_normal((40, 3)), np.diag([1.0, 4.0, 0.0])
    model = ClassicalMDS(metric="mahalanobis", metric_params={"VI": form}).fit(X)
    A = oracles.inner_products(cdist(X, X, "mahalanobis", VI=form))
    np.testing.assert_allclose(model.eigenvalues_, np.linalg.eigvalsh(A)[:-3:-1], 1e-8)
