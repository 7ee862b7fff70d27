"""Columns whose scales differ by up to 15 digits, as a timestamp's and a flag's do."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import TOL, assert_close, graded_axes, peak_bytes

import lowdim
from lowdim import PCA, ClassicalMDS, KernelPCA
from lowdim.solvers.pca import by_levels, by_operator, by_scatter

TALL, WIDE, SQUARE = (200, 12), (30, 90), (40, 40)
# Under this limit, the scatter matrices of these tables do not fit.
LIMIT, LARGE = "3MB", [(400, 200), (200, 400)]
KINDS = ["one", "stairs", "timestamps", "all"]


def graded(rng, shape, kind, dtype="float64", density=1.0):
    X = rng.standard_normal(shape) * (rng.random(shape) < density)
    full = rng.standard_normal((shape[0], 5))
    if kind == "one":
        X[:, 0] = 1e15 * full[:, 0]
    elif kind == "stairs":
        X[:, :5] = full * [1e15, 1e12, 1e9, 1e6, 1e3]
    elif kind == "timestamps":  # nanoseconds, seconds, and a trend that follows them
        X[:, :2] = [1.7e18, 1.7e9] + full[:, :2] * [1e15, 1e5]
        X[:, 2] = 5 * full[:, 0] + full[:, 2]
    else:
        X *= np.logspace(15, 0, shape[1])
    return X[:, rng.permutation(shape[1])].astype(dtype)


@pytest.fixture
def route(monkeypatch):
    """The names of the steps that fits have taken."""
    taken = set()

    def watch(name, module, function):
        original = getattr(module, function)

        def watched(*arguments):
            taken.add(name)
            return original(*arguments)

        monkeypatch.setattr(module, function, watched)

    watch("tall", by_scatter, "_tall")
    watch("wide", by_scatter, "_wide")
    watch("rotated", by_scatter, "_rotated_root")
    watch("operator", by_operator, "solve")
    watch("levels", by_levels, "solve")
    return taken


def assert_exact(model, X, get=np.asarray, weights=None):
    values = graded_axes(X, weights)[0]
    samples = X.shape[0] if weights is None else weights.sum()
    count, tol = model.n_components_, TOL[X.dtype.name]
    expected = np.append(values, 0.0)[:count]
    assert_allclose(get(model.explained_variance_), expected / (samples - 1), tol)
    assert_allclose(get(model.explained_variance_ratio_), expected / values.sum(), tol)
    left_out = max(min(samples, X.shape[1]) - count, 1)
    assert_allclose(model.noise_variance_, values[count:].sum() / (samples - 1) / left_out, tol)


def assert_same_columns(actual, expected, tol):
    """Each to `tol` of its own length, whatever its sign."""
    lengths = np.linalg.norm(expected, axis=0)
    signs = np.sign(np.sum(actual * expected, axis=0))
    assert_close(actual * signs / lengths, expected / lengths, tol)


def test_the_oracle_keeps_small_values():
    """Orthogonal columns with no mean have their squared lengths as eigenvalues."""
    scales = np.array([1.0, 2.0**50, 2.0**20])
    X = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) * scales
    for table in (X, np.column_stack([X, np.zeros((4, 6))])):
        assert_allclose(graded_axes(table)[0], 4 * np.sort(scales)[::-1] ** 2, 1e-14)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [TALL, WIDE, SQUARE], ids=str)
def test_dense(dtype, rng, route, shape, kind):
    X = graded(rng, shape, kind, dtype)
    for count in (1, 7, None):
        assert_exact(PCA(count).fit(X), X)
    assert route >= {"wide" if shape == WIDE else "tall", "levels"}


@pytest.mark.parametrize("shape", [TALL, WIDE, LARGE[0]], ids=str)
def test_other_array_libraries(library, rng, route, shape):
    X = graded(rng, shape, "timestamps")
    assert_exact(PCA(5, memory_limit=LIMIT).fit(library.put(X)), X, library.get)
    assert "levels" in route


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("shape", LARGE, ids=str)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_by_products_alone(dtype, rng, route, form, shape, kind):
    X = graded(rng, shape, kind, dtype, density=0.01)
    model = PCA(7, memory_limit=LIMIT)
    scores = model.fit_transform(form(X))
    assert route == {"operator", "levels"}
    assert_exact(model, X)
    values, _, unit_scores = graded_axes(X)
    assert_same_columns(scores, (unit_scores * np.sqrt(values))[:, :7], 1e3 * TOL[dtype])


@pytest.mark.parametrize("shape", [(2000, 100), (100, 2000), (2000, 300), (300, 2000)], ids=str)
@pytest.mark.host_only
def test_levels_keep_the_memory_limit(rng, route, shape):
    X = graded(rng, shape, "stairs")
    assert peak_bytes(lambda: PCA(7, memory_limit=3_000_000).fit(X)) < 3_000_000
    assert "levels" in route


@pytest.mark.parametrize("shape", [TALL, WIDE, *LARGE], ids=str)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def test_weights(rng, route, form, shape):
    X = graded(rng, shape, "timestamps", density=0.02 if shape in LARGE else 1.0)
    weights = rng.integers(4, size=shape[0])
    model = PCA(6, memory_limit=LIMIT).fit(form(X), sample_weight=weights)
    assert_exact(model, X, weights=weights)
    assert "levels" in route


@pytest.mark.parametrize("shape", [TALL, WIDE], ids=str)
@pytest.mark.parametrize("count", [2, None])
def test_batches(dtype, rng, route, shape, count):
    X, model = graded(rng, shape, "timestamps", dtype), PCA(count)
    for batch in np.array_split(X, 3):
        model.partial_fit(batch)
    assert_exact(model, X)
    assert "levels" in route


@pytest.mark.parametrize(
    ("shape", "step"), [(TALL, "tall"), (WIDE, "tall"), (LARGE[0], "operator")], ids=str
)
@pytest.mark.host_only
def test_dask(client, rng, route, shape, step):
    X = graded(rng, shape, "timestamps")
    X[:, np.argsort(X.std(axis=0))[:2]] *= 10  # a gap saves passes
    model = PCA(4, memory_limit=LIMIT).fit(da.from_array(X, chunks=(shape[0] // 2, -1)))
    assert_exact(model, X)
    assert route >= {step, "levels"}


@pytest.mark.parametrize("shape", [TALL, *LARGE], ids=str)
def test_a_copy_of_a_large_column_adds_no_axis(dtype, rng, route, shape):
    """Nor does its rounding, which is far larger than the other columns."""
    X = rng.standard_normal(shape).astype(dtype)
    X[:, 0] *= 1e15
    merged = X.copy()
    X[:, 1], merged[:, 0], merged[:, 1] = 3 * X[:, 0], 10**0.5 * X[:, 0], 0
    expected = graded_axes(merged)[0][:4] / (shape[0] - 1)
    assert_allclose(PCA(4, memory_limit=LIMIT).fit(X).explained_variance_, expected, TOL[dtype])
    assert "levels" in route


def test_rounding_does_not_take_the_place_of_a_small_axis(rng):
    X = rng.standard_normal((200, 4))
    X[:, 0] = 1.7e9 + 1e5 * X[:, 0]
    X[:, 1] = 3 * X[:, 0]
    variances = PCA(2).fit(X.astype("float32")).explained_variance_
    assert 0.5 < variances[1] < 2


def test_a_column_with_few_digits_counts_beside_a_larger_one(rng):
    X = (rng.standard_normal((200, 3)) * [1e7, 300, 1] + [0, 1.7e9, 0]).astype("float32")
    assert_exact(PCA().fit(X), X)


@pytest.mark.parametrize("shape", [TALL, WIDE, *LARGE], ids=str)
def test_axes_beyond_the_rank_are_null(dtype, rng, shape):
    factors = rng.integers(-9, 10, (shape[0], 4)) @ rng.integers(-9, 10, (4, shape[1]))
    scales = np.ones(shape[1])
    scales[:2] = 2.0**50, 2.0**25
    model = PCA(7, whiten=True, memory_limit=LIMIT)
    scores = model.fit_transform((factors * scales).astype(dtype))
    assert_close(np.cov(scores.T), np.diag([1.0] * 4 + [0.0] * 3), 10 * TOL[dtype])
    assert not model.explained_variance_[4:].any()
    assert model.noise_variance_ == 0


@pytest.mark.parametrize("shape", [(60, 25), (25, 60)], ids=str)
def test_dummies_on_many_scales_keep_their_rank(rng, shape):
    for _ in range(20):
        categories = rng.integers(shape[1], size=shape[0])
        X = np.eye(shape[1])[categories] * 2.0 ** rng.integers(50, size=shape[1])
        assert np.count_nonzero(PCA().fit(X).explained_variance_) == len(set(categories)) - 1


def test_no_noise_is_left_beyond_the_rank_of_few_rows(rng):
    for _ in range(10):
        assert PCA(2).fit(1e9 * rng.standard_normal((3, 40))).noise_variance_ == 0


def test_the_noise_beside_large_columns_is_no_difference_of_sums(dtype, rng):
    for _ in range(10):
        X = (rng.standard_normal((100, 60)) * ([1] * 57 + [1e15, 1e14, 1e13])).astype(dtype)
        assert_exact(PCA(1 - 1e-9).fit(X), X)


@pytest.mark.host_only
def test_full_sparse_columns_are_centred_within_the_memory_limit(rng, route):
    full = 1e6 + rng.standard_normal((4000, 40)) * 0.7 ** np.arange(40)
    X = scipy.sparse.hstack([full, scipy.sparse.csr_array((4000, 1500))], format="csr")
    model = PCA(2, memory_limit=3_000_000)
    assert peak_bytes(lambda: model.fit_transform(X)) < 3_000_000
    assert_allclose(model.explained_variance_, graded_axes(full)[0][:2] / 3999, TOL["float64"])
    assert route == {"operator"}


@pytest.mark.parametrize("kind", ["stairs", "timestamps"])
def test_what_the_model_computes(dtype, rng, kind):
    X, tol = graded(rng, TALL, kind, dtype), 30 * TOL[dtype]
    (count, width), kept = X.shape, 6
    values, axes, unit_scores = graded_axes(X)
    variances, squares = values / (count - 1), unit_scores**2 * values
    model = PCA(kept, whiten=True).fit(X)
    assert_close(model.transform(X), unit_scores[:, :kept] * (count - 1) ** 0.5, tol)
    assert_allclose(model.hotelling_t2(X), (squares / variances)[:, :kept].sum(axis=1), tol)
    assert_allclose(model.reconstruction_error(X), squares[:, kept:].sum(axis=1), tol)
    variances[kept:] = variances[kept:].mean()
    terms = squares / variances + np.log(2 * np.pi * variances)
    assert_allclose(model.score_samples(X), -terms.sum(axis=1) / 2, tol)
    for actual, power in [(model.get_covariance(), 1), (model.get_precision(), -1)]:
        expected = axes * variances**power @ axes.T
        units = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
        assert_close(actual / units, expected / units, tol)
    whole = PCA(width).fit(X)
    sizes = np.abs(X).max(axis=0)
    assert_close(whole.inverse_transform(whole.transform(X)) / sizes, X / sizes, tol)


def test_the_most_likely_count(rng):
    X = rng.standard_normal((500, 10)) * [1e15, 1e8, 30, 10, 1, 1, 1, 1, 1, 1]
    assert PCA("mle").fit(X).n_components_ == 4


@pytest.mark.parametrize("shape", [TALL, WIDE, *LARGE], ids=str)
def test_tidy_columns_need_no_levels(dtype, rng, route, shape):
    X = rng.standard_normal(shape) * np.linspace(1, 5, shape[1]) + 100
    PCA(5, memory_limit=LIMIT).fit(X.astype(dtype))
    assert len(route) == 1


LINEAR = {
    "kernel": lambda **options: KernelPCA(6, **options),
    "stored": lambda **options: KernelPCA(6, method="stored", **options),
    "streamed": lambda **options: KernelPCA(6, method="streamed", **options),
    "uncentred": lambda **options: KernelPCA(6, center=False, **options),
    "mds": lambda **options: ClassicalMDS(6, **options),
}


@pytest.mark.parametrize("name", LINEAR)
@pytest.mark.parametrize("shape", [TALL, WIDE, LARGE[1]], ids=str)
def test_the_linear_kernel(dtype, rng, route, shape, name):
    is_sparse = shape in LARGE
    X = graded(rng, shape, "timestamps", dtype, density=0.01 if is_sparse else 1.0)
    table = scipy.sparse.csr_array(X) if is_sparse else X
    values, _, unit_scores = graded_axes(X, center=name != "uncentred")
    model = LINEAR[name](memory_limit=LIMIT)
    for scores in (model.fit_transform(table), model.transform(table)):
        assert_same_columns(scores, (unit_scores * np.sqrt(values))[:, :6], 1e3 * TOL[dtype])
    assert_allclose(model.eigenvalues_, values[:6], TOL[dtype])
    assert model.method_ == "pca"
    assert "levels" in route


@pytest.mark.parametrize("name", ["stored", "streamed", "uncentred"])
def test_tidy_columns_stay_on_the_kernel_matrix(dtype, rng, route, name):
    """Also with more components than the rank."""
    model = LINEAR[name]().fit(rng.standard_normal((300, 4)).astype(dtype))
    assert model.method_ == name.replace("uncentred", "stored")
    assert not route


def test_the_linear_kernel_keeps_every_axis_and_maps_back(library, rng, tmp_path):
    X = graded(rng, TALL, "stairs")
    model = KernelPCA(fit_inverse_transform=True)
    scores = model.fit_transform(library.put(X))
    assert_allclose(library.get(model.eigenvalues_), graded_axes(X)[0], TOL["float64"])
    sizes = np.abs(X).max(axis=0)
    assert_close(library.get(model.inverse_transform(scores)) / sizes, X / sizes, 1e-9)
    lowdim.save(model, tmp_path / "model")
    restored = lowdim.load(tmp_path / "model").inverse_transform(library.get(scores))
    assert_close(restored / sizes, X / sizes, 1e-9)


@pytest.mark.parametrize("name", ["kernel", "uncentred"])
@pytest.mark.host_only
def test_the_linear_kernel_on_dask(client, rng, name):
    X = graded(rng, TALL, "timestamps")
    model = LINEAR[name]().fit(da.from_array(X, chunks=(100, -1)))
    values = graded_axes(X, center=name != "uncentred")[0]
    assert_allclose(model.eigenvalues_, values[:6], TOL["float64"])
    assert model.method_ == "pca"
