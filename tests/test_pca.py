import numpy as np
import oracles
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracles import TOL, assert_close, principal_axes
from scipy.stats import multivariate_normal

from lowdim import PCA


def assert_exact(model, X, get=np.asarray):
    dtype = get(model.components_).dtype.name
    count, (variances, axes) = model.n_components_, principal_axes(X)
    assert_allclose(get(model.explained_variance_), variances[:count], rtol=TOL[dtype])
    assert_allclose(
        get(model.explained_variance_ratio_), variances[:count] / variances.sum(), rtol=TOL[dtype]
    )
    assert model.noise_variance_ == pytest.approx(variances[count:].mean(), rel=10 * TOL[dtype])
    assert_close(get(model.components_), axes[:count], 300 * TOL[dtype])


@pytest.mark.parametrize("shape", [(1200, 700), (700, 1200), (900, 30)], ids=str)
@pytest.mark.parametrize("form", ["csr", "coo"])
def test_sparse(dtype, rng, shape, form):
    X = scipy.sparse.random(*shape, 0.01, form, dtype, rng)
    model = PCA(4)
    scores = model.fit_transform(X)
    assert scores.dtype == dtype
    assert_exact(model, X)
    assert_close(scores, oracles.centred_rows(X) @ model.components_.T, TOL[dtype])


def test_duplicate_sparse_entries_add_up():
    X = scipy.sparse.csr_array(([1.0, 2, 5, 1], [0, 0, 9, 3], [0, 2, 3, 4, 4]), shape=(4, 99))
    assert_allclose(PCA(2).fit(X).explained_variance_, principal_axes(X, 2)[0])
    assert X.nnz == 4


@pytest.mark.parametrize("shape", [(900, 600), (600, 900)], ids=str)
@pytest.mark.parametrize("count", [3, 0.9])
def test_a_scatter_matrix_that_does_not_fit(library, dtype, rng, shape, count):
    X = (rng.standard_normal(shape) * (0.9 ** np.arange(shape[1]) + 0.01) + 3).astype(dtype)
    model = PCA(count, memory_limit="9MB").fit(library.put(X))
    assert_exact(model, X, library.get)
    assert model.n_components_ == PCA(count).fit(X).n_components_


@pytest.mark.parametrize("shape", [(60, 8), (20, 70)], ids=str)
def test_weights_count_repeats(library, rng, shape):
    X, weights = rng.standard_normal(shape), rng.integers(4, size=shape[0])
    X[weights == 0] += 1e9
    model = PCA(3).fit(library.put(X), sample_weight=library.put(weights))
    assert_exact(model, np.repeat(X, weights, axis=0), library.get)
    batched = PCA(3)
    for part in np.array_split(np.argsort(weights), 7):
        batched.partial_fit(library.put(X[part]), sample_weight=weights[part])
    assert_exact(batched, np.repeat(X, weights, axis=0), library.get)


def test_weights_on_sparse_rows(rng):
    X, weights = (
        scipy.sparse.random(900, 700, 0.01, "csr", random_state=rng),
        rng.integers(3, size=900),
    )
    assert_exact(PCA(3).fit(X, sample_weight=weights), np.repeat(X.toarray(), weights, axis=0))


def test_fractional_weights(rng):
    X, weights = rng.standard_normal((50, 4)), 3 * rng.random(50)
    covariance = np.cov(X.T, aweights=weights, ddof=0) * weights.sum() / (weights.sum() - 1)
    assert_close(PCA().fit(X, sample_weight=weights).get_covariance(), covariance, 1e-12)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], r"shape \(2,\)"),
        ([1, -1, 1], "-1.0 at row 1"),
        ([1, 1, np.nan], "nan at row 2"),
        ([0.2, 0.3, 0.1], "adds up to 0.6"),
    ],
)
def test_bad_weights(weights, message):
    for fit in (PCA().fit, PCA().partial_fit):
        with pytest.raises(ValueError, match=message):
            fit(np.eye(3), sample_weight=weights)


def test_partial_fit_goes_on_from_fit(library, rng):
    X = rng.standard_normal((100, 6))
    assert_exact(PCA(2).fit(library.put(X[:40])).partial_fit(library.put(X[40:])), X, library.get)
    with pytest.raises(ValueError, match="pass every batch to partial_fit"):
        PCA(2).fit(X.T).partial_fit(X.T)


def test_partial_fit_of_wide_sparse_batches(rng):
    X = scipy.sparse.random(30, 5000, 0.01, "csr", random_state=rng)
    assert_exact(PCA(3, memory_limit="30MB").partial_fit(X[:12]).partial_fit(X[12:]), X)


@pytest.mark.parametrize("whiten", [False, True])
def test_outlier_scores_and_likelihood(library, rng, whiten):
    X, new = rng.standard_normal((200, 6)) * np.arange(1, 7), rng.standard_normal((9, 6))
    model = PCA(2, whiten=whiten).fit(library.put(X))
    variances, axes = principal_axes(X)
    squares = ((new - X.mean(axis=0)) @ axes.T) ** 2
    within, across = (squares / variances)[:, :2].sum(axis=1), squares[:, 2:].sum(axis=1)
    assert_allclose(library.get(model.hotelling_t2(library.put(new))), within)
    assert_allclose(library.get(model.reconstruction_error(library.put(new))), across)
    variances[2:] = variances[2:].mean()
    gaussian = multivariate_normal(X.mean(axis=0), axes.T * variances @ axes)
    assert_allclose(library.get(model.score_samples(library.put(new))), gaussian.logpdf(new))
    assert_close(library.get(model.get_precision()), np.linalg.inv(gaussian.cov), 1e-12)


def test_a_tiny_reconstruction_error_does_not_cancel(rng):
    X = np.column_stack([1e6 * rng.standard_normal(50), np.zeros(50)])
    assert PCA(1).fit(X).reconstruction_error([[1e6, 1e-4]])[0] == pytest.approx(1e-8)


def test_a_singular_model_has_no_likelihood(rng):
    X = rng.standard_normal((5, 9))
    model = PCA().fit(X)
    assert model.score(X) == -np.inf
    with pytest.raises(ValueError, match="singular"):
        model.get_precision()


def test_no_components(rng):
    X = rng.standard_normal((30, 4))
    model = PCA(0).fit(X)
    assert model.noise_variance_ == pytest.approx(X.var(axis=0, ddof=1).mean())
    assert_close(
        model.inverse_transform(model.transform(X)), np.tile(X.mean(axis=0), (30, 1)), 1e-12
    )


def test_flipping_a_component_flips_its_scores(rng):
    X = rng.standard_normal((30, 4))
    model = PCA(2)
    scores = model.fit_transform(X)
    model.components_[0] *= -1
    assert_allclose(model.transform(X), scores * [-1, 1])
