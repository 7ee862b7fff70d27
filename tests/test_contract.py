"""Properties that hold on every route, against dense float64, at ragged sizes."""

import warnings

import numpy as np
import oracles
from hypothesis import example, given, settings
from hypothesis import strategies as st
from oracles import TOL, assert_close
from scipy.spatial.distance import pdist, squareform

from lowdim import PCA, ClassicalMDS, KernelPCA, Standardizer

seeds = st.integers(0, 2**32 - 1)
dtypes = st.sampled_from(["float32", "float64"])
sizes = st.integers(2, 60) | st.integers(330, 900)


def make_rows(seed, rows, features, dtype, offset=0.0):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal((rows, features)) * rng.uniform(0.2, 2, features) + offset).astype(
        dtype
    )


def quietly(call, *arguments):
    """Random cases may well be indefinite, or narrow; they must still converge."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(negative eigenvalues|too large for these data)")
        return call(*arguments)


def check_eigenpairs(model, scores, again, A, uncentred, get):
    dtype = scores.dtype.name
    values, reported = oracles.wide(get(model.eigenvalues_)), get(model.residuals_)
    norm = np.abs(np.linalg.eigvalsh(uncentred)).max()
    oracle_error = 40 * np.finfo(float).eps * norm
    floor = oracle_error + 4 * np.finfo(dtype).eps * norm
    expected = np.maximum(oracles.eigenvalues(A, len(values)), 0)
    np.testing.assert_allclose(values, expected, rtol=TOL[dtype], atol=2 * floor)
    kept = values > 0
    assert not scores[:, ~kept].any()
    assert not again[:, ~kept].any()
    values, reported = values[kept], reported[kept]
    vectors = oracles.wide(scores[:, kept]) / np.sqrt(values)
    measured = oracles.residuals(A, values, vectors)
    assert (measured <= np.maximum(TOL[dtype], floor / values)).all()
    assert (measured <= reported + oracle_error / values).all()
    assert (reported <= np.maximum(TOL[dtype], 4 * floor / values)).all()
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(len(values)), atol=TOL[dtype])
    drift = np.linalg.norm(oracles.wide(again - scores)[:, kept], axis=0) / np.sqrt(values)
    assert (drift <= 2 * np.maximum(TOL[dtype], floor / values)).all()


@settings(max_examples=120)
@given(
    seed=seeds,
    rows=sizes,
    features=st.integers(1, 24),
    count=st.integers(1, 9),
    dtype=dtypes,
    kernel=st.sampled_from(oracles.KERNELS),
    gamma=st.sampled_from([1e-4, 0.03, 0.4]),
    offset=st.sampled_from([0.0, 5.0]),
    center=st.booleans(),
    route=st.sampled_from(
        [{}, {"method": "stored"}, {"method": "streamed"}, {"memory_limit": "4MB"}]
    ),
)
def test_kernel_pca(
    library, seed, rows, features, count, dtype, kernel, gamma, offset, center, route
):
    X = make_rows(seed, rows, features, dtype, offset)
    model = KernelPCA(min(count, rows), kernel=kernel, gamma=gamma, center=center, **route)
    scores = library.get(quietly(model.fit_transform, library.put(X)))
    again = library.get(model.transform(library.put(X)))
    K = oracles.kernel(X, kernel=kernel, gamma=gamma)
    assert scores.dtype == again.dtype == dtype
    check_eigenpairs(model, scores, again, oracles.centre(K) if center else K, K, library.get)


@settings(max_examples=50)
@given(
    seed=seeds,
    rows=sizes,
    features=st.integers(2, 12),
    count=st.integers(1, 6),
    dtype=dtypes,
    metric=st.sampled_from(["euclidean", "cityblock", "chebyshev", "cosine", "sqeuclidean"]),
    form=st.sampled_from(["rows", "square", "condensed"]),
)
def test_mds(library, seed, rows, features, count, dtype, metric, form):
    X = make_rows(seed, rows, features, dtype)
    condensed = pdist(oracles.wide(X), metric).astype(float if form == "rows" else dtype)
    D = squareform(condensed)
    data = {"rows": X, "square": D, "condensed": condensed}[form]
    model = ClassicalMDS(min(count, rows), metric=metric if form == "rows" else "precomputed")
    scores = library.get(quietly(model.fit_transform, library.put(data)))
    again = library.get(model.transform(library.put(X if form == "rows" else D)))
    check_eigenpairs(
        model, scores, again, oracles.inner_products(D), oracles.wide(D) ** 2 / 2, library.get
    )


@settings(max_examples=20)
@given(seed=seeds, rows=st.integers(400, 900), dtype=dtypes)
@example(seed=65535, rows=400, dtype="float32")  # the largest two entries tie
def test_row_order_and_route_leave_one_answer(seed, rows, dtype):
    X = make_rows(seed, rows, 3, dtype)
    values, vectors = oracles.eigenpairs(oracles.centre(oracles.kernel(X)), 4)
    is_tied = abs(vectors.max(axis=0) + vectors.min(axis=0)) < 100 * TOL[dtype] * vectors.max(
        axis=0
    )
    vectors *= np.where(is_tied, np.sign((vectors**3).sum(axis=0)), 1)
    gap = np.min(-np.diff(values) / values[:-1])
    order = np.random.default_rng(seed).permutation(rows)
    for route in [{}, {"method": "streamed", "memory_limit": "3MB", "random_state": seed}]:
        model = KernelPCA(3, kernel="rbf", **route).fit(X[order])
        np.testing.assert_allclose(model.eigenvectors_, vectors[order, :3], atol=TOL[dtype] / gap)


@settings(max_examples=60)
@given(
    seed=seeds,
    rows=st.integers(2, 40) | st.integers(300, 700),
    features=st.integers(1, 40) | st.integers(200, 400),
    count=st.integers(1, 12) | st.none(),
    dtype=dtypes,
    offset=st.sampled_from([0.0, 100.0]),
    limit=st.sampled_from([None, "9MB"]),
)
def test_pca(library, seed, rows, features, count, dtype, offset, limit):
    X = make_rows(seed, rows, features, dtype, offset)
    limit = limit if count else None
    count = min(count or rows, rows, features)
    model = PCA(count, memory_limit=limit)
    scores = library.get(model.fit_transform(library.put(X)))
    variances, axes = library.get(model.explained_variance_), library.get(model.components_)
    centred, rank = oracles.centred_rows(X), min(count, rows - 1)
    assert scores.dtype == variances.dtype == axes.dtype == dtype
    np.testing.assert_allclose(
        variances[:rank], oracles.principal_axes(X, rank)[0], rtol=TOL[dtype]
    )
    assert not variances[rank:].any()
    assert_close(axes @ axes.T, np.eye(count), TOL[dtype])
    covariance = centred.T @ centred / (rows - 1)
    floor = np.finfo(dtype).eps * variances[0] / variances[:rank]
    assert (
        oracles.residuals(covariance, variances[:rank], axes[:rank].T) <= TOL[dtype] + floor
    ).all()
    assert_close(scores, centred @ axes.T, TOL[dtype])


@settings(max_examples=25)
@given(seed=seeds, cuts=st.sets(st.integers(1, 89), max_size=8), features=st.integers(4, 15))
def test_batches_equal_one_fit(library, seed, cuts, features):
    X = make_rows(seed, 90, features, "float64", offset=1e6)
    pca, standardizer = PCA(4), Standardizer()
    for batch in np.split(X, sorted(cuts)):
        pca.partial_fit(library.put(batch))
        standardizer.partial_fit(library.put(batch))
    variances, axes = oracles.principal_axes(X, 4)
    np.testing.assert_allclose(library.get(pca.explained_variance_), variances, rtol=1e-10)
    assert_close(library.get(pca.components_), axes, 1e-8)
    assert_close(library.get(standardizer.var_), oracles.centred_rows(X).var(axis=0), 1e-12)
    assert pca.n_samples_ == standardizer.n_samples_seen_ == 90
