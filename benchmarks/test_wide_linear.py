"""PCA, the standardizer and LDA, on many shapes."""

from functools import partial

import measures
import numpy as np
import pandas as pd
from measures import gap, wide
from shapes import M, cases, compare_method, head
from sklearn import decomposition, preprocessing
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as TheirLDA
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import lowdim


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
