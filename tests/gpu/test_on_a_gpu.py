"""What only a real GPU can show. The rest of the suite runs on one with `--library cupy`."""

import libraries
import numpy as np
import oracles
import pytest
from oracles import assert_close

import lowdim
from lowdim.backends import choice
from lowdim.backends.cuda.trials import check_against_twin
from lowdim.backends.cuda.variants import all_variants


@pytest.fixture(scope="module")
def cupy():
    libraries.cupy()
    return pytest.importorskip("cupy")


@pytest.mark.parametrize(
    "kernel", ["map_tile", "distance_tile", "tile_product", "distance_product"]
)
def test_kernels_against_their_twins(cupy, dtype, kernel):
    gpu = choice.cupy_gpu()
    variants = [variant for variant in all_variants(dtype) if variant.kernel == kernel]
    with gpu.activate():
        for variant in variants[:: 7 if kernel == "distance_product" else 1]:
            assert gpu.kernel(variant), gpu.failures
            check_against_twin(gpu, gpu.twin, variant, (1031, 2053))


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
