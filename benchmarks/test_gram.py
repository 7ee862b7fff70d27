"""The Gram functions. The error is the largest in sampled rows, over the largest true entry."""

import numpy as np
import pytest
from measures import exact_kernel
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import KernelCenterer

import lowdim
from lowdim.datasets import swiss_roll

SAMPLE = slice(None, None, 50)


def error_against(exact):
    return lambda result: np.abs(result[SAMPLE] - exact).max() / np.abs(exact).max()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_centred_gram(compare, dtype):
    X, _ = swiss_roll(12_000, noise=0.05, dtype=dtype, random_state=0)
    means = np.concatenate([exact_kernel(part, X).mean(axis=1) for part in np.split(X, 24)])
    exact = exact_kernel(X[SAMPLE], X) - means[SAMPLE, None] - means + means.mean()

    def peer():
        K = rbf_kernel(X)
        return KernelCenterer().fit(K).transform(K, copy=False)

    compare(
        lambda: lowdim.gram_matrix(X, center=True), {"scikit-learn": peer}, error_against(exact)
    )


def tiled_numpy(X, V, edge=512):
    """The exponent from one matrix product, and exp in place while the tile is in cache."""
    gamma = 1 / X.shape[1]
    X = X - X.mean(axis=0)
    terms = -gamma * np.einsum("ij,ij->i", X, X)[:, None]
    left = np.hstack([2 * gamma * X, terms, np.ones_like(terms)])
    right = np.hstack([X, np.ones_like(terms), terms])
    product = np.zeros_like(V)
    for i in range(0, len(X), edge):
        for j in range(0, len(X), edge):
            tile = left[i : i + edge] @ right[j : j + edge].T
            np.maximum(tile, -80, out=tile)  # denormal results would slow it down
            product[i : i + edge] += np.exp(tile, out=tile) @ V[j : j + edge]
    return product


def keops(X, V):
    from pykeops.numpy import LazyTensor

    squares = ((LazyTensor(X[:, None, :]) - LazyTensor(X[None, :, :])) ** 2).sum(-1)
    return (squares * (-1 / X.shape[1])).exp() @ V


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("features", [3, 32])
def test_gram_product(compare, features):
    pytest.importorskip("pykeops")
    X, _ = swiss_roll(20_000, noise=0.05, n_features=features, dtype="float32", random_state=0)
    V = np.random.default_rng(0).standard_normal((len(X), 8), dtype="float32")
    peers = {"PyKeOps": lambda: keops(X, V), "tiled NumPy": lambda: tiled_numpy(X, V)}
    compare(lambda: lowdim.gram_product(X, V), peers, error_against(exact_kernel(X[SAMPLE], X) @ V))
