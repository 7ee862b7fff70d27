"""Large columns that are copies, multiples or sums of each other, beside small ones."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import TOL, assert_close, graded_axes

from lowdim import PCA, ClassicalMDS, KernelPCA


def true_variances(base, mixing):
    """Of the table base @ mixing, where the base's columns are independent and largest first.

    A triangular root of the mixing adds only smaller columns to each, which keeps their scales.
    """
    merged = (base.astype(np.longdouble) - base[0]) @ np.linalg.cholesky(mixing @ mixing.T)
    values = graded_axes(merged)[0] / (len(base) - 1)
    return np.append(values, np.zeros(mixing.shape[1] - len(values)))


def timestamp_twice(seed, count=300):
    """A float32 table with a price and five unit columns besides, and its variances."""
    rng = np.random.default_rng(seed)
    stamps = 1.7e18 + np.sort(rng.uniform(0, 3e15, count))
    base = np.column_stack([stamps, rng.lognormal(12, 1, count), rng.normal(size=(count, 5))])
    base, mixing = base.astype("float32"), np.eye(7)[:, [2, 0, 1, 3, 0, 4, 5, 6]]
    return (base @ mixing).astype("float32"), true_variances(base, mixing)


def price_twice(seed, count=300):
    """A float32 table with a timestamp, unit columns and dummies besides, and its variances."""
    rng = np.random.default_rng(seed)
    stamps, prices = 1.7e12 + rng.uniform(0, 3e10, count), rng.lognormal(8, 1, count).round()
    dummies = np.eye(3)[rng.integers(3, size=count)]
    base = np.column_stack([stamps, prices, rng.normal(size=(count, 3)), dummies[:, :2] - 0.5])
    base, mixing = base.astype("float32"), np.eye(7)[:, [0, 1, 1, 2, 3, 4, 5, 6, 6]]
    mixing[5:, -1] = -1
    return (base @ mixing).astype("float32"), true_variances(base, mixing)


def in_batches(X):
    model = PCA()
    for batch in np.array_split(X, 2):
        model.partial_fit(batch)
    return model


FITS = {
    "dense": lambda X: PCA().fit(X),
    "sparse": lambda X: PCA().fit(scipy.sparse.csr_array(X)),
    "batches": in_batches,
}


def assert_exact(model, X, variances):
    tol = TOL[X.dtype.name]
    assert_allclose(model.explained_variance_, variances, tol)
    axes = model.components_.astype("float64")
    assert_close(axes @ axes.T, np.eye(len(axes)), tol / 10)
    sizes = np.abs(X).max(axis=0)
    assert_close(model.inverse_transform(model.transform(X)) / sizes, X / sizes, 10 * tol)


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("table", [timestamp_twice, price_twice])
def test_a_copied_column_gives_a_null_axis(table, fit):
    for seed in range(20):
        X, variances = table(seed)
        assert_exact(FITS[fit](X), X, variances)


@pytest.mark.parametrize("model", [KernelPCA(8), ClassicalMDS(8)], ids=["kernel", "mds"])
def test_a_copied_column_under_the_linear_kernel(model):
    for seed in range(10):
        X, variances = timestamp_twice(seed)
        assert_allclose(model.fit(X).eigenvalues_ / (len(X) - 1), variances, TOL["float32"])


def with_total(parts, others):
    """A float32 table of two parts, their rounded total and other columns, and its variances."""
    base = np.column_stack([parts, others]).astype("float32")
    mixing = np.eye(base.shape[1])
    mixing = np.column_stack([mixing, mixing[:, 0] + mixing[:, 1]])
    order = np.argsort(-base.astype("float64").std(axis=0))
    return (base @ mixing).astype("float32"), true_variances(base[:, order], mixing[order])


@pytest.mark.parametrize(
    ("part", "other"), [(1e14, 1e10), (1e8, 10.0)], ids=["beside a large column", "in one solve"]
)
def test_the_rounding_of_a_total_hides_no_small_axis(part, other):
    """The rounding is no axis either, though its variance is above the small columns'."""
    for seed in range(10):
        rng = np.random.default_rng(seed)
        parts = part * (1 + rng.uniform(size=(40, 2)) * [0.03, 0.01])
        X, variances = with_total(parts, rng.normal(size=(40, 4)) * [other, 3, 2, 1])
        found = PCA().fit(X).explained_variance_
        assert_allclose(found[3:], variances[3:], TOL["float32"])


@pytest.mark.parametrize("fit", FITS)
def test_an_exact_total_keeps_its_part_in_the_small_axes(fit):
    """That part is less than rounding could have made."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        parts = np.array([300_000, 0]) + rng.integers(30, size=(40, 2))
        X, variances = with_total(parts, rng.normal(size=(40, 4)) * [1e14, 2e5, 3, 1])
        assert_exact(FITS[fit](X), X, variances)
