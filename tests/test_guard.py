"""No iterative route misses a leading eigenvalue."""

import numpy as np
import oracles
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import TOL
from scipy.spatial.distance import pdist, squareform
from scipy.stats import binom, chi2
from sklearn import manifold
from sklearn.exceptions import ConvergenceWarning
from spies import force_search

from lowdim import PCA, ClassicalMDS, Isomap, KernelPCA
from lowdim.backends import CPU
from lowdim.solvers.davidson import BlockShape, davidson
from lowdim.solvers.guard import MISS_CHANCE, Claim, Guard, OtherPairs, chance_of_attempt
from lowdim.solvers.guarding import Guards
from lowdim.solvers.operators import Congruence
from lowdim.solvers.sketch import Sketch
from lowdim.solvers.subspace import Subspace


def diagonal(values):
    return Congruence(CPU, np.diag(values), None, 2e-16, 0.0)


def sketch_of(values, seen):
    """A sketch of a diagonal matrix that knows the entries `seen`, and is blind to the others."""
    return Sketch.from_factor(CPU, np.eye(len(values))[:, seen], values[seen])


def verdict(operator, claim, chance, rng, sketch=None):
    preconditioner = sketch and sketch.root_preconditioner(claim.threshold)
    guard = Guard(operator, claim, chance, rng, preconditioner=preconditioner)
    for _ in range(20 * operator.size):
        if not guard.is_running:
            return guard
        guard.step(operator.multiply(guard.directions))
    raise AssertionError("The guard does not end.")


def claim_about(operator, vectors, count, threshold):
    basis = np.linalg.qr(vectors)[0]
    images = operator.multiply(basis)
    values, coordinates = oracles.eigenpairs(basis.T @ images)
    return Claim(threshold, basis, OtherPairs(values[count:], coordinates[:, count:], images))


@pytest.mark.host_only
@pytest.mark.parametrize("sketched", [False, True])
def test_a_false_claim_passes_no_more_often_than_its_chance(rng, sketched):
    """The missed eigenvalue is barely above the threshold, which is the hardest case."""
    values = np.r_[2.0, 1 + 1e-9, -30, np.geomspace(0.3, 1e-3, 27)]
    operator = diagonal(values)
    sketch = sketch_of(values, np.r_[0, 2:12]) if sketched else None
    claim = claim_about(operator, np.eye(30)[:, :1], 1, 1.0)
    trials, chance = 1500, 0.05
    passed = sum(verdict(operator, claim, chance, rng, sketch).has_accepted for _ in range(trials))
    assert 0 < passed <= binom.ppf(0.9999, trials, chance)


@pytest.mark.host_only
@pytest.mark.parametrize("sketched", [False, True])
def test_the_verdict_is_that_of_the_dense_matrix(rng, sketched):
    """Also with a sketch that has nothing to do with the matrix."""
    values = 1 / np.arange(1.0, 61)
    sketch = Sketch.from_factor(CPU, rng.standard_normal((60, 9)), rng.standard_normal(9) / 200)
    sketch = sketch if sketched else None
    operator = diagonal(values)
    for _ in range(20):
        vectors = np.eye(60)[:, :6] + 0.05 * rng.standard_normal((60, 6))
        claim = claim_about(operator, vectors, 2, 1.0)
        wanted = claim.basis @ oracles.eigenpairs(claim.basis.T @ claim.others.images, 2)[1]
        rest = np.eye(60) - wanted @ wanted.T
        highest = oracles.eigenvalues(rest @ np.diag(values) @ rest, 1)[0]
        true, false = (claim_about(operator, vectors, 2, highest * f) for f in (1.0001, 0.9999))
        assert verdict(operator, true, 1e-9, rng, sketch).has_accepted
        found = verdict(operator, false, 1e-9, rng, sketch).counterexamples
        assert abs(wanted.T @ found).max() < 1e-9 * abs(found).max()
        assert (values @ found**2 / (found**2).sum(axis=0)).max() > false.threshold


@pytest.mark.host_only
@pytest.mark.parametrize("probes", [1, 2, 4, 16])
def test_the_guards_of_a_solve_keep_within_its_chance(rng, probes):
    operator = diagonal(np.ones(5))
    claim = claim_about(operator, np.eye(5)[:, :1], 1, 2.0)
    guards = [Guard(operator, claim, chance_of_attempt(n), rng, probes) for n in range(1, 300)]
    assert sum(chi2.cdf(guard._accepted_square, 1) ** probes for guard in guards) <= MISS_CHANCE


@pytest.mark.host_only
@pytest.mark.parametrize("excess", [10, 1e-2, 1e-6])
@pytest.mark.parametrize(("count", "hidden"), [(1, 1), (5, 2), (12, 11)])
def test_what_a_sketch_cannot_see_is_found(rng, solver, count, hidden, excess):
    """The sketch's own pairs are exact, so that no residual betrays the others."""
    values = np.r_[np.full(hidden, 1 + excess), np.ones(40), np.geomspace(0.99, 0.1, 200)]
    sketch = sketch_of(values, np.arange(hidden, hidden + 60))
    shape = BlockShape.choose(len(values), count, 4, True, 0)
    found = davidson(diagonal(values), count, 1e-8, shape, rng, sketch)
    assert found.meets(1e-8)
    assert_allclose(found.values, values[:count], rtol=1e-8)
    assert solver.refutations


@pytest.mark.host_only
def test_pairs_that_no_guard_has_accepted_come_with_a_warning(rng):
    values = np.r_[2.0, np.linspace(1, 0, 200)]
    shape, sketch = BlockShape.choose(201, 2, 4, True, 0), sketch_of(values, np.arange(1, 40))
    found = davidson(diagonal(values), 2, 1e-8, shape, rng, sketch, max_passes=1)
    assert found.residuals.max() < 1e-12
    with pytest.warns(ConvergenceWarning, match="rule out a larger eigenvalue"):
        found.warn_unless_met(1e-8)


def repeated_points(rng, copies):
    """Far apart, so that the kernel matrix is blocks of ones. Also its centred eigenvalues."""
    size = len(copies)
    points = 100.0 * np.c_[np.arange(size), rng.standard_normal((size, 4))]
    roots = np.sqrt(copies)
    centring = np.eye(size) - np.outer(roots, roots) / copies.sum()
    values = np.linalg.eigvalsh(centring @ np.diag(copies) @ centring)[::-1]
    return rng.permutation(np.repeat(points, copies, axis=0)), values


def test_the_largest_group_of_repeated_points_leads(library, dtype, rng, monkeypatch, solver):
    force_search(monkeypatch, "sketch", landmarks=60)
    X, expected = repeated_points(rng, np.r_[4, rng.integers(2, 4, 199)])
    for seed in range(3):
        model = KernelPCA(2, kernel="rbf", method="streamed", random_state=seed)
        model.fit(library.put(X.astype(dtype)))
        assert_allclose(library.get(model.eigenvalues_), expected[:2], rtol=TOL[dtype])
    assert solver.searches == ["sketch"] * 3
    assert solver.refutations


@pytest.mark.host_only
@pytest.mark.parametrize("kernel", ["rbf", "precomputed"])
def test_repeated_points_under_default_settings(solver, kernel):
    rng = np.random.default_rng(24)
    copies = rng.integers(10, 21, 280)
    copies[0] = 21
    points = 30 * rng.standard_normal((280, 5))
    groups = np.repeat(np.arange(280), copies)[rng.permutation(copies.sum())]
    K = oracles.kernel(points)
    roots = np.sqrt(copies)
    centring = np.eye(280) - np.outer(roots, roots) / copies.sum()
    expected = oracles.eigenvalues(centring @ (K * np.outer(roots, roots)) @ centring, 1)
    data = points[groups] if kernel == "rbf" else K[np.ix_(groups, groups)]
    assert_allclose(KernelPCA(1, kernel=kernel).fit(data).eigenvalues_, expected, rtol=1e-8)
    assert solver.searches == ["sketch"]
    assert solver.refutations


@pytest.mark.host_only
def test_many_copies_of_the_last_eigenvalue_do_not_hold_the_guard_up(rng, monkeypatch, solver):
    force_search(monkeypatch, "sketch", landmarks=120)
    X, expected = repeated_points(rng, np.r_[7, rng.integers(2, 7, 399)])
    model = KernelPCA(6, kernel="rbf", method="streamed").fit(X)
    assert_allclose(model.eigenvalues_, expected[:6], rtol=1e-8)
    assert solver.searches == ["sketch"]
    assert model.n_passes_ < 60


@pytest.mark.host_only
def test_sparse_pca_finds_every_copy_of_a_variance(solver):
    """A narrow block sees four of the seven copies, and the next values take the others' places."""
    sizes = np.r_[np.full(7, 2.0), np.linspace(1.99, 1.95, 9), np.linspace(1, 0.5, 1484)]
    X = scipy.sparse.vstack([scipy.sparse.diags(sizes), scipy.sparse.diags(-sizes)], "csr")
    assert_allclose(PCA(10).fit(X).singular_values_, np.sqrt(2) * sizes[:10], rtol=1e-9)
    assert solver.searches[0] == "narrow"
    assert solver.refutations


@pytest.fixture
def blind_search(monkeypatch):
    """Keeps the leading eigenvector out of each basis, until a guard has pointed at it."""
    hidden = {}
    outside, take = Subspace._outside, Guards.take_counterexamples

    def blind_outside(space, vectors):
        if space not in hidden:
            hidden[space] = oracles.eigenpairs(space.operator.dense(), 1)[1]
        vectors = outside(space, vectors)
        return vectors - hidden[space] @ (hidden[space].T @ vectors)

    def revealing_take(guards):
        counterexamples = take(guards)
        if counterexamples is not None:
            hidden[guards._space] = 0 * hidden[guards._space]
        return counterexamples

    monkeypatch.setattr(Subspace, "_outside", blind_outside)
    monkeypatch.setattr(Guards, "take_counterexamples", revealing_take)


def tiled_case(name, X):
    """A model, its input and its matrix."""
    K = oracles.kernel(X, gamma=0.3)
    D = squareform(pdist(X, "cityblock"))
    if name == "isomap":
        geodesics = manifold.Isomap(n_neighbors=10).fit(X).dist_matrix_
        return Isomap(n_neighbors=10), X, oracles.inner_products(geodesics)
    if name == "metric":
        return ClassicalMDS(2, metric="cityblock"), X, oracles.inner_products(D)
    if name == "distances":
        return ClassicalMDS(2, metric="precomputed"), D, oracles.inner_products(D)
    if name == "precomputed":
        return KernelPCA(2, kernel="precomputed"), K, oracles.centre(K)
    return KernelPCA(2, kernel="rbf", gamma=0.3, method=name), X, oracles.centre(K)


@pytest.mark.host_only
@pytest.mark.usefixtures("blind_search")
@pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
class TestABlindSearchIsPutRight:
    @pytest.mark.parametrize("start", ["sketch", "random", "narrow"])
    @pytest.mark.parametrize(
        "name", ["stored", "streamed", "precomputed", "metric", "distances", "isomap"]
    )
    def test_on_tiles(self, rng, monkeypatch, solver, name, start):
        force_search(monkeypatch, start)
        model, data, A = tiled_case(name, rng.standard_normal((400, 3)) * [1.5, 1, 0.5])
        assert_allclose(model.fit(data).eigenvalues_, oracles.eigenvalues(A, 2), rtol=1e-8)
        assert solver.searches[0] == start
        assert solver.refutations

    def test_on_the_fourier_route(self, rng, solver):
        X = rng.standard_normal((400, 2)) * [1.5, 1]
        expected = oracles.eigenvalues(oracles.centre(oracles.kernel(X, gamma=1.0)), 2)
        model = KernelPCA(2, kernel="rbf", gamma=1.0, method="fourier").fit(X)
        assert_allclose(model.eigenvalues_, expected, rtol=1e-8)
        assert solver.refutations

    def test_with_landmarks(self, rng, solver):
        X = rng.standard_normal((600, 4))
        expected = oracles.eigenvalues(oracles.centre(oracles.kernel(X, gamma=0.1)), 2)
        model = KernelPCA(2, kernel="rbf", gamma=0.1, n_landmarks=300).fit(X)
        assert_allclose(model.eigenvalues_, expected, rtol=1e-4)
        assert model.method_ == "landmarks"
        assert solver.refutations

    def test_on_a_scatter_matrix(self, rng, solver):
        X = rng.standard_normal((1500, 600)) / np.arange(1, 601) ** 0.5
        expected = oracles.principal_axes(X, 2)[0]
        assert_allclose(PCA(2).fit(X).explained_variance_, expected, rtol=1e-8)
        assert solver.searches == ["narrow"]
        assert solver.refutations

    @pytest.mark.parametrize("shape", [(1200, 900), (900, 1200)], ids=str)
    @pytest.mark.parametrize("kind", ["sparse", "dense", "linear kernel"])
    def test_on_products_with_a_table(self, rng, solver, shape, kind):
        X = scipy.sparse.random(*shape, 0.02, "csr", random_state=rng)
        X.data *= (1.0 + X.indices) ** -0.5
        expected = oracles.principal_axes(X.toarray(), 2)[0]
        if kind == "linear kernel":
            found = KernelPCA(2, memory_limit="8MB").fit(X).eigenvalues_ / (shape[0] - 1)
        else:
            data = X if kind == "sparse" else X.toarray()
            found = PCA(2, memory_limit="8MB").fit(data).explained_variance_
        assert_allclose(found, expected, rtol=1e-8)
        assert solver.searches[-1] == "random"
        assert solver.refutations
