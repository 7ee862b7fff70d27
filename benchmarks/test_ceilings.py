"""The hot kernels' rates on all threads, and what this machine's BLAS and memory can do."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timing
from measures import normal

import lowdim
from lowdim.backends import CPU
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.kernels import KernelChoice
from lowdim.gram.products import TiledOperator

pytestmark = pytest.mark.quick


def on_all_threads(work, array):
    with ThreadPoolExecutor(CPU.thread_count()) as pool:
        list(pool.map(work, np.array_split(array, CPU.thread_count())))


def ceiling(name, side):
    """The amount of work, and the call that does it."""
    if name.endswith("GEMM"):
        matrix = normal(side, side, name.split()[0])
        other, out = matrix.copy(), matrix.copy()
        return 2 * side**3, lambda: np.matmul(matrix, other, out=out)
    values = np.ones(10 * side**2)
    if name == "reading memory":
        return values.nbytes, lambda: on_all_threads(np.max, values)
    return values.nbytes, lambda: on_all_threads(lambda part: part.fill(1), np.empty_like(values))


def scatter(rows):
    X = normal(rows(40_000), 768, "float32")
    return "float32 GEMM", len(X) * 768**2, lambda: lowdim.PCA(1).fit(X)


def narrow_scatter(rows):
    X = normal(rows(6 * 10**6), 8)
    return "reading memory", X.nbytes, lambda: lowdim.PCA(1).fit(X)


def wide_tiles(rows):
    X, V = normal(rows(12_000), 256, "float32"), normal(rows(12_000), 8, "float32")
    return "float32 GEMM", len(X) ** 2 * (256 + 16), lambda: lowdim.gram_product(X, V)


def narrow_tiles(rows):
    """An entry takes 9 operations for the distance, about 20 for exp and 32 for the products."""
    X, V = normal(rows(25_000), 3, "float32"), normal(rows(25_000), 8, "float32")
    return "float32 GEMM", len(X) ** 2 / 2 * 61, lambda: lowdim.gram_product(X, V)


def written_matrix(rows):
    X = normal(rows(10_000), 3, "float32")
    return "writing new memory", 4 * len(X) ** 2, lambda: lowdim.gram_matrix(X)


def stored_pass(rows):
    job, table = Job.start(CPU), Rows(normal(rows(10_000), 3))
    kernel, _ = KernelChoice("rbf").fit(job, table, centred=False)
    operator, V = TiledOperator(job, KernelMatrix.of(job, kernel, table), 4), normal(table.count, 4)
    operator.store(operator.triangle_bytes)
    return "reading memory", 4 * table.count**2, lambda: operator.multiply(V)


def nearest(rows):
    X = normal(rows(50_000), 200)
    model = lowdim.KMeans(200, init=X[:200]).fit(X[:200])
    return "float64 GEMM", 2 * X.size * 200, lambda: model.predict(X)


KERNELS = {
    "Scatter matrix, 768 features": scatter,
    "Scatter matrix, 8 features": narrow_scatter,
    "RBF tiles and product, 256 features": wide_tiles,
    "RBF tiles and product, 3 features": narrow_tiles,
    "RBF matrix, written out": written_matrix,
    "Product with stored tiles": stored_pass,
    "Nearest of 200 centres": nearest,
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(record, size, tiny, name):
    limit, amount, call = KERNELS[name](size)
    most, plain = ceiling(limit, size(2400))
    found = timing.race(None, {"kernel": call, "ceiling": plain}, lambda _: 0, once=tiny)
    record(
        name,
        rate=amount / found["kernel"]["seconds"] / 1e9,
        ceiling=most / found["ceiling"]["seconds"] / 1e9,
        unit="GFLOP/s" if limit.endswith("GEMM") else "GB/s",
        limit=limit,
    )
