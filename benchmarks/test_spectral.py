"""Kernel PCA and MDS. The error is the largest |A v - l v| / l, from sampled float64 rows of A."""

import pytest
from measures import arpack, arpack_mds, distance_residual, kernel_residual, normal, roll, shape
from scipy.spatial.distance import cdist

import lowdim


def compare_rbf(compare, name, X, count, gamma, target):
    compare(
        f"Kernel PCA, {name} {shape(X)}, k = {count}",
        lambda: lowdim.KernelPCA(count, kernel="rbf", gamma=gamma).fit_transform(X),
        {"scikit-learn": lambda: arpack(X, count, kernel="rbf", gamma=gamma).fit_transform(X)},
        kernel_residual(X, gamma),
        target=target,
    )


@pytest.mark.quick
def test_kernel_pca_small_roll(compare, size):
    compare_rbf(compare, "roll", roll(size(1500)), 2, 1 / 3, 2)


def test_kernel_pca_roll_in_32(compare, size):
    compare_rbf(compare, "roll", roll(size(20_000), 32, "float32"), 10, None, 8)


@pytest.mark.parametrize("count", [10, 50])
def test_kernel_pca_fashion(compare, fashion, count):
    compare_rbf(compare, "Fashion-MNIST", fashion[:15_000], count, 1 / 68, 2.5)


def test_kernel_pca_200000_rows_in_2gb(compare, size):
    X = roll(size(200_000), 32, "float32")
    model, few = lowdim.KernelPCA(10, kernel="rbf", memory_limit="2GB"), X[:20_000]
    record = compare(
        f"Kernel PCA, roll {shape(X)}, k = 10, within 2 GB",
        lambda: model.fit_transform(X),
        {
            f"scikit-learn on {len(few):,} rows": lambda: arpack(X, 10, kernel="rbf").fit_transform(
                few
            )
        },
        kernel_residual(X, None, 300),
        target=1 / 12,
    )
    record["figures"] = {"passes": model.n_passes_}
    assert record["contenders"]["lowdim"]["MB"] < 2000


def test_mds_of_city_block_distances(compare, size):
    X = normal(size(15_000), 20)
    D = cdist(X, X, "cityblock")
    compare(
        f"MDS, city-block distances {shape(D)}, k = 10",
        lambda: lowdim.ClassicalMDS(10, metric="precomputed").fit_transform(D),
        {"scikit-learn": lambda: arpack_mds(D, 10)},
        distance_residual(D, "precomputed"),
        target=2,
    )
