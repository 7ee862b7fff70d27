"""Every public method, on many shapes and kinds of input, beside the best peer of that accuracy.

Errors are residuals for fits, and otherwise gaps from scikit-learn's float64 result on a few rows.
"""

from functools import partial

import measures
import numpy as np
import pandas as pd
import pytest
from measures import arpack, gap, normal, shape, wide
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn import cluster, decomposition, manifold, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as TheirLDA
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.pipeline import make_pipeline
from timing import needs

import lowdim

KERNELS = ["rbf", "laplacian", "poly", "sigmoid", "cosine", "linear"]
M = 10**6


def cases(names, *values):
    return pytest.mark.parametrize(names, values)


@pytest.fixture
def data(size, tmp_path):
    """data(rows, features, kind) gives the table, and words for it."""

    def make(rows, features, kind="float64"):
        rows, features = size(rows), size(features, 400)
        if kind == "sparse":
            X = measures.sparse(rows, features, max(min(0.02, 20 / features), 0.001))
        else:
            X = normal(rows, features, "float32" if kind == "float32" else "float64")
        if kind == "memory map":
            np.save(tmp_path / "X.npy", X)
        convert = {
            "integers": lambda X: (100 * X).astype("int16"),
            "Fortran order": np.asfortranarray,
            "data frame": pd.DataFrame,
            "memory map": lambda _: np.load(tmp_path / "X.npy", mmap_mode="r"),
        }
        X = convert.get(kind, lambda X: X)(X)
        return X, shape(X) + (f", {kind}" if kind[0] != "f" and kind != "integers" else "")

    return make


def head(X, count=200):
    return X.iloc[:count] if hasattr(X, "iloc") else X[:count]


def compare_method(compare, work, ours, theirs, oracle, method, X):
    """Of fitted models. Signs may differ."""
    exact = getattr(oracle, method)(wide(head(X)))

    def error(result):
        if method == "predict":
            return np.mean(result[:200] != exact)
        return gap(np.abs(result[:200]), np.abs(exact))

    calls = (partial(getattr(model, method), X) for model in (ours, theirs))
    compare(work, next(calls), {"scikit-learn": next(calls)}, error)


@cases(
    ("rows", "features", "count", "kind"),
    (100, 5, 2, "float64"),
    (100, 5000, 10, "float64"),
    (3 * M, 1, 1, "float64"),
    (2 * M, 5, 2, "float32"),
    (M, 20, 20, "float64"),
    (200_000, 200, 20, "float64"),
    (100_000, 200, 200, "float32"),
    (1500, 1500, 50, "float64"),
    (2000, 5000, 1, "float64"),
    (2000, 5000, 200, "float32"),
    (12_000, 5000, 5, "float32"),
    *((M, 20, 5, kind) for kind in ("integers", "Fortran order", "data frame", "memory map")),
    (100_000, 5000, 10, "sparse"),
    (30_000, 5000, 50, "sparse"),
    (5000, 100_000, 10, "sparse"),
)
def test_pca(compare, data, rows, features, count, kind):
    X, words = data(rows, features, kind)
    is_tall, is_dense = X.shape[0] >= X.shape[1] <= 2000, kind != "sparse"
    solvers = ["covariance_eigh"] * is_tall + ["full"] * (is_dense and not is_tall and rows < 1000)
    solvers += ["arpack"] * (features > 1000 and count < min(X.shape))
    tol = measures.TOL["float32" if kind == "float32" else "float64"]
    peers = {
        f"scikit-learn, {solver}": partial(
            decomposition.PCA(count, svd_solver=solver, tol=tol, random_state=0).fit_transform, X
        )
        for solver in solvers
    }
    ours = partial(lowdim.PCA(count).fit_transform, X)
    compare(f"`PCA.fit_transform`, {words}, k = {count}", ours, peers, measures.pca_residual(X))


@cases(
    ("method", "rows", "features", "count", "kind"),
    ("transform", 1, 200, 20, "float64"),
    ("transform", M, 20, 5, "float64"),
    ("transform", M, 20, 5, "data frame"),
    ("transform", 200_000, 200, 100, "float32"),
    ("inverse_transform", M, 20, 5, "float64"),
    ("inverse_transform", 200_000, 200, 20, "float32"),
    ("score_samples", M, 20, 5, "float64"),
    ("score_samples", 100_000, 200, 20, "float32"),
)
def test_pca_methods(compare, data, method, rows, features, count, kind):
    training = data(2000, features, kind)[0]
    X, words = data(rows, count if method == "inverse_transform" else features, kind)
    theirs = partial(decomposition.PCA, count, svd_solver="full")
    models = lowdim.PCA(count).fit(training), theirs().fit(training), theirs().fit(wide(training))
    compare_method(compare, f"`PCA.{method}`, {words}, k = {count}", *models, method, X)


@cases("method", "hotelling_t2", "reconstruction_error")
def test_pca_outlier_scores(compare, data, method):
    X, words = data(M, 20)
    ours, theirs = lowdim.PCA(5).fit(X), decomposition.PCA(5).fit(X)

    def peer(X=X):
        scores = theirs.transform(X)
        if method == "hotelling_t2":
            return scores**2 @ (1 / theirs.explained_variance_)
        return np.vecdot(gaps := theirs.inverse_transform(scores) - X, gaps)

    compare(
        f"`PCA.{method}`, {words}, k = 5",
        partial(getattr(ours, method), X),
        {"scikit-learn": peer},
        lambda result: gap(result[:200], peer(X[:200])),
    )


def test_pca_in_batches(compare, data):
    X, words = data(100_000, 200)

    def in_batches(model):
        for batch in np.array_split(X, 10):
            model.partial_fit(batch)
        return model

    compare(
        f"`PCA.partial_fit`, {words} in 10 batches, k = 5",
        lambda: in_batches(lowdim.PCA(5)),
        {"scikit-learn": lambda: in_batches(decomposition.IncrementalPCA(5))},
        lambda model: measures.pca_residual(X)(model.transform(X)),
    )


@cases(
    ("method", "rows", "features", "kind"),
    ("fit_transform", 3 * M, 1, "float64"),
    ("fit_transform", M, 20, "float32"),
    ("fit_transform", M, 20, "data frame"),
    ("fit_transform", 2000, 5000, "float64"),
    ("transform", M, 20, "float64"),
    ("inverse_transform", M, 20, "float32"),
)
def test_standardizer(compare, data, method, rows, features, kind):
    X, words = data(rows, features, kind)
    ours, theirs = lowdim.Standardizer().fit(X), preprocessing.StandardScaler().fit(X)
    exact = getattr(preprocessing.StandardScaler().fit(wide(X)), method)(wide(X))[:200]
    compare(
        f"`Standardizer.{method}`, {words}",
        partial(getattr(ours, method), X),
        {"scikit-learn": partial(getattr(theirs, method), X)},
        lambda result: gap(result[:200], exact),
    )


def test_imputing(compare, data):
    X, words = data(300_000, 20)
    X[::7, ::3] = np.nan
    peer = partial(make_pipeline(SimpleImputer(), preprocessing.StandardScaler()).fit_transform, X)
    ours, exact = partial(lowdim.Standardizer(impute=True).fit_transform, X), peer()
    compare(
        f"`Standardizer(impute=True)`, {words}",
        ours,
        {"scikit-learn": peer},
        lambda Z: gap(Z, exact),
    )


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


def labelled(X, classes):
    """Classes that differ along the first column."""
    first = np.asarray(X)[:, 0] + np.random.default_rng(1).standard_normal(len(X))
    return np.argsort(np.argsort(first)) * classes // len(X)


@cases(
    ("rows", "features", "classes", "shrinkage", "kind"),
    (100, 5, 3, None, "float64"),
    (M, 1, 2, None, "float64"),
    (M, 20, 5, None, "float32"),
    (300_000, 20, 5, None, "data frame"),
    (50_000, 200, 200, None, "float64"),
    (50_000, 200, 5, "auto", "float64"),
    (300, 5000, 5, None, "float64"),
    (5000, 1500, 5, 0.1, "float32"),
)
def test_lda(compare, data, size, rows, features, classes, shrinkage, kind):
    X, words = data(rows, features, kind)
    y = labelled(X, classes := size(classes, 5))
    y = pd.Series(y).map("class {}".format) if kind == "data frame" else y
    theirs = partial(TheirLDA, "svd" if rows < features else "lsqr", shrinkage)
    # Wide rows can be separated perfectly, which scikit-learn does not do.
    exact = head(y) if rows < features else theirs().fit(wide(X), y).predict(wide(head(X)))
    compare(
        f"`LinearDiscriminantAnalysis.fit`, {words}, {classes} classes"
        + f", shrinkage {shrinkage}" * bool(shrinkage),
        partial(lowdim.LinearDiscriminantAnalysis(shrinkage=shrinkage).fit, X, y),
        {"scikit-learn": partial(theirs().fit, X, y)},
        lambda model: np.mean(model.predict(head(X)) != exact),
    )


@cases(
    ("method", "rows", "features", "classes", "kind"),
    ("predict", 1, 20, 5, "float64"),
    ("predict", M, 20, 5, "float64"),
    ("predict", 100_000, 200, 100, "float32"),
    ("predict_proba", M, 20, 5, "float32"),
    ("predict_log_proba", M, 5, 2, "float64"),
    ("transform", M, 20, 5, "float64"),
)
def test_lda_methods(compare, data, size, method, rows, features, classes, kind):
    (training, _), (X, words) = (
        data(5000, size(features, 20), kind),
        data(rows, size(features, 20), kind),
    )
    y = labelled(training, classes := size(classes, 5))
    models = [kind().fit(training, y) for kind in (lowdim.LinearDiscriminantAnalysis, TheirLDA)]
    work = f"`LinearDiscriminantAnalysis.{method}`, {words}, {classes} classes"
    compare_method(compare, work, *models, TheirLDA().fit(wide(training), y), method, X)


@cases(
    ("rows", "features", "count", "kind", "seeded"),
    (100, 5, 3, "float64", True),
    (M, 1, 5, "float64", False),
    (300_000, 5, 50, "float32", True),
    (100_000, 20, 200, "float64", False),
    (300_000, 20, 8, "data frame", False),
    (50_000, 200, 20, "float32", True),
    (30_000, 200, 200, "float32", False),
    (4000, 5000, 10, "float64", False),
    (50_000, 5000, 20, "sparse", False),
)
def test_kmeans(compare, data, size, rows, features, count, kind, seeded):
    """The error is the gap between the reported inertia and that of the centres in float64."""
    (X, words), count = data(rows, features, kind), size(count, 9)
    first = wide(head(X, count).toarray() if kind == "sparse" else head(X, count))
    options = {"init": "k-means++" if seeded else first, "max_iter": 20, "tol": 0, "n_init": 1}

    def error(model):
        centres = wide(model.cluster_centers_)
        exact = cluster.KMeans(count, init=centres, n_init=1, max_iter=1).fit(centres)
        exact.cluster_centers_ = centres
        return abs(model.inertia_ / exact.score(wide(X)) + 1)

    compare(
        f"`KMeans.fit`, {words}, k = {count}, 20 steps" + " after k-means++" * seeded,
        partial(lowdim.KMeans(count, random_state=0, **options).fit, X),
        {"scikit-learn": partial(cluster.KMeans(count, random_state=0, **options).fit, X)},
        error,
    )


@cases(
    ("method", "rows", "features", "count"),
    ("predict", 1, 20, 8),
    ("predict", M, 20, 8),
    ("predict", 50_000, 200, 200),
    ("transform", M, 5, 20),
    ("transform", 50_000, 200, 200),
)
def test_kmeans_methods(compare, data, method, rows, features, count):
    centres, (X, words) = 0.1 + normal(count, features), data(rows, features)
    ours, theirs = (
        kind(count, init=centres, n_init=1).fit(centres) for kind in (lowdim.KMeans, cluster.KMeans)
    )
    compare_method(
        compare, f"`KMeans.{method}`, {words}, k = {count}", ours, theirs, theirs, method, X
    )


@cases(
    ("rows", "features", "side", "algorithm"),
    (100, 5, 5, "batch"),
    (2000, 200, 10, "batch"),
    (5000, 20, 10, "online"),
)
def test_map(compare, data, rows, features, side, algorithm):
    """The error is the quantization error."""
    X, words = data(rows, features)
    compare(
        f"`SelfOrganizingMap.fit`, {algorithm}, {side} x {side}, {words}, 3 epochs",
        partial(lowdim.SelfOrganizingMap((side, side), algorithm=algorithm, n_epochs=3).fit, X),
        {"MiniSom": needs("minisom", lambda: measures.minisom(X, side, 3, algorithm == "online"))},
        lambda model: model.quantization_error(X),
    )


@cases("method", "quantization_error", "topographic_error")
def test_map_methods(compare, data, method):
    MiniSom = pytest.importorskip("minisom").MiniSom
    X, words = data(100_000, 20)
    ours, theirs = lowdim.SelfOrganizingMap().fit(X[:2000]), MiniSom(10, 10, 20)
    theirs.get_weights()[...] = ours.weights_
    exact = getattr(theirs, method)(X)
    compare(
        f"`SelfOrganizingMap.{method}`, 10 x 10, {words}",
        partial(getattr(ours, method), X),
        {"MiniSom": partial(getattr(theirs, method), X)},
        lambda result: abs(result - exact),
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
