"""Inputs on which other tools are known to go wrong."""

import itertools

import numpy as np
import oracles
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import TOL, assert_close, centre, eigenpairs, principal_axes
from scipy.spatial.distance import pdist, squareform
from spies import calls_of, force_search

from lowdim import PCA, ClassicalMDS, KernelPCA, Standardizer
from lowdim.datasets import swiss_roll
from lowdim.solvers.pca import by_scatter

routes = pytest.mark.parametrize("method", ["auto", "streamed"])
starts = pytest.mark.parametrize("start", ["sketch", "random", "narrow"])


def ring(size):
    steps = np.abs(np.arange(size)[:, None] - np.arange(size))
    return np.minimum(steps, size - steps).astype(float)


def in_batches(model, X, size):
    for start in range(0, X.shape[0], size):
        model.partial_fit(X[start : min(start + size, X.shape[0]), :])
    return model


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e4), ("float64", 1e9)])
@pytest.mark.parametrize("shape", [(2000, 3), (20_000, 60), (60, 20_000)], ids=str)
def test_a_large_offset_costs_no_variance(library, rng, dtype, offset, shape):
    X = (rng.standard_normal(shape) * np.linspace(3, 1, shape[1]) + offset).astype(dtype)
    expected = principal_axes(X, 3)[0]
    model = PCA(3)
    scores = library.get(model.fit_transform(library.put(X)))
    assert_allclose(library.get(model.explained_variance_), expected, rtol=TOL[dtype])
    assert_allclose(oracles.wide(scores).var(axis=0, ddof=1), expected, rtol=TOL[dtype])
    assert np.abs(oracles.wide(scores).mean(axis=0)).max() < 1e-6 * np.abs(scores).max()


def test_float32_sums_do_not_drift(library, rng):
    X = rng.uniform(200, 210, (2_000_000, 2)).astype("float32")
    pca, standardizer = PCA().fit(library.put(X)), Standardizer().fit(library.put(X))
    for model in (pca, standardizer):
        assert_allclose(library.get(model.mean_), X.mean(axis=0, dtype=float), rtol=1e-7)
    assert_allclose(library.get(pca.explained_variance_), principal_axes(X)[0], rtol=1e-6)
    assert_allclose(library.get(standardizer.var_), X.var(axis=0, dtype=float), rtol=1e-6)


@pytest.mark.parametrize("route", ["tall", "wide", "batches"])
def test_small_axes_survive(library, rng, monkeypatch, route):
    by_rows = calls_of(monkeypatch, by_scatter, "_wide")
    rotation = np.linalg.qr(rng.standard_normal((900 if route == "wide" else 3, 3)))[0]
    X = rng.standard_normal((500, 3)) * (1, 1e-4, 1e-9) @ rotation.T
    model, data = PCA(3, whiten=True), library.put(X)
    in_batches(model, data, 70) if route == "batches" else model.fit(data)
    assert_allclose(library.get(model.explained_variance_), principal_axes(X, 3)[0], rtol=1e-6)
    assert_close(np.cov(library.get(model.transform(data)).T), np.eye(3), 1e-6)
    assert bool(by_rows) == (route == "wide")


def test_small_axes_survive_in_large_float32_data(rng):
    rotation = np.linalg.qr(rng.standard_normal((50, 50)))[0]
    X = (rng.standard_normal((20_000, 50)) * np.geomspace(1, 1e-5, 50) @ rotation).astype("float32")
    for count in (20, 50):
        assert_allclose(
            PCA(count).fit(X).explained_variance_, principal_axes(X, count)[0], rtol=1e-5
        )


@pytest.mark.parametrize("offset", [0, 1000])
def test_a_null_axis_is_not_whitened(library, dtype, rng, offset):
    X = (rng.standard_normal((500, 4)) + offset).astype(dtype)
    X[:, 3] = X[:, 0] + X[:, 1]
    X = library.put(X)
    for model in (PCA(whiten=True).fit(X), in_batches(PCA(whiten=True), X, 30)):
        scores = library.get(model.transform(X))
        assert_allclose(scores.std(axis=0, ddof=1), [1, 1, 1, 0], rtol=1e-5)


@pytest.mark.parametrize("weights", [None, 1.0])
def test_an_outlier_in_the_first_row_makes_no_axis(rng, weights):
    X = rng.standard_normal((100_000, 1)) * rng.standard_normal(4)
    X[0] *= 1e4
    assert np.count_nonzero(PCA().fit(X, sample_weight=weights).explained_variance_) == 1


@pytest.mark.parametrize("model", [PCA(2), KernelPCA(), ClassicalMDS()], ids=str)
@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (900, 800)], ids=str)
def test_an_empty_sparse_matrix_gives_zeros(model, shape):
    X = scipy.sparse.csr_array(shape)
    assert not model.fit_transform(X).any()
    assert not model.transform(X).any()


def test_the_default_is_never_approximate(library, rng):
    X = rng.standard_normal((600, 520))
    variances = library.get(PCA(5).fit(library.put(X)).explained_variance_)
    assert_allclose(variances, principal_axes(X, 5)[0], rtol=1e-10)


def test_tied_signs_do_not_depend_on_row_order(dtype, rng):
    X = rng.standard_normal((200, 2)) @ [[1, 0.5], [0, 1]]
    X = ((X - X.mean(axis=0)) / X.std(axis=0)).astype(dtype)
    for _ in range(20):
        components = PCA().fit(rng.permutation(X)).components_
        assert_close(components, np.array([[1, 1], [1, -1]]) / np.sqrt(2), 1e-5)


@pytest.mark.parametrize("model", [KernelPCA(2, kernel="rbf"), ClassicalMDS(2)], ids=str)
def test_mirrored_data_have_one_sign_in_every_row_order(library, rng, model):
    half = rng.standard_normal((40, 2)) * (2, 1)
    X = np.vstack([half, -half])
    first = library.get(model.fit_transform(library.put(X)))
    for _ in range(8):
        order = rng.permutation(80)
        assert_close(library.get(model.fit_transform(library.put(X[order]))), first[order], 1e-8)


@pytest.mark.parametrize(
    "model",
    [
        PCA(2, whiten=True),
        PCA(0.9),
        KernelPCA(2),
        KernelPCA(2, kernel="rbf", gamma="variance"),
        KernelPCA(2, kernel="poly", method="streamed"),
        ClassicalMDS(),
        ClassicalMDS(metric="cityblock"),
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(250, 4), (3000, 4), (5, 30)], ids=str)
def test_no_variance_gives_zeros(library, model, shape):
    X = library.put(np.full(shape, 3.1))
    for result in (model.fit_transform(X), model.transform(X), model.explained_variance_ratio_):
        assert not library.get(result).any()


@pytest.mark.parametrize("first", [2, 20])
def test_batches_do_not_change_the_answer(library, rng, first):
    X = rng.standard_normal((403, 12))
    model = in_batches(PCA(4).partial_fit(library.put(X[:first])), library.put(X[first:]), 20)
    variances, axes = principal_axes(X, 4)
    assert_allclose(library.get(model.explained_variance_), variances, rtol=1e-12)
    assert_close(library.get(model.components_), axes, 1e-10)


@pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
@pytest.mark.parametrize(
    "model",
    [
        KernelPCA(3, kernel="rbf"),
        KernelPCA(3, kernel="rbf", method="streamed"),
        KernelPCA(3),
        KernelPCA(3, method="streamed"),
        ClassicalMDS(3),
        ClassicalMDS(3, metric="sqeuclidean"),
    ],
    ids=str,
)
def test_distances_do_not_cancel(library, rng, model):
    X = rng.standard_normal((120, 20)) + 1e8
    expected = model.fit_transform(X - 1e8)
    assert_close(library.get(model.fit_transform(library.put(X))), expected, 1e-6)
    assert_close(library.get(model.transform(library.put(X))), expected, 1e-6)


@pytest.mark.parametrize("options", [{"kernel": "rbf"}, {"method": "streamed"}, {}], ids=str)
@pytest.mark.parametrize("shape", [(400, 300), (900, 2000)], ids=str)
def test_an_offset_column_in_sparse_data_does_not_cancel(rng, options, shape):
    X = scipy.sparse.random(*shape, 0.02, random_state=rng).toarray()
    X[:, 0] = rng.standard_normal(len(X)) + 1e6
    K = oracles.kernel(oracles.centred_rows(X), kernel=options.get("kernel", "linear"))
    model = KernelPCA(3, **options).fit(scipy.sparse.csr_array(X))
    assert_allclose(model.eigenvalues_, eigenpairs(centre(K), 3)[0], rtol=1e-8)


@routes
def test_an_indefinite_kernel_gives_its_positive_axes(library, rng, method):
    X = rng.standard_normal((60, 3))
    expected = eigenpairs(centre(oracles.kernel(X, kernel="sigmoid")), 50)[0]
    with pytest.warns(UserWarning, match=r"negative eigenvalues.*other columns are zero"):
        model = KernelPCA(50, kernel="sigmoid", method=method).fit(library.put(X))
    assert_close(library.get(model.eigenvalues_), np.maximum(expected, 0), 1e-13)
    assert not library.get(model.transform(library.put(X)))[:, expected < 0].any()


def test_indefinite_distances_give_their_positive_axes(library):
    with pytest.warns(UserWarning, match="only 4 of the 6 components"):
        scores = library.get(
            ClassicalMDS(6, metric="precomputed").fit_transform(library.put(ring(8)))
        )
    expected = eigenpairs(oracles.inner_products(ring(8)), 4)[0]
    assert_allclose((scores**2).sum(axis=0), [*expected, 0, 0], rtol=1e-12)


@pytest.mark.parametrize(
    ("size", "searches"), [(100, []), (700, ["narrow"]), (700, ["random"]), (1500, ["sketch"])]
)
@pytest.mark.host_only
def test_eigenvalues_are_ordered_by_value(monkeypatch, solver, size, searches):
    if searches:
        force_search(monkeypatch, searches[0])
    with pytest.warns(UserWarning, match="not Euclidean"):
        values = ClassicalMDS(3, metric="precomputed").fit(ring(size)).eigenvalues_
    circulant = np.sort(np.fft.fft(-0.5 * ring(size)[0] ** 2).real[1:])
    assert_allclose(values, circulant[::-1][:3], rtol=1e-8)
    assert size != 100 or round(values[2]) == 2823
    assert solver.searches[:1] == searches


@pytest.mark.host_only
@starts
def test_repeated_eigenvalues_are_all_found(monkeypatch, solver, start):
    """The grid has eigenvalues in fours and sixes, which is more than a narrow block sees."""
    force_search(monkeypatch, start)
    X = np.array(list(itertools.product(range(4), repeat=4)), dtype=float)
    expected = eigenpairs(centre(oracles.kernel(X, gamma=0.5)), 9)[0]
    assert expected[8] == pytest.approx(6.928, abs=5e-4)
    for seed in range(10):
        model = KernelPCA(9, kernel="rbf", gamma=0.5, method="streamed", random_state=seed).fit(X)
        assert_allclose(model.eigenvalues_, expected, rtol=1e-8)
    assert solver.searches.count(start) == 10


@pytest.mark.parametrize(("clusters", "rows_each", "count"), [(2, 4, 22), (9, 2, 30)])
def test_far_clusters_are_found_for_every_seed(monkeypatch, solver, clusters, rows_each, count):
    force_search(monkeypatch, "sketch")
    roll = swiss_roll(1500, noise=0.05, random_state=0)[0]
    places = 700 * np.array(
        [place for place in itertools.product((1, -1, 0), repeat=3) if any(place)]
    )
    X = np.vstack([roll, np.repeat(places[:clusters], rows_each, axis=0)])
    expected = oracles.eigenvalues(centre(oracles.kernel(X, gamma=0.005)), count)
    assert expected[-1] < rows_each
    for seed, dtype in enumerate(["float32", "float64"] * 3):
        model = KernelPCA(count, kernel="rbf", gamma=0.005, method="streamed", random_state=seed)
        assert_allclose(model.fit(X.astype(dtype)).eigenvalues_, expected, rtol=10 * TOL[dtype])
    assert solver.searches == ["sketch"] * 6
    assert solver.refutations


@pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
def test_one_wrong_distance_is_found_for_every_seed(rng, monkeypatch, solver):
    """The two points coincide, so the error's eigenvector is orthogonal to all of a sketch."""
    force_search(monkeypatch, "sketch")
    X = rng.standard_normal((1200, 10)) * np.geomspace(1, 0.1, 10)
    X[5] = X[77]
    D = squareform(pdist(X))
    D[5, 77] = D[77, 5] = 40
    expected = oracles.eigenvalues(oracles.inner_products(D), 2)
    assert expected[1] == pytest.approx(40**2 / 2)
    for seed in range(6):
        model = ClassicalMDS(2, metric="precomputed", random_state=seed).fit(D)
        assert_allclose(model.eigenvalues_, expected, rtol=1e-8)
    assert solver.searches == ["sketch"] * 6
    assert solver.refutations


def fit_identity(size, method):
    model = KernelPCA(2, kernel="rbf", gamma=1, method=method)
    with pytest.warns(UserWarning, match="gamma=1 is too large"):
        return model.fit(100.0 * np.arange(size)[:, None])


def test_a_dense_identity_kernel_matrix(solver):
    """LAPACK returns too few pairs from so tight a cluster, at some sizes."""
    for size in range(20, 120):
        assert_allclose(fit_identity(size, "stored").eigenvalues_, [1, 1], rtol=1e-12)
    assert not solver.searches


@pytest.mark.host_only
@starts
def test_iterating_on_an_identity_kernel_matrix(monkeypatch, solver, start):
    """Nothing exceeds 1, so a refutation could come only from the guard's own rounding."""
    force_search(monkeypatch, start, landmarks=16)
    sizes = [*range(20, 120, 3), 1000]
    for size in sizes:
        assert_allclose(fit_identity(size, "streamed").eigenvalues_, [1, 1], rtol=1e-12)
    assert solver.searches.count(start) >= len(sizes) - 1
    assert not solver.refutations


def test_pca_of_an_identity_matrix():
    for size in range(20, 120):
        assert_allclose(PCA(2).fit(np.eye(size)).singular_values_, [1, 1], rtol=1e-12)


@routes
@pytest.mark.filterwarnings("ignore:.*too large for these data")
def test_a_clustered_spectrum(library, rng, solver, method):
    X = rng.standard_normal((250, 10)).astype("float32")
    model = KernelPCA(8, kernel="rbf", gamma=8, method=method).fit(library.put(X))
    expected = eigenpairs(centre(oracles.kernel(X, gamma=8)), 8)[0]
    assert_allclose(library.get(model.eigenvalues_), expected, rtol=1e-5)
    assert solver.searches == ([] if method == "auto" else ["random"])


@routes
@pytest.mark.parametrize(
    ("shape", "offset", "options", "rank"),
    [
        ((300, 2), 30, {"n_components": 5}, 2),
        ((200, 3), 10, {"n_components": 12, "kernel": "poly", "degree": 2}, 9),
        ((3000, 3), 10, {"n_components": 12, "kernel": "poly", "degree": 2}, 9),
    ],
)
def test_columns_beyond_the_rank_are_zero(
    library, rng, monkeypatch, solver, method, shape, offset, options, rank
):
    start = "sketch" if shape[0] > 1000 else "random"
    if method == "streamed":
        force_search(monkeypatch, start)
    X = library.put((rng.standard_normal(shape) + offset).astype("float32"))
    model = KernelPCA(method=method, **options)
    for scores in (model.fit_transform(X), model.transform(X + 1)):
        assert list(library.get(scores).any(axis=0)) == [k < rank for k in range(scores.shape[1])]
    assert method == "auto" or solver.searches == [start]
    assert model.set_params(remove_zero_eig=True).fit(X).transform(X).shape[1] == rank
    if shape[0] < 1000:
        assert model.set_params(n_components=None).fit_transform(X).shape[1] == rank


@pytest.mark.parametrize(
    ("options", "error"), [({}, 1e-10), ({"kernel": "rbf", "alpha": 1e-9}, 1e-4)], ids=str
)
def test_the_preimage_keeps_the_mean(library, rng, options, error):
    X = rng.standard_normal((80, 3)) + 50
    model = KernelPCA(fit_inverse_transform=True, **options)
    restored = model.inverse_transform(model.fit_transform(library.put(X)))
    assert_allclose(library.get(restored), X, atol=error, rtol=0)


@pytest.mark.parametrize("scale", [1e-6, 1e-100, 1e100])
@pytest.mark.parametrize("size", [50, 500])
def test_distances_have_no_absolute_threshold(library, rng, solver, scale, size):
    D = squareform(pdist(rng.standard_normal((size, 4))))
    model = ClassicalMDS(4, metric="precomputed").fit(library.put(D * scale))
    expected = eigenpairs(oracles.inner_products(D), 4)[0]
    assert_allclose(library.get(model.eigenvalues_), expected * scale**2, rtol=1e-8)
    assert bool(solver.searches) == (size == 500)


@pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
@pytest.mark.parametrize("scale", [1e20, 1e-22])
@pytest.mark.parametrize("shape", [(400, 3), (1500, 200), (200, 1500)], ids=str)
@pytest.mark.parametrize(
    ("model", "attribute", "power"),
    [
        (PCA(2), "explained_variance_", 2),
        (KernelPCA(2), "eigenvalues_", 2),
        (KernelPCA(2, kernel="rbf", gamma="variance"), "eigenvalues_", 0),
        (ClassicalMDS(metric="cityblock"), "eigenvalues_", 2),
    ],
    ids=str,
)
def test_float32_data_of_extreme_size(rng, scale, shape, model, attribute, power):
    X = (rng.standard_normal(shape) / np.arange(1, shape[1] + 1)).astype("float32")
    scores = model.fit_transform(X)
    values, ratios = oracles.wide(getattr(model, attribute)), model.explained_variance_ratio_
    scaled = model.fit(X * scale).transform(X * scale)
    assert scaled.dtype == "float32"
    assert_close(oracles.wide(scaled) / scale ** (power / 2), scores, 1e-4)
    assert_allclose(getattr(model, attribute), values * scale**power, rtol=1e-5)
    assert_allclose(model.explained_variance_ratio_, ratios, rtol=1e-5)


def test_rounding_level_asymmetry_is_accepted(library, dtype, rng):
    D = squareform(pdist(rng.standard_normal((30, 3)))).astype(dtype)
    expected = eigenpairs(oracles.inner_products(D), 2)[0]
    D[3, 4] = np.nextafter(D[3, 4], np.inf)
    model = ClassicalMDS(metric="precomputed")
    assert_allclose(library.get(model.fit(library.put(D)).eigenvalues_), expected, rtol=TOL[dtype])
    D[3, 4] *= 1.001
    with pytest.raises(ValueError, match=r"symmetric.*X\[3, 4\].*X\[4, 3\]"):
        model.fit(library.put(D))


def test_slightly_different_triangles_are_averaged(rng):
    D = squareform(pdist(rng.standard_normal((600, 3))))
    D += np.triu(D) * 1e-6
    expected = eigenpairs(oracles.inner_products((D + D.T) / 2), 2)[0]
    assert_allclose(ClassicalMDS(metric="precomputed").fit(D).eigenvalues_, expected, rtol=1e-10)


def test_integers_do_not_wrap(library):
    points = np.arange(0, 201, 40)[:, None]
    D = np.abs(points - points.T).astype("uint8")
    for data, metric in [
        (D, "precomputed"),
        (squareform(D), "precomputed"),
        (D[:, :1], "cityblock"),
    ]:
        model = ClassicalMDS(1, metric=metric).fit(library.put(data))
        assert_allclose(library.get(model.eigenvalues_), [28000], rtol=1e-12)


def test_indices_past_32_bits():
    """A condensed matrix of 70,000 points has more than 2^31 entries; a zero stride holds none."""
    from lowdim.blocks.views import as_distance_matrix

    size = 70_000
    rows = as_distance_matrix(np.broadcast_to(np.float32(2), size * (size - 1) // 2))
    corner = slice(size - 3, size)
    for columns in (corner, np.arange(size - 3, size)):
        np.testing.assert_array_equal(rows.block(corner, columns=columns), 2 - 2 * np.eye(3))


def test_a_fit_past_32_bit_sizes(solver):
    """The matrix has more than 2^31 entries, and the fit visits each of them."""
    X = swiss_roll(46_341, dtype="float32", random_state=0)[0]
    model = KernelPCA(2, kernel="rbf", gamma=0.01, method="streamed").fit(X)
    assert model.method_ == "streamed"
    assert solver.searches == ["sketch"]
    vectors = oracles.wide(model.eigenvectors_)
    rows = slice(-200, None)
    errors = oracles.kernel(X[rows], X, gamma=0.01) @ vectors - vectors[rows] * model.eigenvalues_
    assert (errors.std(axis=0) * np.sqrt(len(X)) < 1e-5 * model.eigenvalues_).all()


@pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
@pytest.mark.parametrize("kind", ["outliers", "few distinct rows"])
def test_float32_rounding_does_not_derail_the_solver(rng, monkeypatch, solver, kind):
    """Here the errors of sums do not average out."""
    X = rng.standard_normal((3000, 4))
    if kind == "outliers":
        X[:6] *= 200
    else:
        X = X[rng.integers(5, size=3000)]
    X = X.astype("float32")
    D = squareform(pdist(X, "sqeuclidean")).astype("float32")
    K = oracles.kernel(X, kernel="laplacian", gamma=1e-4)
    for model, data, A in [
        (ClassicalMDS(7, metric="precomputed"), D, oracles.inner_products(D)),
        (KernelPCA(7, kernel="laplacian", gamma=1e-4, center=False), X, K),
    ]:
        expected = np.maximum(oracles.eigenvalues(A, 7), 0)
        for seed, start in enumerate(["sketch", "random"] * 2):
            force_search(monkeypatch, start)
            solver.searches.clear()
            assert_close(model.set_params(random_state=seed).fit(data).eigenvalues_, expected, 2e-6)
            assert solver.searches == [start]
            assert 1 < model.n_passes_ < 40
