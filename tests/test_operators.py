"""One contract for every operator: each case supplies an instance and its dense twin."""

import array_api_strict
import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import assert_close, centre, eigenpairs
from scipy.spatial.distance import pdist, squareform
from sklearn.exceptions import ConvergenceWarning
from spies import calls_of

from lowdim.backends import backend_of
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import as_distance_matrix
from lowdim.gram.given import fit_given
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.kernels import KernelChoice
from lowdim.gram.metrics import fit_metric
from lowdim.gram.products import TiledOperator
from lowdim.solvers.centred_rows import CentredRows, ScatterOperator
from lowdim.solvers.davidson import BlockShape, davidson
from lowdim.solvers.operators import Centred, Congruence
from lowdim.solvers.sketch import Sketch
from lowdim.solvers.subspace import Subspace

X = np.random.default_rng(0).standard_normal((211, 40)) * np.geomspace(1, 0.1, 40) + 1
DISTANCES = squareform(pdist(X, "cityblock"))


def small_job(rows):
    return Job(rows.backend, 2_000_000)


def tiled(rows, fit_kernel, stored_share=0.0):
    job = small_job(rows)
    operator = TiledOperator(job, KernelMatrix.of(job, fit_kernel(job, rows), rows), 8)
    assert operator.tiling.strips.tile_count > 3
    operator.store(stored_share * operator.triangle_bytes)
    return operator


def rbf(job, rows):
    return KernelChoice("rbf", 0.1).fit(job, rows, centred=False)[0]


def distances(job, rows):
    return fit_given(job, rows, distances=True)


def scatter(put, data, by_rows):
    weights = np.linspace(0, 2, data.shape[0])
    mean = np.average(oracles.wide(data), axis=0, weights=weights)
    rows, dense = Rows(put(data)), (oracles.wide(data) - mean) * np.sqrt(weights)[:, None]
    centred = CentredRows(rows, put(mean), "float64", put(weights))
    operator = ScatterOperator(small_job(rows), centred, by_rows, (dense**2).sum())
    return operator, dense @ dense.T if by_rows else dense.T @ dense


def sparse_scatter(by_rows):
    data = scipy.sparse.random(150, 90, 0.03, "csr", random_state=0)
    return scatter(lambda array: array, data, by_rows)


K = oracles.kernel(X, gamma=0.1)
CASES = {
    "streamed": lambda put: (tiled(Rows(put(X)), rbf), K),
    "half stored": lambda put: (tiled(Rows(put(X)), rbf, 0.5), K),
    "stored": lambda put: (tiled(Rows(put(X)), rbf, 1), K),
    "centred": lambda put: (Centred(tiled(Rows(put(X)), rbf)), centre(K)),
    "square distances": lambda put: (tiled(Rows(put(DISTANCES)), distances), -(DISTANCES**2) / 2),
    "condensed distances": lambda put: (
        Centred(tiled(as_distance_matrix(put(squareform(DISTANCES))), distances)),
        oracles.inner_products(DISTANCES),
    ),
    "metric": lambda put: (
        Centred(tiled(Rows(put(X)), lambda job, rows: fit_metric(job, rows, "chebyshev", None))),
        oracles.inner_products(squareform(pdist(X, "chebyshev"))),
    ),
    "scatter": lambda put: scatter(put, X, by_rows=False),
    "scatter by rows": lambda put: scatter(put, X, by_rows=True),
    "sparse scatter": lambda put: sparse_scatter(by_rows=False),
    "sparse scatter by rows": lambda put: sparse_scatter(by_rows=True),
}


@pytest.fixture(params=CASES)
def case(request, library):
    return CASES[request.param](library.put)


def to_host(array):
    return backend_of(array).to_host(array)


def test_products_repeat_and_leave_their_input(case, rng):
    operator, dense = case
    assert operator.size == len(dense)
    for width in (1, 11, 4):
        vectors = rng.standard_normal((len(dense), width))
        given = operator.backend.asarray(vectors)
        assert_close(to_host(operator.multiply(given)), dense @ vectors, 1e-13)
        np.testing.assert_array_equal(to_host(given), vectors)
    if hasattr(operator, "trace"):
        assert operator.trace == pytest.approx(np.trace(dense), rel=1e-12)


def test_dense(case):
    operator, dense = case
    assert_close(to_host(operator.dense()), dense, 1e-13)


@pytest.mark.parametrize("restarts", [True, False], ids=["restarting", "roomy"])
def test_eigensolver(case, rng, monkeypatch, restarts):
    operator, dense = case
    shrinks = calls_of(monkeypatch, Subspace, "shrink")
    shape = BlockShape(width=5, step=1, capacity=15 if restarts else len(dense))
    found = davidson(operator, 3, 1e-9, shape, rng)
    assert bool(shrinks) == restarts
    assert found.is_leading
    values, vectors = to_host(found.values), to_host(found.vectors)
    np.testing.assert_allclose(values, eigenpairs(dense, 3)[0], rtol=1e-9)
    assert oracles.residuals(dense, values, vectors).max() <= 1e-9
    assert_close(vectors.T @ vectors, np.eye(3), 1e-12)


def test_a_solver_that_stops_short_says_how_far_it_got(rng):
    operator = tiled(Rows(X), rbf)
    found = davidson(operator, 3, 1e-9, BlockShape.choose(211, 3, 1, False, 0), rng, max_passes=2)
    reached = oracles.residuals(K, found.values, found.vectors).max()
    with pytest.warns(ConvergenceWarning, match=f"2 passes.*{reached:.1e}".replace("+", r"\+")):
        found.warn_unless_met(1e-9)


@pytest.mark.host_only
@pytest.mark.parametrize(("sketched", "waits_per_pass"), [(False, 4), (True, 7)])
def test_the_solver_seldom_waits_for_a_device(rng, monkeypatch, sketched, waits_per_pass):
    matrix = array_api_strict.asarray(K)
    backend = backend_of(matrix)
    values, vectors = (backend.asarray(part) for part in eigenpairs(K + np.diag(X[:, 0]) / 9, 40))
    sketch = Sketch.from_factor(backend, vectors, values) if sketched else None
    reads = ("__bool__", "__float__", "__int__", "__dlpack__")
    waits = [calls_of(monkeypatch, type(matrix), name) for name in reads]
    waits += [calls_of(monkeypatch, backend.xp, "nonzero")]
    waits += [calls_of(monkeypatch, type(backend), "lapack")]
    operator = Congruence(backend, matrix, None, 2e-16, 0.0)
    found = davidson(operator, 3, 1e-9, BlockShape.choose(211, 3, 8, sketched, 1e9), rng, sketch)
    assert found.is_leading
    assert found.passes <= sum(map(len, waits)) <= waits_per_pass * found.passes


class RoundsWorseThanItSays(Congruence):
    def multiply(self, vectors):
        return (self.middle.astype("float32") @ vectors.astype("float32")).astype(float)


def test_rounding_that_the_products_show_raises_the_floor(rng):
    operator = RoundsWorseThanItSays(backend_of(K), K, None, 1e-10, 0.0)
    shape = BlockShape.choose(211, 3, 1, False, 0)
    found = davidson(operator, 3, 1e-12, shape, rng, max_passes=100)
    assert found.meets(1e-12)
    assert 1e-8 < found.floor / found.values[0] < 1e-6
    assert_close(found.values, eigenpairs(K, 3)[0], 1e-6)
