"""float32 on a GPU, beside plain CuPy and PyTorch on the same card. Memory is CuPy's pool."""

import libraries
import measures
import numpy as np
import pytest
import sklearn
from measures import exact_kernel, kernel_residual
from sklearn import decomposition
from timing import pooled

import lowdim
from lowdim.backends import choice

ROWS = slice(0, 64)


@pytest.fixture(autouse=True)
def cupy():
    if not choice.has_gpu("cuda"):
        pytest.skip("no GPU")
    cupy = pytest.importorskip("cupy")
    cupy.get_default_memory_pool().free_all_blocks()
    return cupy


@pytest.fixture
def torch():
    """None if there is no PyTorch for this GPU, whose peers are then left out."""
    try:
        libraries.torch("cuda")
    except pytest.skip.Exception:
        yield None
        return
    yield (torch := pytest.importorskip("torch"))
    torch.cuda.empty_cache()


@pytest.fixture
def on_gpu(compare, cupy):
    """`compare`, for calls that only queue their work."""

    def waited_for(call):
        def run():
            result = call()
            cupy.cuda.Device().synchronize()
            return cupy.from_dlpack(result)

        return run

    def run(work, ours, peers, error, **parts):
        peers = {
            name: waited_for(peer) if peer else "not installed" for name, peer in peers.items()
        }
        return compare(work, waited_for(ours), peers, error, probe=pooled, **parts)

    return run


def roll(rows, features=3):
    return measures.roll(rows, features, "float32")


def plain_rbf(xp, X, Y, gamma):
    """In place after one matrix product, the fastest way with the libraries' own calls."""
    K = (2 * gamma * X) @ Y.T
    K -= gamma * (X * X).sum(1)[:, None]
    K -= gamma * (Y * Y).sum(1)
    return xp.exp(K, out=K)


def plain_centred(xp, X, gamma):
    X = X - X.mean(0)
    K = plain_rbf(xp, X, X, gamma)
    terms = K.mean(1)
    terms -= terms.mean() / 2
    K -= terms
    K -= terms[:, None]
    return K


def test_gpu_centred_gram(on_gpu, size, cupy, torch):
    host = roll(size(50_000))
    X = cupy.asarray(host)
    block = exact_kernel(host[ROWS], host)
    exact = block[:, ROWS] - block.mean(axis=1) - block.mean(axis=1)[:, None]

    def error(K):  # up to the overall mean, which is one constant
        return np.ptp(K[ROWS, ROWS].get() - exact)

    peers = {
        "CuPy": lambda: plain_centred(cupy, X, 1 / 3),
        "PyTorch": torch and (lambda: plain_centred(torch, torch.from_dlpack(X), 1 / 3)),
        "one write": lambda: cupy.full((len(X), len(X)), 1, "float32"),
    }
    on_gpu(
        f"Centred RBF matrix, roll {len(X):,} x 3",
        lambda: lowdim.gram_matrix(X, center=True),
        peers,
        error,
    )


def test_gpu_gram_product(on_gpu, size, cupy, torch):
    host, vectors = roll(size(10**6)), measures.normal(size(10**6), 8, "float32", 1)
    X, V = cupy.asarray(host), cupy.asarray(vectors)
    exact = exact_kernel(host[ROWS], host) @ vectors

    def tiled():
        rows, right = torch.from_dlpack(X - X.mean(0)), torch.from_dlpack(V)
        return torch.cat([plain_rbf(torch, part, rows, 1 / 3) @ right for part in rows.split(1024)])

    def error(product):
        return np.abs(product[ROWS].get() - exact).max() / np.abs(exact).max()

    on_gpu(
        f"`gram_product`, roll {len(X):,} x 3, 8 vectors",
        lambda: lowdim.gram_product(X, V),
        {"tiled PyTorch": torch and tiled},
        error,
    )


def test_gpu_kernel_pca_of_a_million_rows(on_gpu, size, cupy):
    host = roll(size(10**6), 32)
    X, error = cupy.asarray(host), kernel_residual(host, None, 200)
    model = lowdim.KernelPCA(10, kernel="rbf")
    on_gpu(
        f"Kernel PCA, roll {len(X):,} x 32, k = 10",
        lambda: model.fit_transform(X),
        {},
        lambda scores: error(scores.get()),
    )


def test_gpu_kernel_pca_of_784_features(on_gpu, size, cupy, torch):
    """Made-up rows with about the spectrum of small images, so that no file is needed."""
    scales = np.arange(1, 785, dtype="float32") ** -0.6
    host = np.random.default_rng(0).standard_normal((size(70_000), 784), "float32") * scales
    X, gamma = cupy.asarray(host), float(1 / host.var(axis=0).sum())

    def stored():
        values, vectors = torch.lobpcg(
            plain_centred(torch, torch.from_dlpack(X), gamma), 10, tol=1e-5
        )
        return vectors * values.sqrt()

    model, error = lowdim.KernelPCA(10, kernel="rbf", gamma=gamma), kernel_residual(host, gamma)
    peers = {"PyTorch lobpcg": torch and stored}
    on_gpu(
        f"Kernel PCA, {len(X):,} x 784, k = 10",
        lambda: model.fit_transform(X),
        peers,
        lambda scores: error(scores.get()),
    )


def test_gpu_pca(on_gpu, size, cupy):
    X = cupy.random.default_rng(0).standard_normal((size(10**7), 100), "float32")
    X *= cupy.asarray(np.geomspace(1, 0.1, 100), "float32")
    exact = np.linalg.eigvalsh(cupy.cov(X.T).get())[::-1][:10]

    def peer():
        with sklearn.config_context(array_api_dispatch=True):
            return decomposition.PCA(10, svd_solver="covariance_eigh").fit_transform(X)

    def error(scores):
        return np.abs(scores.astype("float64").var(axis=0, ddof=1).get() / exact - 1).max()

    on_gpu(
        f"PCA, {len(X):,} x 100, k = 10",
        lambda: lowdim.PCA(10).fit_transform(X),
        {"scikit-learn": peer},
        error,
    )
