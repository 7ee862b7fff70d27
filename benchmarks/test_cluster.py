"""Two Dask workers of one thread each, on this machine. Memory is the growth of all processes."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
from clusters import start_cluster
from distributed import Client, wait
from measures import gap, kernel_residual, normal, roll, shape
from sklearn import decomposition
from threadpoolctl import threadpool_limits
from timing import needs, resident

import lowdim


@pytest.fixture(scope="module")
def large_workers():
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture
def on_workers(large_workers, compare):
    with Client(large_workers), threadpool_limits(2):
        yield partial(compare, probe=resident)


def lazily(make, count):
    """`make(number)` gives each chunk."""
    first = make(0)
    sizes = (len(first),) * count, first.shape[1:]
    return da.map_blocks(lambda block_id: make(block_id[0]), chunks=sizes, meta=first[:0])


def held(array):
    wait(array := array.persist())
    return array


def dask_ml(module, name, rows, **options):
    def fit():
        return getattr(pytest.importorskip(f"dask_ml.{module}"), name)(**options).fit(rows)

    return needs("dask_ml", fit)


@pytest.mark.parametrize(("peer", "target"), [("dask-ml", 3), ("lowdim in one process", 1 / 1.3)])
def test_pca(on_workers, size, peer, target):
    """The chunks are copies of one, and so have its variances.

    dask-ml holds several copies of the rows, for which 24 GB are too few in float64.
    """
    height, count = size(156_250), size(64, 2)
    make = partial(normal, height, 100, "float32" if peer == "dask-ml" else "float64")
    rows, piece = held(lazily(lambda _: make(), count)), make()
    exact = np.linalg.eigvalsh(np.cov(piece.T, ddof=0))[::-1][:10] / (1 - 1 / len(rows))
    if peer == "dask-ml":
        theirs = dask_ml("decomposition", "PCA", rows, n_components=10, svd_solver="full")
    else:
        theirs = partial(lowdim.PCA(10).fit, np.tile(piece, (count, 1)))
    on_workers(
        f"PCA, {shape(rows)}, k = 10",
        partial(lowdim.PCA(10).fit, rows),
        {peer: theirs},
        lambda model: gap(model.explained_variance_, exact),
        target=target,
        entries=rows.size,
    )


@pytest.mark.parametrize(
    ("method", "count", "features", "dtype", "options"),
    [
        ("fourier", 10**7, 3, "float64", {"n_components": 2, "gamma": 1 / 3}),
        ("streamed", 60_000, 32, "float32", {"n_components": 10}),
    ],
)
def test_kernel_pca(on_workers, size, method, count, features, dtype, options):
    X = roll(size(count, 600), features, dtype)
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
        rows = held(da.from_array(X, (-(-len(X) // 8), -1)))
    model = partial(lowdim.KernelPCA, kernel="rbf", method=method, **options)
    passes = []

    def error(fitted):
        passes.append(fitted.n_passes_)
        return kernel_residual(X, options.get("gamma"), 20)(
            fitted.eigenvectors_ * fitted.eigenvalues_**0.5
        )

    record = on_workers(
        f"Kernel PCA, {method}, roll {shape(X)}, k = {options['n_components']}",
        lambda: model().fit(rows),
        {"lowdim in one process": lambda: model().fit(X)},
        error,
        target=1 / 1.3,
        rows=len(X),
    )
    record["figures"] = {"passes": passes[0]}


@pytest.mark.parametrize("name", ["Standardizer", "KMeans"])
def test_beside_dask_ml(on_workers, size, name):
    piece = normal(size(250_000), 20)
    rows = held(lazily(lambda _: normal(len(piece), 20), size(8, 2)))
    options = (
        {"n_clusters": 8, "init": piece[:8], "max_iter": 10, "tol": 0} if name == "KMeans" else {}
    )
    theirs = ("cluster", "KMeans") if options else ("preprocessing", "StandardScaler")
    attribute = "cluster_centers_" if options else "var_"
    oracle = getattr(pytest.importorskip(f"sklearn.{theirs[0]}"), theirs[1])(**options).fit(piece)
    on_workers(
        f"`{name}.fit`, {shape(rows)}" + ", k = 8, 10 steps" * bool(options),
        partial(getattr(lowdim, name)(**options).fit, rows),
        {"dask-ml": dask_ml(*theirs, rows, **options)},
        lambda model: gap(getattr(model, attribute), getattr(oracle, attribute)),
    )


def test_transform(on_workers, size):
    piece = normal(size(250_000), 20)
    rows = held(lazily(lambda _: normal(len(piece), 20), size(16, 2)))
    exact = abs(decomposition.PCA(5).fit_transform(piece)[:200])

    def scores_of(fit):
        model = fit()
        return lambda: held(model.transform(rows))

    first = rows.blocks[0]
    theirs = dask_ml("decomposition", "PCA", first, n_components=5, svd_solver="full")
    on_workers(
        f"`PCA.transform`, {shape(rows)}, k = 5",
        scores_of(partial(lowdim.PCA(5).fit, first)),
        {"dask-ml": scores_of(theirs) if callable(theirs) else theirs},
        lambda scores: gap(abs(scores[:200].compute()), exact),
    )


def test_a_billion_rows_that_are_never_held(compare, size):
    """The error is the residual on a million other rows, which their sampling dominates."""
    height, count = size(2 * 10**6), size(500, 10)
    rows = lazily(
        lambda n: lowdim.datasets.swiss_roll(height, dtype="float32", random_state=n)[0], count
    )
    others = lowdim.datasets.swiss_roll(size(10**6), random_state=count)[0]
    model, residuals = lowdim.KernelPCA(2, kernel="rbf", gamma=1 / 3, method="fourier"), []

    def error(fitted):
        residuals.append(float(fitted.residuals_.max()))
        return kernel_residual(others, 1 / 3, 50)(fitted.transform(others))

    with start_cluster(memory_limit="2GB") as cluster, Client(cluster):
        record = compare(
            f"Exact kernel PCA, lazy roll {shape(rows)}, workers of 2 GB",
            partial(model.fit, rows),
            {"lowdim on a tenth": partial(model.fit, rows[: len(rows) // 10])},
            error,
            probe=resident,
            target=1 / 12,
            rows=len(rows),
        )
    record["figures"] = {"`residuals_`": residuals[0]}
