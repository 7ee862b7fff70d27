"""float32 on a GPU, beside peers on the same card, the headlines first. Memory is the card's."""

import importlib
from functools import partial

import gpu_peers as peers
import libraries
import measures
import numpy as np
import pytest
from measures import exact_kernel, kernel_residual
from timing import needs, pooled

import lowdim
from lowdim.backends import choice
from lowdim.backends.cuda.backend import CudaBackend

ROWS = slice(0, 64)
# Rows of the kernel matrix from which a residual is estimated. They are made on the host.
SAMPLED = 100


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
def by_hand(cupy, torch):
    """by_hand(function, *arrays) gives the peers that call function(xp, *arrays)."""

    def both(function, *arrays):
        return {
            "CuPy": lambda: function(cupy, *arrays),
            "PyTorch": torch and (lambda: function(torch, *map(torch.from_dlpack, arrays))),
        }

    return both


@pytest.fixture
def on_gpu(compare, cupy, monkeypatch):
    """`compare`, for calls that only queue their work. It fails if a kernel's twin stood in."""
    gpu, launched = choice.cupy_gpu(), set()
    assert isinstance(gpu, CudaBackend), "LOWDIM_KERNELS turns the CUDA kernels off"

    def launch(variant, *arguments, launch=gpu.launch):
        launched.add(variant.kernel)
        launch(variant, *arguments)

    def waited_for(call):
        def run():
            result = call()
            cupy.cuda.Device().synchronize()
            assert not gpu.failures
            return result if isinstance(result, np.ndarray) else cupy.from_dlpack(result)

        return run

    def run(work, ours, others, error, **parts):
        others = {
            name: waited_for(peer) if callable(peer) else "not installed"
            for name, peer in others.items()
        }
        record = compare(work, waited_for(ours), others, error, probe=pooled, **parts)
        record["kernels"] = sorted(launched)

    monkeypatch.setattr(gpu, "launch", launch)
    return run


def roll(rows, features=3):
    return measures.roll(rows, features, "float32")


def normal(cupy, rows, features):
    """Columns whose scales fall from 1 to 0.1."""
    X = cupy.random.default_rng(0).standard_normal((rows, features), "float32")
    X *= cupy.asarray(np.geomspace(1, 0.1, features), "float32")
    return X


def cuml(call):
    return needs("cuml", lambda: call(importlib.import_module("cuml")))


def on_host(error):
    return lambda result: error(result if isinstance(result, np.ndarray) else result.get())


@pytest.mark.parametrize("features", [32, 3])
def test_centred_gram(on_gpu, by_hand, size, cupy, features):
    host = roll(size(40_000), features)
    X = cupy.asarray(host)
    block = exact_kernel(host[ROWS], host)
    exact = block[:, ROWS] - block.mean(axis=1) - block.mean(axis=1)[:, None]
    on_gpu(
        f"Centred RBF matrix, roll {len(X):,} x {features}",
        lambda: lowdim.gram_matrix(X, center=True),
        by_hand(partial(peers.centred_rbf, gamma=1 / features), X),
        lambda K: np.ptp(K[ROWS, ROWS].get() - exact),  # up to the overall mean, a constant
    )


def test_gram_product(on_gpu, size, cupy, torch):
    host, vectors = roll(size(10**6)), measures.normal(size(10**6), 8, "float32", 1)
    X, V = cupy.asarray(host), cupy.asarray(vectors)
    exact = exact_kernel(host[ROWS], host) @ vectors
    tensors = torch and [torch.from_dlpack(array) for array in (X, V)]
    on_gpu(
        f"`gram_product`, roll {len(X):,} x 3, 8 vectors",
        lambda: lowdim.gram_product(X, V),
        {
            "tiled PyTorch": torch and (lambda: peers.rbf_product(torch, *tensors)),
            "PyKeOps": torch and needs("pykeops", lambda: peers.keops_product(*tensors)),
        },
        lambda product: measures.gap(product[ROWS].get(), exact),
    )


def test_kernel_pca_of_784_features(on_gpu, by_hand, size, cupy):
    """Made-up rows with about the spectrum of small images, so that no file is needed."""
    scales = np.arange(1, 785, dtype="float32") ** -0.6
    host = np.random.default_rng(0).standard_normal((size(70_000), 784), "float32") * scales
    X, gamma = cupy.asarray(host), float(1 / host.var(axis=0).sum())
    on_gpu(
        f"Kernel PCA, {len(X):,} x 784, k = 10",
        lambda: lowdim.KernelPCA(10, kernel="rbf", gamma=gamma).fit_transform(X),
        by_hand(lambda xp, X: peers.iterated_scores(xp, peers.centred_rbf(xp, X, gamma), 10), X),
        on_host(kernel_residual(host, gamma, SAMPLED)),
    )


def variance_error(cupy, X, count):
    exact = np.linalg.eigvalsh(cupy.cov(X.T).get())[::-1][:count]

    def error(scores):
        wide = cupy.asarray(scores).astype("float64")
        return np.abs(wide.var(axis=0, ddof=1).get() / exact - 1).max()

    return error


@pytest.mark.parametrize(("rows", "features", "count"), [(10**7, 100, 10), (70_000, 784, 50)])
def test_pca(on_gpu, by_hand, size, cupy, rows, features, count):
    X = normal(cupy, size(rows, 2 * features), features)
    on_gpu(
        f"PCA, {len(X):,} x {features}, k = {count}",
        lambda: lowdim.PCA(count).fit_transform(X),
        by_hand(partial(peers.pca, count=count), X)
        | {"cuML": cuml(lambda ml: ml.PCA(n_components=count).fit_transform(X))},
        variance_error(cupy, X, count),
    )


def test_k_means(on_gpu, by_hand, size, cupy):
    X = normal(cupy, size(10**7), 32)
    centres, steps = X[:256].copy(), 20
    options = {"n_clusters": 256, "init": centres, "n_init": 1, "max_iter": steps, "tol": 0}

    def unexplained(labels):
        sums, sizes = peers.group_sums(cupy, X.astype("float64"), labels, len(centres))
        return 1 - float((sums**2 / cupy.maximum(sizes, 1)).sum() / (X * X).sum(dtype="float64"))

    on_gpu(
        f"k-means, {len(X):,} x 32, 256 centres, {steps} steps; error: variance left",
        lambda: lowdim.KMeans(**options).fit(X).labels_,
        by_hand(partial(peers.lloyd, steps=steps), X, centres)
        | {"cuML": cuml(lambda ml: ml.KMeans(**options).fit(X).labels_)},
        unexplained,
    )


def test_fourier_route(on_gpu, size, cupy):
    host = roll(size(10**7))
    X, model = cupy.asarray(host), partial(lowdim.KernelPCA, 10, kernel="rbf")
    on_gpu(
        f"Kernel PCA, roll {len(X):,} x 3, k = 10",
        lambda: model().fit_transform(X),
        {"lowdim on the CPU": lambda: model().fit_transform(host)},
        on_host(kernel_residual(host, None, SAMPLED // 10)),
    )


def test_kernel_pca_of_few_rows(on_gpu, by_hand, size, cupy):
    host = roll(size(400))
    X = cupy.asarray(host)
    on_gpu(
        f"Kernel PCA, roll {len(X):,} x 3, k = 10",
        lambda: lowdim.KernelPCA(10, kernel="rbf").fit_transform(X),
        by_hand(lambda xp, X: peers.dense_scores(xp, peers.centred_rbf(xp, X, 1 / 3), 10), X),
        on_host(kernel_residual(host)),
    )


def test_landmarks(on_gpu, by_hand, size, cupy):
    host, landmarks = roll(size(10**6), 32), size(2000, 100)
    X = cupy.asarray(host)
    model = lowdim.KernelPCA(10, kernel="rbf", n_landmarks=landmarks, random_state=0)
    on_gpu(
        f"Kernel PCA, roll {len(X):,} x 32, k = 10, {landmarks:,} landmarks",
        lambda: model.fit_transform(X),
        by_hand(partial(peers.nystrom, landmarks=landmarks, count=10), X),
        on_host(kernel_residual(host, None, SAMPLED // 4)),
    )


def test_pca_from_the_host(on_gpu, size, cupy):
    X = normal(cupy, size(5 * 10**6), 100)
    host, error = X.get(), variance_error(cupy, X, 10)
    del X
    on_gpu(
        f'PCA with `device="cuda"`, {len(host):,} x 100 on the host, k = 10',
        lambda: lowdim.PCA(10, device="cuda").fit_transform(host),
        {
            "CuPy": lambda: peers.pca(cupy, cupy.asarray(host), 10).get(),
            "lowdim on the CPU": lambda: lowdim.PCA(10).fit_transform(host),
        },
        error,
    )


def test_mds(on_gpu, size, cupy, torch):
    host = roll(size(30_000), 10)
    X = cupy.asarray(host)

    def stored():
        K = torch.cdist(rows := torch.from_dlpack(X), rows, p=1).square_().mul_(-0.5)
        return peers.iterated_scores(torch, peers.centred(K), 2)

    on_gpu(
        f"MDS, city-block, roll {len(X):,} x 10, k = 2",
        lambda: lowdim.ClassicalMDS(metric="cityblock").fit_transform(X),
        {"PyTorch": torch and stored},
        on_host(measures.distance_residual(host, "cityblock", SAMPLED)),
    )


def test_standardizer(on_gpu, by_hand, size, cupy):
    X = normal(cupy, size(10**7), 32) + 5
    on_gpu(
        f"Standardizer, {len(X):,} x 32",
        lambda: lowdim.Standardizer().fit_transform(X),
        by_hand(peers.standardised, X)
        | {"cuML": cuml(lambda ml: ml.preprocessing.StandardScaler().fit_transform(X))},
        lambda scaled: abs(scaled[:, 0].astype("float64").var() - 1),
    )


def test_lda(on_gpu, by_hand, size, cupy):
    X = normal(cupy, size(10**7), 32)
    labels = cupy.arange(len(X)) % 10
    X += X[:10][labels]

    def error(scores):
        """The scores' variance within the classes should be 1."""
        first = scores[:, 0].astype("float64").reshape(-1, 10)
        return abs(((first - first.mean(axis=0)) ** 2).sum() / (len(X) - 10) - 1)

    on_gpu(
        f"LDA, {len(X):,} x 32, 10 classes",
        lambda: lowdim.LinearDiscriminantAnalysis().fit_transform(X, labels),
        by_hand(partial(peers.lda, count=10), X, labels),
        error,
    )


def test_map(on_gpu, by_hand, size, cupy):
    X, side, epochs = normal(cupy, size(10**6, 500), 32), 20, 20
    positions = cupy.asarray(list(np.ndindex(side, side)), "float32")
    radii = np.geomspace(side / 4, 1, epochs).tolist()
    model = lowdim.SelfOrganizingMap((side, side), n_epochs=epochs)

    def error(nodes):
        nodes, some = nodes.reshape(side**2, -1), X[:10_000]
        return cupy.linalg.norm(some - nodes[peers.nearest(cupy, some, nodes)], axis=1).mean()

    on_gpu(
        f"Map of {side} x {side}, {len(X):,} x 32, {epochs} epochs; error: mean distance",
        lambda: model.fit(X).weights_,
        by_hand(partial(peers.batch_map, radii=radii), X, positions),
        error,
    )


def test_isomap(on_gpu, size, cupy):
    host = roll(size(8000))
    X, model = cupy.asarray(host), partial(lowdim.Isomap, n_neighbors=10)
    exact = model().fit_transform(host.astype("float64"))
    on_gpu(
        f"Isomap, roll {len(X):,} x 3; error: against lowdim in float64",
        lambda: model().fit_transform(X),
        {"lowdim on the CPU": lambda: model().fit_transform(host)},
        on_host(lambda scores: measures.gap(scores, exact)),
    )


def test_kernel_pca_of_a_million_rows(on_gpu, size, cupy):
    host = roll(size(10**6), 32)
    X = cupy.asarray(host)
    on_gpu(
        f"Kernel PCA, roll {len(X):,} x 32, k = 10",
        lambda: lowdim.KernelPCA(10, kernel="rbf").fit_transform(X),
        {},
        on_host(kernel_residual(host, None, SAMPLED)),
    )
