"""Errors, from exact float64 rows of the matrix that are computed without lowdim."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import rbf_kernel


def exact_kernel(rows, X):
    return np.exp(-cdist(rows, X, "sqeuclidean") / X.shape[1])


def sampled_residual(rows_of, scores, rows=1500):
    """For centred v, centring A only moves A v by a constant, which the sample's mean removes."""
    scores = scores.astype(np.float64)
    values = (scores**2).sum(axis=0)
    vectors = (scores - scores.mean(axis=0)) / np.sqrt(values)
    sample = np.random.default_rng(0).permutation(len(scores))[:rows]
    images = np.vstack([rows_of(part) @ vectors for part in np.array_split(sample, 10)])
    residuals = images - vectors[sample] * values
    return (residuals.std(axis=0) * np.sqrt(len(scores)) / values).max()


def rbf_residual(X, gamma, sampled=1500):
    wide = X.astype(np.float64)
    return lambda scores: sampled_residual(
        lambda rows: rbf_kernel(wide[rows], wide[: len(scores)], gamma=gamma), scores, sampled
    )
