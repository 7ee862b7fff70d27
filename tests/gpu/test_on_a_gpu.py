"""What only a real GPU can show. The rest of the suite runs on one with `--library cupy`."""

from concurrent.futures import ThreadPoolExecutor

import libraries
import numpy as np
import oracles
import pytest
from oracles import assert_close, centre
from scipy.spatial.distance import cdist
from sklearn.base import clone

import lowdim
from lowdim.backends import choice, nufft
from lowdim.backends.cuda.plain import GpuBackend
from lowdim.backends.cuda.trials import check_against_twin
from lowdim.backends.cuda.variants import all_variants


@pytest.fixture(scope="module")
def cupy():
    libraries.cupy()
    return pytest.importorskip("cupy")


@pytest.fixture
def gpu(cupy):
    """It fails the test if any kernel gave way to its twin."""
    backend = choice.cupy_gpu()
    with backend.activate():
        yield backend
    assert not backend.failures


@pytest.mark.parametrize("kernel", sorted({each.kernel for each in all_variants("float64")}))
def test_kernels_against_their_twins(gpu, dtype, kernel):
    variants = [variant for variant in all_variants(dtype) if variant.kernel == kernel]
    for variant in variants[:: 7 if kernel == "distance_product" else 1]:
        assert gpu.works(variant), gpu.failures
        for shape in [(1031, 131), (259, 259), (2053, 3), (1, 1)]:
            check_against_twin(gpu, variant, shape)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    ("rows", "features", "count"), [(40_001, 3, 5), (9001, 33, 300), (300, 170, 999)]
)
def test_a_step_of_k_means(gpu, cupy, rng, dtype, order, rows, features, count):
    """Small integers make the distances exact, and give ties, which go to the first centre."""
    X, centres = (rng.integers(4, size=(n, features)).astype(dtype) for n in (rows, count))
    block = cupy.asarray(X, order=order)
    labels, squares = gpu.nearest(block, cupy.asarray(centres))
    exact = cdist(X, centres, "sqeuclidean")
    np.testing.assert_array_equal(labels.get(), exact.argmin(axis=1))
    np.testing.assert_array_equal(squares.get(), exact.min(axis=1))
    sums = np.zeros((count, features + 1))
    np.add.at(sums, exact.argmin(axis=1), np.c_[X, np.ones(rows)])
    found = gpu.group_sums(block, labels, gpu.zeros((1, features)), None, count)
    np.testing.assert_array_equal(found.get(), sums)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_constant_column_has_no_spread(gpu, cupy, rng, is_weighted):
    block = cupy.full((30_001, 2), 0.1) * cupy.asarray([1, 1e15])
    weights = cupy.asarray(rng.random(len(block))) if is_weighted else None
    _, origin, offset, squares = gpu.column_moments(block, weights)
    np.testing.assert_array_equal((origin + offset).get(), block[0].get())
    assert not squares.any()


VIEWS = {
    "whole": lambda array: array[:40, :40].copy(),
    "part": lambda array: array[1:41, 3:43],
    "transposed": lambda array: array[1:41, 3:43].T,
    "every other": lambda array: array[::2, ::2],
    "reversed": lambda array: array[40:0:-1, :40],
}


@pytest.mark.parametrize("view", VIEWS)
def test_products_of_views(gpu, cupy, rng, dtype, view):
    source = cupy.asarray(rng.integers(9, size=(80, 80)), dtype)
    left = VIEWS[view](source)
    for right in (make(source)[:, :width] for make in VIEWS.values() for width in (1, 7)):
        for out in (make(cupy.zeros_like(source))[:, : right.shape[1]] for make in VIEWS.values()):
            gpu.runtime.multiply(left, right, out)
            np.testing.assert_array_equal(out.get(), left.get() @ right.get())


@pytest.fixture
def pool(cupy):
    """A pool of its own, whose size is that of all that was ever held at once, or more."""
    with cupy.cuda.using_allocator((own := cupy.cuda.MemoryPool()).malloc):
        yield own


def test_products_copy_no_view(gpu, cupy, rng, pool):
    tall = cupy.asarray(rng.random((50_001, 64), "float32"))[:, :48]
    before = pool.total_bytes()
    product = gpu.inner(tall, tall[:, :8])
    assert pool.total_bytes() - before < tall.nbytes / 8
    assert_close(product.get(), tall.get().T.astype(float) @ tall.get()[:, :8], 3e-7)


@pytest.mark.parametrize("error", [1e-3, 1e-7, 1e-12])
@pytest.mark.parametrize("shape", [(701,), (9, 31), (11, 5, 13)], ids=str)
def test_fourier_sums_against_direct_ones(gpu, cupy, rng, shape, error):
    angles = rng.uniform(-1, 7, (len(shape), 300))
    series = rng.standard_normal((2, *shape, 2)) @ [1, 1j]
    modes = np.stack(np.meshgrid(*map(nufft.frequencies, shape), indexing="ij"), axis=-1)
    waves = np.exp(1j * modes.reshape(-1, len(shape)) @ angles)
    assert gpu.has_fourier_sums(error)
    ((_, values),) = gpu.evaluator(series, error)(cupy.asarray(angles))
    assert_close(values.get().view(complex), (series.reshape(2, -1) @ waves).T, error)
    density = gpu.density(cupy.asarray(angles), shape, error).get()
    assert_close(np.fft.fftn(density).ravel(), waves.sum(axis=1).conj(), error)


@pytest.fixture
def downloads(monkeypatch):
    """The shape of each array that comes to the host."""
    shapes, to_host = [], GpuBackend.to_host

    def recorded(backend, array):
        shapes.append(array.shape)
        return to_host(backend, array)

    monkeypatch.setattr(GpuBackend, "to_host", recorded)
    return shapes


def test_the_fourier_route_leaves_the_rows_on_the_card(gpu, cupy, rng, downloads):
    X = rng.standard_normal((2500, 2))
    X[7] = 90  # a stray
    model = lowdim.KernelPCA(3, kernel="rbf", method="fourier")
    scores = model.fit_transform(cupy.asarray(X))
    assert not any(size > 2000 for shape in downloads for size in shape)
    assert_close(model.eigenvalues_.get(), oracles.eigenvalues(centre(oracles.kernel(X)), 3), 1e-8)
    np.testing.assert_array_equal(scores.get(), model.fit_transform(cupy.asarray(X)).get())


def test_a_small_kernel_matrix_is_solved_densely(gpu, cupy, rng, monkeypatch):
    monkeypatch.delattr(gpu, "dense_size")
    monkeypatch.setattr("lowdim.gram.tiled_route.davidson", lambda *_: pytest.fail("iterated"))
    X = rng.standard_normal((400, 5))
    model = lowdim.KernelPCA(3, kernel="rbf").fit(cupy.asarray(X))
    assert_close(model.eigenvalues_.get(), oracles.eigenvalues(centre(oracles.kernel(X)), 3), 1e-12)


def test_constant_rows_have_no_components(gpu, cupy):
    X = cupy.ones((50, 3))
    assert lowdim.KernelPCA(kernel="rbf").fit(X).transform(X).shape == (50, 0)


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lowdim.PCA(5), (2_000_000, 50)),
        (lowdim.PCA(5), (100_000, 600)),
        (lowdim.Standardizer(), (2_000_000, 50)),
        (lowdim.KMeans(40, max_iter=3, random_state=0), (1_000_000, 20)),
        (lowdim.KernelPCA(5, kernel="rbf"), (30_000, 8)),
        (lowdim.KernelPCA(5, kernel="rbf"), (20_000, 100)),
        (lowdim.KernelPCA(5, kernel="rbf", method="fourier"), (2_000_000, 2)),
        (lowdim.KernelPCA(5, kernel="rbf", n_landmarks=300), (500_000, 8)),
        (lowdim.ClassicalMDS(metric="cityblock"), (20_000, 40)),
    ],
    ids=str,
)
def test_memory_limit_bounds_the_pool(gpu, rng, pool, model, shape):
    X = rng.standard_normal(shape, "float32") * np.geomspace(1, 0.1, shape[1], dtype="float32")
    clone(model).set_params(device="cuda", memory_limit=10**8).fit(X)
    assert 0 < pool.total_bytes() <= 10**8


@pytest.mark.parametrize("device", [None, "cpu"])
def test_host_threads_see_the_callers_stream(cupy, rng, device):
    X = rng.random((200_000, 2))
    # At this tolerance the Fourier sums run on the host.
    model = lowdim.KernelPCA(2, kernel="rbf", method="fourier", tol=1e-12, device=device)
    expected = model.fit(there := cupy.asarray(X)).transform(there).get()
    with cupy.cuda.Stream(non_blocking=True):
        late, busy = cupy.zeros(X.shape), cupy.ones((12_000, 12_000))
        late += there + 0 * (busy @ busy)[0, 0]
        assert_close(model.transform(late).get(), expected, 1e-12)


def test_a_sum_of_a_million_terms(cupy, rng):
    X, V = rng.random((1_000_000, 3), "float32"), rng.random((1_000_000, 2), "float32")
    product = lowdim.gram_product(*map(cupy.asarray, (X[:20], V, X)))
    assert_close(product.get(), oracles.kernel(X[:20], X) @ V, 1e-6)


def test_work_follows_the_current_stream(cupy, rng):
    X = rng.random((2000, 3))
    with cupy.cuda.Stream(non_blocking=True):
        late, busy = cupy.zeros(X.shape), cupy.ones((6000, 6000))
        late += cupy.asarray(X) + 0 * (busy @ busy)[0, 0]
        assert_close(lowdim.gram_matrix(late).get(), oracles.kernel(X), 1e-13)


def test_a_new_thread_can_start_with_a_kernel(gpu, cupy):
    block, origin = cupy.ones((9, 3)), cupy.ones(3)
    expected = gpu.shift(block, origin, "float64").get()
    with ThreadPoolExecutor(1) as threads:
        found = threads.submit(gpu.shift, block, origin, "float64").result()
    np.testing.assert_array_equal(found.get(), expected)


def test_work_stays_on_the_arrays_gpu(cupy, rng):
    if choice.gpu_count() < 2:
        pytest.skip("there is one GPU")
    X = rng.random((500, 3))
    with cupy.cuda.Device(1):
        there = cupy.asarray(X)
    for model in (lowdim.PCA(2), lowdim.KernelPCA(2, kernel="rbf"), lowdim.Standardizer()):
        scores = model.fit(there).transform(there)
        assert scores.device.id == 1
        assert_close(scores.get(), model.set_params(device="cuda:1").fit_transform(X), 1e-7)


def test_data_larger_than_the_pool_allows(cupy, rng):
    X = rng.standard_normal((4_000_000, 25), "float32") * np.arange(1, 26, dtype="float32")
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(pool.used_bytes() + X.nbytes // 4)
    try:
        model = lowdim.PCA(3, device="cuda", memory_limit="2GB").fit(X)
    finally:
        pool.set_limit(0)
    assert_close(model.explained_variance_, oracles.eigenvalues(np.cov(X.T), 3), 1e-5)


def test_pytorch_keeps_float32_whatever_its_settings(rng):
    library, torch = libraries.torch("cuda"), pytest.importorskip("torch")
    X = rng.standard_normal((900, 64), "float32")
    torch.set_float32_matmul_precision("high")
    try:
        with torch.autocast("cuda"):
            K = lowdim.gram_matrix(library.put(X))
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_close(library.get(K), oracles.kernel(X), 3e-6)
