"""Errors, from exact float64 rows of the matrix that are computed without lowdim; and a peer."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import decomposition
from sklearn.metrics.pairwise import rbf_kernel

TOL = {"float32": 1e-5, "float64": 1e-8}


def exact_kernel(rows, X):
    return np.exp(-cdist(rows, X, "sqeuclidean") / X.shape[1])


def sampled_residual(entries, scores, rows=1500):
    """For centred v, centring A only moves A v by a constant, which the sample's mean removes."""
    size = len(scores)
    sample, mean = np.random.default_rng(0).choice(size, rows, False), scores.mean(0, np.float64)
    images, values = 0.0, 0.0
    for start in range(0, size, step := 2**24 // rows):
        columns = slice(start, min(start + step, size))
        centred = scores[columns] - mean
        images, values = images + entries(sample, columns) @ centred, values + (centred**2).sum(0)
    residuals = (images - (scores[sample] - mean) * values) / np.sqrt(values)
    return (residuals.std(axis=0) * np.sqrt(size) / values).max()


def rbf_residual(X, gamma, sampled=1500):
    def entries(rows, columns):
        return rbf_kernel(X[rows].astype(float), X[columns].astype(float), gamma=gamma)

    return lambda scores: sampled_residual(entries, scores, sampled)


def arpack(X, count, **options):
    tol = TOL[X.dtype.name]
    model = decomposition.KernelPCA(
        count, eigen_solver="arpack", tol=tol, random_state=0, **options
    )
    return model.fit_transform(X)
