"""Each back end and peer on more and more rows, until a run would take too long or too much memory.

LOWDIM_KERNELS holds for a whole process, so this file runs once with each of its values.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import libraries
import measures
import numpy as np
import psutil
import pytest
import timing
from measures import arpack, distance_residual, gap, kernel_residual, pca_residual
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster, decomposition, manifold
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_approximation import Nystroem

import lowdim
from lowdim.backends import choice

SIZES = [step * 10**power for power in range(3, 8) for step in (1, 3)][:-1]
LONGEST_SECONDS = {False: 5, True: 0.25}  # by whether the run is quick
BACK_ENDS = (
    {"NumPy with Numba": "numpy", "CuPy with Numba": "cupy"}
    if choice.USES_NUMBA
    else {"plain NumPy": "numpy", "plain CuPy": "cupy", "PyTorch": "torch"}
)
PACKAGES = {"PyKeOps": "pykeops", "scikit-bio": "skbio", "MiniSom": "minisom", "dask-ml": "dask_ml"}


@dataclass(frozen=True)
class Work:
    #: The features of a roll, or None for Fashion-MNIST; and the dtype.
    data: tuple[int | None, str]
    ours: Callable
    #: Given the rows, a function of a result.
    error: Callable
    #: The powers of the rows with which lowdim's time and memory may grow.
    orders: tuple[int, int]
    #: By name: the function, the power of its time, and its bytes for each pair of rows.
    peers: dict = field(default_factory=dict)


def kernel_pca(data, count, gamma, orders):
    peer = lambda X: arpack(X, count, kernel="rbf", gamma=gamma).fit_transform(X)  # noqa: E731
    return Work(
        data,
        lambda X: lowdim.KernelPCA(count, kernel="rbf", gamma=gamma).fit_transform(X),
        lambda X: kernel_residual(X, gamma, 30),
        orders,
        {"scikit-learn": (peer, 2, 16)},
    )


def pca(data, count):
    def dask_ml(X):
        import dask.array
        from dask_ml.decomposition import PCA

        rows = dask.array.from_array(X, (max(-(-len(X) // 4), X.shape[1]), -1), name=False)
        return PCA(count, svd_solver="full").fit_transform(rows).compute()

    theirs = decomposition.PCA(count, svd_solver="covariance_eigh").fit_transform
    peers = {"scikit-learn": (theirs, 1, 0), "dask-ml": (dask_ml, 1, 0)}
    return Work(data, lambda X: lowdim.PCA(count).fit_transform(X), pca_residual, (1, 1), peers)


def nystroem(X):
    features = Nystroem(n_components=200, random_state=0).fit_transform(X)
    return decomposition.PCA(5).fit_transform(features)


def classes(X):
    return np.arange(len(X)) % 3


def mean_distance(X):
    """From the nearest prototype, on some rows. Less is better."""
    return lambda found: cdist(X[:2000], found.reshape(-1, X.shape[1])).min(axis=1).mean()


def city_block(X):
    return squareform(pdist(X, "cityblock"))


def unrolled(X):
    """One less the correlation with the arc length, which goes as the radius squared."""
    return lambda scores: 1 - abs(np.corrcoef(scores[:, 0], X[:, 0] ** 2 + X[:, 2] ** 2)[0, 1])


WORKS = {
    "`gram_product`, roll x 3 float32": Work(
        (3, "float32"),
        lambda X: lowdim.gram_product(X, X),
        lambda X: lambda product: gap(product[:20], measures.exact_kernel(X[:20], X) @ X),
        (2, 1),
        {"PyKeOps": (lambda X: measures.keops(X, X), 2, 0)},
    ),
    "Kernel PCA, roll x 3": kernel_pca((3, "float64"), 2, 1 / 3, (1, 1)),
    "Kernel PCA, roll x 32 float32": kernel_pca((32, "float32"), 10, None, (2, 2)),
    "Kernel PCA, Fashion-MNIST": kernel_pca((None, "float32"), 10, 1 / 68, (2, 2)),
    "200 landmarks, roll x 32 float32": Work(
        (32, "float32"),
        lambda X: lowdim.KernelPCA(5, kernel="rbf", n_landmarks=200).fit_transform(X),
        lambda X: kernel_residual(X, None, 30),
        (1, 1),
        {"scikit-learn": (nystroem, 1, 0)},
    ),
    "City-block MDS, roll x 3": Work(
        (3, "float64"),
        lambda X: lowdim.ClassicalMDS(metric="cityblock").fit_transform(X),
        lambda X: distance_residual(X, "cityblock", 30),
        (2, 2),
        {
            "scikit-learn": (lambda X: measures.arpack_mds(city_block(X), 2), 2, 24),
            "scikit-bio": (lambda X: measures.scikit_bio(city_block(X), 2), 3, 32),
        },
    ),
    "PCA, roll x 32 float32": pca((32, "float32"), 3),
    "PCA, Fashion-MNIST": pca((None, "float32"), 50),
    "Isomap, roll x 3": Work(
        (3, "float64"),
        lambda X: lowdim.Isomap(n_neighbors=8).fit_transform(X),
        unrolled,
        (2, 2),
        {"scikit-learn": (manifold.Isomap(n_neighbors=8).fit_transform, 2, 32)},
    ),
    "LDA, roll x 32 float32": Work(
        (32, "float32"),
        lambda X: lowdim.LinearDiscriminantAnalysis().fit(X, classes(X)).means_,
        lambda X: lambda means: gap(means[0], X[::3].mean(axis=0, dtype=float)),
        (1, 1),
        {
            "scikit-learn": (
                lambda X: LinearDiscriminantAnalysis("lsqr").fit(X, classes(X)).means_,
                1,
                0,
            )
        },
    ),
    "k-means, 20 steps, roll x 3": Work(
        (3, "float64"),
        lambda X: lowdim.KMeans(9, init=X[:9], max_iter=20, tol=0).fit(X).cluster_centers_,
        mean_distance,
        (1, 1),
        {
            "scikit-learn": (
                lambda X: cluster.KMeans(9, init=X[:9], max_iter=20, tol=0).fit(X).cluster_centers_,
                1,
                0,
            )
        },
    ),
    "10 x 10 map, 3 epochs, roll x 3": Work(
        (3, "float64"),
        lambda X: lowdim.SelfOrganizingMap(n_epochs=3).fit(X).weights_,
        mean_distance,
        (1, 1),
        {"MiniSom": (lambda X: measures.minisom(X, 10, 3).get_weights(), 1, 0)},
    ),
}
CASES = [
    (work, name)
    for work, details in WORKS.items()
    for name in [*BACK_ENDS, *(details.peers if choice.USES_NUMBA else [])]
]
roll = lru_cache(len(SIZES))(measures.roll)


def contender(work, name):
    """How to prepare the rows, to run, and to measure; its order; its bytes for a pair of rows."""
    if name in work.peers:
        if name in PACKAGES and isinstance(reason := timing.needs(PACKAGES[name], None), str):
            pytest.skip(reason)
        return np.asarray, work.peers[name][0], timing.traced, *work.peers[name][1:]
    kind = BACK_ENDS[name]
    if kind == "cupy" and not choice.has_gpu("cuda"):
        pytest.skip("no GPU")
    library = libraries.LIBRARIES[
        "torch-cuda" if kind == "torch" and choice.has_gpu("cuda") else kind
    ]()
    probe = {"numpy": timing.traced, "torch": timing.resident, "cupy": timing.pooled}[kind]
    # Fetching the result also waits for a GPU.
    return library.put, lambda X: library.get(work.ours(X)), probe, work.orders[0], 0


@pytest.mark.quick
@pytest.mark.parametrize(("title", "name"), CASES)
def test_growth(record, request, tiny, title, name):
    work, series = WORKS[title], {}
    found = record(title, name=name, orders=work.orders, series=series)
    try:
        put, run, probe, order, pair_bytes = contender(work, name)
        images = None if work.data[0] else request.getfixturevalue("fashion")
    except pytest.skip.Exception as reason:
        found["not_run"] = "not installed" if "import" in str(reason) else str(reason)
        raise
    longest, expected = LONGEST_SECONDS[request.config.getoption("--quick")], 0
    sizes = (
        SIZES if images is None else [rows for rows in SIZES if rows < len(images)] + [len(images)]
    )
    for rows, following in zip(sizes, [*sizes[1:], 0], strict=True):
        if expected > longest or pair_bytes * rows**2 > 0.7 * psutil.virtual_memory().available:
            break
        X = roll(300 if tiny else rows, *work.data) if images is None else images[:rows]
        given = put(X)
        if not (series or tiny):
            run(given)  # loads or compiles what it needs
        result, seconds, peak = probe(lambda: run(given))  # noqa: B023
        for _ in range(0 if tiny else 1 if seconds > longest / 4 else 2):
            seconds = min(seconds, timing.timed(lambda: run(given))[1])  # noqa: B023
        series[len(X)] = {"seconds": seconds, "MB": peak, "error": float(work.error(X)(result))}
        expected = np.inf if tiny else seconds * (following / rows) ** order
