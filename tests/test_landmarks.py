import pickle

import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import KERNELS, assert_close, centre, peak_bytes
from scipy.spatial.distance import pdist, squareform

from lowdim import ClassicalMDS, KernelPCA

pytestmark = pytest.mark.filterwarnings("ignore:.*negative eigenvalues")


@pytest.fixture
def X(rng):
    return rng.standard_normal((1200, 6)) * np.geomspace(1.5, 0.3, 6) + 0.5


def check(model, data, A, worst, library=None):
    """The error is small, is the one reported, and leaves the scores centred and orthogonal."""
    put, get = (library.put, library.get) if library else (np.asarray, np.asarray)
    scores = get(model.fit_transform(put(data) if library else data))
    assert model.method_ == "landmarks"
    values, reported = oracles.wide(get(model.eigenvalues_)), get(model.residuals_)
    vectors, rounding = scores / np.sqrt(values), 2e-4 if scores.dtype == "float32" else 1e-7
    measured = oracles.residuals(A, values, vectors)
    assert measured.max() < worst
    assert (measured <= 1.5 * reported + rounding).all()
    assert (reported <= 3 * measured + rounding).all()
    np.testing.assert_allclose(values, oracles.eigenvalues(A, len(values)), worst)
    np.testing.assert_allclose(get(model.explained_variance_ratio_), values / A.trace(), 0.1)
    assert_close(vectors.T @ vectors, np.eye(len(values)), rounding)
    if getattr(model, "center", True):
        assert np.abs(vectors.sum(axis=0)).max() < rounding * len(vectors) ** 0.5
    assert (oracles.peak_signs(scores) == 1).all()
    return scores


@pytest.mark.parametrize("kernel", KERNELS[:4])
@pytest.mark.parametrize("center", [True, False])
def test_kernels(library, dtype, X, kernel, center):
    X, options = X.astype(dtype), {"kernel": kernel, "gamma": 0.05}
    K, model = oracles.kernel(X, **options), KernelPCA(3, n_landmarks=250, center=center, **options)
    scores = check(model, X, centre(K) if center else K, 0.05, library)
    assert scores.dtype == dtype
    assert_close(library.get(model.transform(library.put(X[:50]))), scores[:50], 1e-5)


def test_a_kernel_of_low_rank_is_exact_and_linear_ones_need_no_landmarks(X):
    model = KernelPCA(4, kernel="poly", degree=2, n_landmarks=100)
    check(model, X, centre(oracles.kernel(X, kernel="poly", degree=2)), 1e-9)
    assert KernelPCA(2, n_landmarks=9).fit(X).method_ == "pca"
    assert KernelPCA(2, kernel="rbf", n_landmarks=5000).fit(X).residuals_.max() < 1e-8


def test_the_nystrom_formula_on_the_landmarks_it_chose(X):
    model = KernelPCA(3, kernel="rbf", n_landmarks=40, center=False, device="cpu").fit(X)
    assert model.method_ == "landmarks"
    landmarks = model._projector.anchors.chosen
    C = oracles.kernel(X, landmarks)
    values, vectors = oracles.eigenpairs(C @ np.linalg.solve(oracles.kernel(landmarks), C.T), 3)
    assert_close(model.transform(X), vectors * np.sqrt(values), 1e-7)


@pytest.mark.parametrize("form", ["rows", "square", "condensed"])
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev"])
def test_metrics(library, X, form, metric):
    D = squareform(pdist(X, metric))
    data = {"rows": X, "square": D, "condensed": squareform(D)}[form]
    metric = metric if form == "rows" else "precomputed"
    model = ClassicalMDS(metric=metric, n_landmarks=150, memory_limit="2200kB")
    scores = check(model, data, oracles.inner_products(D), 0.06, library)
    new = library.put((X if form == "rows" else D)[:30])
    assert_close(library.get(model.transform(new)), scores[:30], 1e-9)


def test_precomputed_sparse_and_callable(X, rng):
    K = oracles.kernel(X, gamma=0.05)
    check(KernelPCA(2, kernel="precomputed", n_landmarks=200), K, centre(K), 0.02)
    sparse = scipy.sparse.random_array((900, 200), density=0.03, rng=rng) * 0.8 ** np.arange(200)
    check(KernelPCA(2, kernel="rbf", n_landmarks=90), sparse, centre(oracles.kernel(sparse)), 0.01)
    model = KernelPCA(2, kernel=lambda x, y: (x @ y) ** 2, n_landmarks=50)
    check(model, X[:150], centre((X[:150] @ X[:150].T) ** 2), 1e-6)


def test_more_landmarks_give_less_error(X):
    fits = [KernelPCA(3, kernel="rbf", n_landmarks=count).fit(X) for count in (20, 100, 500)]
    assert {model.method_ for model in fits} == {"landmarks"}
    errors = [model.residuals_.max() for model in fits]
    assert errors[0] > 3 * errors[1] > 9 * errors[2]


@pytest.mark.parametrize("gamma", [1e-4, 0.02])
def test_landmarks_that_are_all_but_dependent(dtype, X, gamma):
    X = X[:, :2].astype(dtype)
    A = centre(oracles.kernel(X, gamma=gamma))
    model = KernelPCA(30, kernel="rbf", gamma=gamma, n_landmarks=400).fit(X)
    assert model.method_ == "landmarks"
    assert_close(
        model.eigenvalues_, oracles.eigenvalues(A, 30), 2e-5 if dtype == "float32" else 1e-7
    )
    assert_close(
        model.set_params(n_components=2).fit(X).eigenvalues_,
        oracles.eigenvalues(A, 2),
        2 * oracles.TOL[dtype],
    )


def test_degenerate_rows(X):
    for model in (KernelPCA(2, kernel="rbf"), ClassicalMDS(metric="cityblock")):
        assert not model.set_params(n_landmarks=20).fit_transform(np.full((300, 4), 3.0)).any()
        scores = model.fit_transform(np.tile(X[:2], (150, 1)))
        assert model.method_ == "landmarks"
        assert scores[:, 0].all()
        assert not scores[:, 1].any()
        with pytest.raises(ValueError, match="n_landmarks=2 cannot give n_components=2"):
            model.set_params(n_landmarks=2).fit(X)


def test_a_large_offset_changes_nothing(X):
    near, far = (
        KernelPCA(2, kernel="rbf", n_landmarks=60).fit_transform(np.tile(X, 3) + shift)
        for shift in (0, 1e7)
    )
    assert_close(far, near, 1e-6)


@pytest.mark.host_only
@pytest.mark.parametrize(
    "model",
    [
        KernelPCA(2, kernel="rbf", n_landmarks=60),
        ClassicalMDS(metric="cityblock", n_landmarks=60),
        ClassicalMDS(),
    ],
    ids=str,
)
def test_a_mapped_array_leaves_nothing_for_each_row(tmp_path, rng, model):
    np.save(tmp_path / "rows.npy", rng.standard_normal((400_000, 5)) * [1, 0.7, 0.2, 0.1, 0.1])
    X = np.load(tmp_path / "rows.npy", mmap_mode="r")
    assert peak_bytes(lambda: model.set_params(memory_limit="4MB").fit(X)) < 4e6
    assert model.method_ == ("landmarks" if model.n_landmarks else "pca")
    scores = model.transform(X)
    if isinstance(model, ClassicalMDS):
        assert_close(model.embedding_, scores, 1e-12)
    if model.n_landmarks:
        assert len(pickle.dumps(model)) < 2e4
    assert_close((scores**2).sum(axis=0), model.eigenvalues_, 1e-8)
