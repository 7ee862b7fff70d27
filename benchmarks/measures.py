"""Data, peers, and errors against float64 mathematics that is done without lowdim."""

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.metrics.pairwise import pairwise_kernels

from lowdim.datasets import swiss_roll

TOL = {"float32": 1e-5, "float64": 1e-8}


def roll(rows, features=3, dtype="float64"):
    return swiss_roll(rows, noise=0.05, n_features=features, dtype=dtype, random_state=0)[0]


def normal(rows, features, dtype="float64", least=0.1):
    """Columns whose scales fall from 1 to `least`."""
    X = np.random.default_rng(0).standard_normal((rows, features), dtype)
    X *= np.geomspace(1, least, features, dtype=dtype)
    return X


def sparse(rows, features, density):
    X = scipy.sparse.random(rows, features, density, "csr", random_state=np.random.default_rng(0))
    X.data *= (1.0 + X.indices) ** -0.3
    return X


def shape(X):
    dtype = X.dtypes.iloc[0] if hasattr(X, "columns") else X.dtype
    return f"{X.shape[0]:,} x {X.shape[1]:,}" + ("" if dtype == "float64" else f" {dtype}")


def wide(X):
    return X.astype(float) if scipy.sparse.issparse(X) else np.asarray(X, float)


def exact_kernel(rows, X):
    return np.exp(-cdist(rows, X, "sqeuclidean") / X.shape[1])


def gap(result, exact):
    """The largest error, over the largest true entry."""
    return np.abs(result - exact).max() / np.abs(exact).max()


def sampled_residual(entries, scores, rows=1500):
    """The largest |A v - l v| / l, from some rows of the uncentred matrix.

    For centred v, centring A only moves A v by a constant, which the sample's mean removes.
    """
    size = len(scores := np.asarray(scores))
    sample = np.random.default_rng(0).choice(size, rows := min(rows, size), False)
    images, values, mean = 0.0, 0.0, scores.mean(0, np.float64)
    for start in range(0, size, step := 2**22 // rows):
        columns = slice(start, min(start + step, size))
        centred = scores[columns] - mean
        images, values = images + entries(sample, columns) @ centred, values + (centred**2).sum(0)
    kept = values > 0
    residuals = (images - (scores[sample] - mean) * values)[:, kept] / np.sqrt(values[kept])
    return (residuals.std(axis=0) * np.sqrt(size) / values[kept]).max()


def kernel_residual(X, gamma=None, sampled=1500, kernel="rbf"):
    X = X.to_numpy() if hasattr(X, "columns") else X

    def entries(rows, columns):
        if kernel == "precomputed":
            return X[rows, columns]
        return pairwise_kernels(
            wide(X[rows]), wide(X[columns]), kernel, filter_params=True, gamma=gamma
        )

    return lambda scores: sampled_residual(entries, scores, sampled)


def distance_residual(X, metric, sampled=300):
    def entries(rows, columns):
        given = metric == "precomputed"
        return -0.5 * (X[rows, columns] if given else cdist(X[rows], X[columns], metric)) ** 2

    return lambda scores: sampled_residual(entries, scores, sampled)


def pca_residual(X):
    """The largest |A v - l v| / l of the scores, with A the centred rows' inner products."""

    def error(scores):
        rows, scores = wide(X), wide(scores)
        scores = scores - scores.mean(axis=0)
        scores = scores[:, (values := (scores**2).sum(axis=0)) > 1e-20 * values[0]]
        images, values = rows @ (rows.T @ scores), (scores**2).sum(axis=0)
        images -= images.mean(axis=0) + scores * values
        return (np.linalg.norm(images, axis=0) / values**1.5).max()

    return error


def arpack(X, count, **options):
    """scikit-learn's kernel PCA, in its fastest setting that is as accurate as lowdim."""
    tol = TOL["float32" if getattr(X, "dtype", "") == "float32" else "float64"]
    return decomposition.KernelPCA(count, eigen_solver="arpack", tol=tol, random_state=0, **options)


def arpack_mds(distances, count):
    halved_squares = np.square(distances)
    halved_squares *= -0.5
    return arpack(distances, count, kernel="precomputed", copy_X=False).fit_transform(
        halved_squares
    )


def scikit_bio(distances, count):
    from skbio import DistanceMatrix
    from skbio.stats.ordination import pcoa

    return pcoa(DistanceMatrix(distances, validate=False), dimensions=count).samples.to_numpy()


def keops(X, V):
    from pykeops.numpy import LazyTensor

    squares = ((LazyTensor(X[:, None, :]) - LazyTensor(X[None, :, :])) ** 2).sum(-1)
    return (squares * (-1 / X.shape[1])).exp() @ V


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


def minisom(X, side, epochs, online=False):
    from minisom import MiniSom

    model = MiniSom(side, side, X.shape[1], random_seed=0)
    model.pca_weights_init(X)
    if online:
        model.train(X, epochs * len(X), random_order=True)
    else:
        model.train_batch_offline(X, epochs)
    return model
