"""Kernel PCA and MDS. The error is the largest |A v - l v| / l, from sampled float64 rows of A."""

import numpy as np
import pytest
from measures import arpack, rbf_residual, sampled_residual
from scipy.spatial.distance import cdist

import lowdim
from lowdim.datasets import swiss_roll


def compare_rbf(compare, X, count, gamma=None, rounds=3):
    compare(
        lambda: lowdim.KernelPCA(count, kernel="rbf", gamma=gamma).fit_transform(X),
        {"scikit-learn": lambda: arpack(X, count, kernel="rbf", gamma=gamma)},
        rbf_residual(X, gamma),
        rounds,
    )


def roll_in_32(rows):
    return swiss_roll(rows, noise=0.05, n_features=32, dtype="float32", random_state=0)[0]


def test_kernel_pca_small_roll(compare):
    compare_rbf(compare, swiss_roll(1500, noise=0.05, random_state=0)[0], 2, 1 / 3, rounds=9)


def test_kernel_pca_roll_in_32(compare):
    compare_rbf(compare, roll_in_32(20_000), 10)


@pytest.mark.parametrize("count", [10, 50])
def test_kernel_pca_fashion(compare, fashion, count):
    compare_rbf(compare, fashion[:15_000], count, 1 / 68)


def test_kernel_pca_200000_rows_in_2gb(compare, benchmark):
    X = roll_in_32(200_000)
    model = lowdim.KernelPCA(10, kernel="rbf", memory_limit="2GB")
    records = compare(
        lambda: model.fit_transform(X),
        {"scikit-learn, 20,000 rows": lambda: arpack(X[:20_000], 10, kernel="rbf")},
        rbf_residual(X, None),
    )
    benchmark.extra_info["passes"] = model.n_passes_
    assert model.n_passes_ <= 4
    assert records["lowdim"]["peak_mb"] < 2000


def test_mds_of_city_block_distances(compare):
    X = np.random.default_rng(0).standard_normal((15_000, 20)) * np.geomspace(1, 0.1, 20)
    D = cdist(X, X, "cityblock")

    def peer():
        halved_squares = np.square(D)
        halved_squares *= -0.5
        return arpack(halved_squares, 10, kernel="precomputed", copy_X=False)

    compare(
        lambda: lowdim.ClassicalMDS(10, metric="precomputed").fit_transform(D),
        {"scikit-learn": peer},
        lambda scores: sampled_residual(lambda rows, columns: -0.5 * D[rows, columns] ** 2, scores),
    )
