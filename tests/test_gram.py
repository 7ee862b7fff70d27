import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import KERNELS, assert_close, centre, peak_bytes

from lowdim import center_gram, gram_matrix, gram_product

ACCURACY = {"float32": 3e-6, "float64": 1e-13}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("features", [2, 23])
def test_matrix_and_product(library, dtype, rng, kernel, features):
    X, Y = (rng.standard_normal((rows, features)).astype(dtype) + 1 for rows in (611, 70))
    V = rng.standard_normal((611, 3)).astype(dtype)
    K, cross = oracles.kernel(X, kernel=kernel), oracles.kernel(Y, X, kernel)
    X, Y, on_device = map(library.put, (X, Y, V))
    for result, expected in [
        (gram_matrix(X, kernel=kernel), K),
        (gram_matrix(X, kernel=kernel, center=True), centre(K)),
        (gram_matrix(Y, X, kernel=kernel), cross),
        (gram_matrix(Y, X, kernel=kernel, center=True), centre(cross, K)),
        (gram_product(X, on_device, kernel=kernel), K @ V),
        (gram_product(Y, on_device, X, kernel=kernel), cross @ V),
    ]:
        assert library.get(result).dtype == dtype
        assert_close(library.get(result), expected, ACCURACY[dtype])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("density", [0.02, 0.3])
def test_sparse_and_mixed_input(dtype, rng, kernel, density):
    X = scipy.sparse.random(450, 120, density, "csc", dtype, rng)
    Y = X.toarray()[:9] + np.array(0.01, dtype)
    for left, right in [(X, None), (Y, X), (X, Y)]:
        expected = oracles.kernel(left, right, kernel, 0.3)
        assert_close(gram_matrix(left, right, kernel=kernel, gamma=0.3), expected, ACCURACY[dtype])


@pytest.mark.parametrize("features", [3, 30])
def test_matrix_is_exactly_symmetric(dtype, rng, features):
    K = gram_matrix(rng.random((900, features)).astype(dtype), center=True)
    np.testing.assert_array_equal(K, K.T)


def test_kernel_parameters(rng):
    X = rng.random((40, 3))
    options = {"kernel": "poly", "gamma": 0.7, "degree": 2.5, "coef0": 0.2}
    assert_close(gram_matrix(X, **options), oracles.kernel(X, **options), 1e-14)
    assert_close(
        gram_matrix(X, gamma="variance"), oracles.kernel(X, gamma=1 / X.var(0).sum()), 1e-14
    )


def test_callable_and_precomputed_need_not_be_symmetric(library, rng):
    X, V = rng.random((30, 2)), rng.random(30)
    K = X[:, :1] - 2 * X[:, 1]
    for data, kernel in [(X, lambda x, y: x[0] - 2 * y[1]), (K, "precomputed")]:
        data = library.put(data)
        assert_close(library.get(gram_matrix(data, kernel=kernel)), K, 1e-15)
        assert_close(
            library.get(gram_matrix(data, kernel=kernel, center=True)) + 1, centre(K) + 1, 1e-14
        )
        assert_close(library.get(gram_product(data, library.put(V), kernel=kernel)), K @ V, 1e-14)


def test_center_gram(library, dtype, rng):
    K = (rng.random((700, 700)) + 1000).astype(dtype)
    expected, given = centre(oracles.wide(K) - 1000), library.put(K.copy())
    assert_close(library.get(center_gram(given)), expected, 1e-7 if dtype == "float32" else 1e-11)
    np.testing.assert_array_equal(library.get(given), K)
    assert center_gram(given, copy=False) is given
    assert_close(library.get(given), expected, 1e-7 if dtype == "float32" else 1e-11)


def test_center_gram_in_place_in_fortran_order(rng):
    K = np.asfortranarray(rng.random((600, 600)))
    expected = centre(K)
    assert_close(center_gram(K, copy=False), expected, 1e-14)


def test_wide_kernel_keeps_its_digits_when_centred(library, rng):
    X = rng.standard_normal((200, 20)).astype("float32")
    K = gram_matrix(library.put(X), gamma=1e-7, center=True)
    assert_close(library.get(K), centre(oracles.kernel(X, gamma=1e-7)), 2e-6)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_narrow_kernel_on_far_apart_clusters(dtype, rng, form):
    X = np.zeros((200, 100), dtype)
    X[:, :2] = rng.standard_normal((200, 2)) + 1e5 * rng.integers(2, size=(200, 1))
    assert_close(gram_matrix(form(X), gamma=1.0), oracles.kernel(X, gamma=1.0), ACCURACY[dtype])


def test_mixed_precisions_give_float64(rng):
    X, V = rng.random((50, 3), dtype="float32"), rng.random((50, 2))
    assert_close(gram_product(X, V), oracles.kernel(X) @ V, 1e-14)
    assert_close(gram_matrix(X, X.astype(float)), oracles.kernel(X), 1e-14)


def test_vectors_of_very_different_sizes(rng):
    X, V = rng.random((50, 3), dtype="float32"), (rng.random((50, 2)) * (1e25, 1e-20)).astype("f")
    np.testing.assert_allclose(gram_product(X, V), oracles.kernel(X) @ V, rtol=1e-6)


def test_a_very_far_row_has_kernel_zero(rng):
    assert not gram_matrix(np.full((1, 30), 1e30, "f"), rng.random((40, 30), dtype="f")).any()


def test_product_past_32_bit_sizes_in_linear_memory(rng):
    X, V = rng.random((46_341, 2), dtype="float32"), rng.random(46_341, dtype="float32")
    results = []
    assert peak_bytes(lambda: results.append(gram_product(X, V, gamma=9))) < 200e6
    assert_close(results[0][-20:], oracles.kernel(X[-20:], X, gamma=9) @ V, 1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: gram_matrix(X, X[:, :2]), "3 features and Y has 2"),
        (lambda X: gram_matrix(X, kernel="gauss"), "kernel='gauss'"),
        (lambda X: gram_matrix(X, gamma=-1), "gamma=-1"),
        (lambda X: gram_matrix(X * np.inf, X), "X contains infinity"),
        (lambda X: gram_matrix(X, X * np.nan), "Y contains NaN"),
        (lambda X: gram_matrix(X, kernel="poly", degree=0.5, coef0=-9), "NaN or overflows"),
        (lambda X: gram_matrix(X.astype("f") * 1e30, kernel="linear"), "NaN or overflows"),
        (lambda X: gram_matrix(X, X, kernel="precomputed"), "Leave Y out"),
        (lambda X: gram_matrix(np.ones((2_000_000, 1))), "32.0 TB.*gram_product"),
        (lambda X: gram_product(X, X[:4]), "V has 4 rows"),
        (lambda X: gram_product(X, X * np.nan), "V contains NaN"),
        (lambda X: center_gram(X), "must be square"),
        (lambda X: center_gram(X[:3] * np.nan), "K contains NaN at row 0, column 0"),
        (lambda X: center_gram(np.eye(3, dtype=int), copy=False), "writable array"),
    ],
)
def test_bad_input(rng, call, message):
    with pytest.raises(ValueError, match=message):
        call(rng.random((9, 3)))
