"""Landmark fits beside one row that dwarfs the rest, for matrices that the landmarks can span."""

import dask.array as da
import numpy as np
import oracles
import pytest
from scipy.spatial.distance import cdist

from lowdim import ClassicalMDS, KernelPCA
from lowdim.gram import full_check
from lowdim.gram.request import Request

pytestmark = pytest.mark.filterwarnings("ignore:.*negative eigenvalues")

SIZE = 500
OUTLIER = 17


def table(size, dtype=np.float64):
    X = np.random.default_rng(1).standard_normal((SIZE, 6))
    X[OUTLIER] = size
    return X.astype(dtype)


@pytest.fixture(params=[False, True], ids=["missed", "drawn"])
def outlier_drawn(request, monkeypatch):
    """Decides whether the outlier is a candidate for the landmarks."""
    original = Request.draw

    def draw(self, count):
        numbers = original(self, count)
        numbers = numbers[numbers != OUTLIER]
        return np.sort(np.r_[numbers[1:], OUTLIER]) if request.param else numbers

    monkeypatch.setattr(Request, "draw", draw)


def assert_exact(model, scores, A, get=np.asarray, rtol=1e-8):
    """To the rounding of A in float64, or of the results, with residuals that do not flatter."""
    assert model.method_ == "landmarks"
    values = get(model.eigenvalues_)
    expected = np.linalg.eigvalsh(A)[::-1][: len(values)]
    slack = 32 * np.finfo(float).eps * expected[0]
    np.testing.assert_allclose(values, expected, max(rtol, np.finfo(values.dtype).eps), slack)
    scores = get(scores).astype(float)
    np.testing.assert_allclose((scores**2).sum(axis=0), values, 1e-6, slack)
    true = oracles.residuals(A, values, scores / np.sqrt(values))
    assert (true < 3 * get(model.residuals_)).all()


@pytest.mark.parametrize(
    ("size", "dtype", "center"),
    [(30, "f8", True), (200, "f8", True), (100, "f8", False), (100, "f4", True)],
)
def test_a_polynomial_kernel(library, outlier_drawn, size, dtype, center):
    X = table(size, dtype)
    model = KernelPCA(5, kernel="poly", center=center, n_landmarks=100, random_state=0)
    scores = model.fit_transform(library.put(X))
    A = oracles.kernel(X.astype(float), kernel="poly")
    assert_exact(model, scores, oracles.centre(A) if center else A, library.get)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_distances_that_are_not_euclidean(library, outlier_drawn, dtype):
    X = table(1000, dtype)
    model = ClassicalMDS(4, metric="sqeuclidean", n_landmarks=100, random_state=0)
    scores = model.fit_transform(library.put(X))
    A = oracles.inner_products(cdist(X, X, "sqeuclidean"))
    # The outlier's own entry is a quartic, extrapolated from rounded entries 1,000 spreads away.
    assert_exact(model, scores, A, library.get, rtol=1e-5)


@pytest.mark.host_only
@pytest.mark.parametrize("form", ["mapped", "dask"])
def test_scores_that_are_made_later(tmp_path, monkeypatch, form):
    monkeypatch.setattr(full_check, "_QUICK_WORK", 0)
    X = table(100)
    np.save(tmp_path / "rows.npy", X)
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = KernelPCA(5, kernel="poly", n_landmarks=100, random_state=0)
    model.fit(da.from_array(X, (200, -1)) if form == "dask" else rows)
    scores = np.r_[model.transform(X[:OUTLIER]), model.transform(X[OUTLIER : OUTLIER + 1])]
    scores = np.r_[scores, model.transform(X[OUTLIER + 1 :])]
    assert_exact(model, scores, oracles.centre(oracles.kernel(X, kernel="poly")))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_tidy_rows_take_no_further_pass(dtype, kernel):
    assert KernelPCA(5, kernel=kernel, n_landmarks=60).fit(table(0, dtype)).n_passes_ == 2
