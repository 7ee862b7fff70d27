"""The Gram functions. The error is the largest in sampled rows, over the largest true entry."""

import numpy as np
import pytest
from measures import exact_kernel, gap, keops, roll, shape, tiled_numpy
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer
from timing import needs

import lowdim

SAMPLE = slice(None, None, 50)


@pytest.mark.parametrize(("dtype", "target"), [("float32", 10), ("float64", 8)])
def test_centred_gram(compare, size, dtype, target):
    X = roll(size(12_000), dtype=dtype)
    means = np.concatenate([exact_kernel(part, X).mean(axis=1) for part in np.array_split(X, 24)])
    exact = exact_kernel(X[SAMPLE], X) - means[SAMPLE, None] - means + means.mean()

    def peer():
        K = rbf_kernel(X)
        return KernelCenterer().fit(K).transform(K, copy=False)

    compare(
        f"Centred RBF matrix, roll {shape(X)}",
        lambda: lowdim.gram_matrix(X, center=True),
        {"scikit-learn": peer},
        lambda K: gap(K[SAMPLE], exact),
        target=target,
    )


@pytest.mark.parametrize("features", [3, 32])
@pytest.mark.parametrize(("name", "target"), [("PyKeOps", 15), ("tiled NumPy", 4)])
def test_gram_product(compare, size, features, name, target):
    X = roll(size(20_000), features, "float32")
    V = np.random.default_rng(0).standard_normal((len(X), 8), dtype="float32")
    peers = {
        "PyKeOps": needs("pykeops", lambda: keops(X, V)),
        "tiled NumPy": lambda: tiled_numpy(X, V),
    }
    exact = exact_kernel(X[SAMPLE], X) @ V
    compare(
        f"`gram_product`, roll {shape(X)}, 8 vectors",
        lambda: lowdim.gram_product(X, V),
        {name: peers[name]},
        lambda product: gap(product[SAMPLE], exact),
        target=target,
    )
