"""Kernel PCA, MDS, Isomap and the Gram functions, on many shapes."""

from functools import partial

import measures
from measures import arpack, gap, normal, shape, wide
from scipy.spatial.distance import cdist, pdist, squareform
from shapes import M, cases, compare_method
from sklearn import decomposition, manifold, preprocessing
from sklearn.metrics.pairwise import pairwise_kernels
from timing import needs

import lowdim

KERNELS = ["rbf", "laplacian", "poly", "sigmoid", "cosine", "linear"]


@cases(
    ("kernel", "rows", "features", "count", "kind"),
    *((kernel, 4000, 20, 10, "float64") for kernel in [*KERNELS, "precomputed"]),
    ("rbf", 100, 5, 2, "float64"),
    ("rbf", 700, 5, 5, "float64"),
    ("rbf", 5000, 1, 3, "float64"),
    ("rbf", 5000, 5, 1, "float32"),
    ("rbf", 3000, 20, 200, "float64"),
    ("rbf", 4000, 200, 20, "float32"),
    ("rbf", 2000, 5000, 5, "float32"),
    ("laplacian", 2000, 200, 5, "float32"),
    ("poly", 3000, 200, 50, "float64"),
    ("linear", 2000, 5000, 10, "float64"),
    *(("rbf", 4000, 5, 5, kind) for kind in ("integers", "data frame", "memory map")),
    ("rbf", 3000, 5000, 5, "sparse"),
    ("cosine", 3000, 5000, 5, "sparse"),
)
def test_kernel_pca(compare, data, size, kernel, rows, features, count, kind):
    X, words = data(rows, features, kind)
    X, count = measures.exact_kernel(X, X) if kernel == "precomputed" else X, size(count, 20)
    words = shape(X) if kernel == "precomputed" else words
    options = {"kernel": kernel, "gamma": {"integers": 1e-5, "sparse": 1.0}.get(kind)}
    peers = {"scikit-learn, arpack": partial(arpack(X, count, **options).fit_transform, X)}
    if kernel == "laplacian":  # which its estimator lacks
        solve = arpack(X, count, kernel="precomputed", copy_X=False).fit_transform
        peers = {"scikit-learn, arpack": lambda: solve(pairwise_kernels(X, None, kernel))}
    elif 20 * count > X.shape[0] or rows < 1000:
        dense = decomposition.KernelPCA(count, eigen_solver="dense", **options)
        peers["scikit-learn, dense"] = partial(dense.fit_transform, X)
    compare(
        f"`KernelPCA.fit_transform`, {kernel}, {words}, k = {count}",
        partial(lowdim.KernelPCA(count, **options).fit_transform, X),
        peers,
        measures.kernel_residual(X, options["gamma"], 200, kernel),
    )


@cases(
    ("method", "kernel", "known", "rows", "features", "kind"),
    ("transform", "rbf", 4000, 1, 20, "float64"),
    ("transform", "rbf", 200, M, 5, "float64"),
    ("transform", "rbf", 3000, 20_000, 200, "float32"),
    ("transform", "poly", 3000, 20_000, 20, "float64"),
    ("inverse_transform", "rbf", 2000, 30_000, 20, "float64"),
)
def test_kernel_pca_methods(compare, data, method, kernel, known, rows, features, kind):
    training = data(known, features, kind)[0]
    training -= training.mean(axis=0)  # scikit-learn's inverse loses the mean
    is_inverse = method == "inverse_transform"
    options = {"kernel": kernel, "fit_inverse_transform": is_inverse}
    X, words = data(rows, 5 if is_inverse else features, kind)
    models = [lowdim.KernelPCA(5, **options).fit(training)]
    models += [arpack(rows, 5, **options).fit(rows) for rows in (training, wide(training))]
    work = f"`KernelPCA.{method}`, {kernel}, {words}, after {len(training):,} rows"
    compare_method(compare, work, *models, method, X)


def test_fitting_the_inverse(compare, data):
    X, words = data(4000, 20)
    options = {"kernel": "rbf", "fit_inverse_transform": True}
    compare(
        f"`KernelPCA(fit_inverse_transform=True)`, {words}, k = 5",
        partial(lowdim.KernelPCA(5, **options).fit_transform, X),
        {"scikit-learn": partial(arpack(X, 5, **options).fit_transform, X)},
        measures.kernel_residual(X, None, 200),
    )


@cases(
    ("metric", "rows", "features", "count"),
    *((metric, 3000, 20, 5) for metric in ("euclidean", "cityblock", "cosine", "chebyshev")),
    *((metric, 3000, 20, 5) for metric in ("correlation", "canberra", "precomputed")),
    ("braycurtis", 2000, 200, 3),
    ("jaccard", 2000, 200, 3),
    ("cityblock", 100, 5, 2),
    ("precomputed", 500, 20, 3),
    ("cityblock", 2000, 200, 100),
)
def test_mds(compare, data, size, metric, rows, features, count):
    X, words = data(rows, features)
    words = f"{len(X):,} points" if metric == "precomputed" else words
    X = {"braycurtis": abs(X), "jaccard": X > 0.3}.get(metric, X)
    X, count = cdist(X, X, "cityblock") if metric == "precomputed" else X, size(count, 20)

    def distances():
        return X if metric == "precomputed" else squareform(pdist(X, metric))

    peers = {"SciPy and scikit-learn": lambda: measures.arpack_mds(distances(), count)}
    if rows <= 2000:  # its exact solver is a dense one
        peers["scikit-bio"] = needs("skbio", lambda: measures.scikit_bio(distances(), count))
    compare(
        f"`ClassicalMDS.fit_transform`, {metric}, {words}, k = {count}",
        partial(lowdim.ClassicalMDS(count, metric=metric).fit_transform, X),
        peers,
        measures.distance_residual(X, metric),
    )


@cases(
    ("rows", "features", "count", "metric", "new"),
    (100, 5, 2, "minkowski", 0),
    (2000, 5, 1, "minkowski", 0),
    (2000, 20, 20, "minkowski", 0),
    (2000, 200, 2, "cosine", 0),
    (1000, 5000, 2, "minkowski", 0),
    (2000, 5, 2, "minkowski", 1),
    (2000, 5, 2, "minkowski", 20_000),
    (2000, 200, 2, "minkowski", 500),
)
def test_isomap(compare, data, size, rows, features, count, metric, new):
    (X, words), options = data(rows, features), {"n_components": count, "metric": metric}
    ours = lowdim.Isomap(n_neighbors=10, **options)
    theirs = manifold.Isomap(n_neighbors=10, eigen_solver="arpack", tol=1e-8, **options).fit(X)
    if new:
        work = f"`Isomap.transform`, {new:,} new, after {words}"
        others = 0.01 + normal(size(new), X.shape[1])
        compare_method(compare, work, ours.fit(X), theirs, theirs, "transform", others)
        return
    compare(
        f"`Isomap.fit_transform`, {metric}, {words}, k = {count}",
        partial(ours.fit_transform, X),
        {"scikit-learn": partial(theirs.fit_transform, X)},
        measures.distance_residual(theirs.dist_matrix_, "precomputed"),
    )


@cases(
    ("kernel", "rows", "columns", "features", "kind"),
    *((kernel, 5000, None, 20, "float64") for kernel in KERNELS),
    ("rbf", 100, None, 5, "float64"),
    ("rbf", 5000, None, 1, "float32"),
    ("rbf", 5000, None, 200, "float32"),
    ("rbf", 2000, None, 5000, "float64"),
    ("rbf", M, 20, 20, "float64"),
    ("linear", 4000, 3000, 200, "float32"),
    ("rbf", 4000, None, 5000, "sparse"),
)
def test_gram_matrix(compare, data, kernel, rows, columns, features, kind):
    X, words = data(rows, features, kind)
    Y = columns and X[:columns] + 1
    exact = pairwise_kernels(wide(X[:50]), wide(X if Y is None else Y), kernel)
    compare(
        f"`gram_matrix`, {kernel}, {words}" + (f", against {columns:,} rows" if columns else ""),
        partial(lowdim.gram_matrix, X, Y, kernel=kernel),
        {"scikit-learn": partial(pairwise_kernels, X, Y, kernel)},
        lambda K: gap(K[:50], exact),
    )


def test_center_gram(compare, data):
    X, _ = data(6000, 5)
    K = X @ X.T + 1
    exact = (K[:50] - K.mean(axis=0)) - (K[:50].mean(axis=1, keepdims=True) - K.mean())
    compare(
        f"`center_gram`, {shape(K)}",
        partial(lowdim.center_gram, K),
        {"scikit-learn": partial(preprocessing.KernelCenterer().fit_transform, K)},
        lambda centred: gap(centred[:50], exact),
    )


@cases(("features", "count", "kind"), (1, 1, "float64"), (20, 200, "float64"), (200, 5, "float32"))
def test_gram_product(compare, data, features, count, kind):
    X, words = data(8000, features, kind)
    V = normal(len(X), count, kind)
    compare(
        f"`gram_product`, {words}, {count} vectors",
        partial(lowdim.gram_product, X, V),
        {"tiled NumPy": partial(measures.tiled_numpy, X, V)},
        lambda product: gap(product[:50], measures.exact_kernel(X[:50], X) @ V),
    )
