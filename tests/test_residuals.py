"""`residuals_` of the linear-time routes against the whole matrix, where rare rows carry them."""

import dask.array as da
import numpy as np
import oracles
import pytest
import scipy.sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from lowdim import ClassicalMDS, Isomap, KernelPCA
from lowdim.gram import full_check, landmark_route
from lowdim.gram.pool import Pool

pytestmark = pytest.mark.filterwarnings("ignore:.*negative eigenvalues")

SIZE = 2000


@pytest.fixture
def checks(monkeypatch):
    """The checks that fits have made, beyond the one on a uniform sample."""
    made = []

    def watch(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (made.append(name), original(*given))[1])

    watch(landmark_route, "fully_checked")
    watch(Pool, "by_defects")
    watch(Pool, "by_leverage")
    return made


@pytest.fixture
def sampled(monkeypatch):
    """As if the tables were too large to be checked in full."""
    monkeypatch.setattr(full_check, "_QUICK_WORK", 0)


def heavy_tails(rng):
    X = rng.standard_t(2, (SIZE, 20))
    model = KernelPCA(4, kernel="poly", gamma=0.01, n_landmarks=60)
    return X, model, oracles.centre(oracles.kernel(X, kernel="poly", gamma=0.01))


def heavy_tails_uncentred(rng):
    X = rng.standard_t(2, (SIZE, 8))
    model = KernelPCA(4, kernel="poly", center=False, n_landmarks=50)
    return X, model, oracles.kernel(X, kernel="poly")


def a_rare_feature(rng):
    """The landmarks span all rows but three, which are near the others and no larger."""
    X = rng.standard_normal((SIZE, 5))
    X[:, -1] = 0.5 * (np.arange(SIZE) % 700 == 9)
    model = KernelPCA(4, kernel="poly", degree=2, n_landmarks=30)
    return X, model, oracles.centre(oracles.kernel(X, kernel="poly", degree=2))


def isolated_rows(rng):
    X = rng.standard_normal((SIZE, 2))
    X[[9, 1500]] = [[100, 0], [0, -80]]
    model = KernelPCA(4, kernel="rbf", gamma=0.1, n_landmarks=45)
    return X, model, oracles.centre(oracles.kernel(X, gamma=0.1))


def a_narrow_kernel(rng):
    X = rng.random((SIZE, 2))
    model = KernelPCA(20, kernel="rbf", gamma=5000, n_landmarks=100)
    return X, model, oracles.centre(oracles.kernel(X, gamma=5000))


def an_outlier(rng):
    X = rng.standard_normal((SIZE, 2))
    X[1205, 0] = 1e12
    model = ClassicalMDS(4, metric="cityblock", n_landmarks=100)
    return X, model, oracles.inner_products(cdist(X, X, "cityblock"))


CASES = [
    heavy_tails,
    heavy_tails_uncentred,
    a_rare_feature,
    isolated_rows,
    a_narrow_kernel,
    an_outlier,
]


def ratios(model, scores, A, get=np.asarray):
    """The true residuals over the reported ones."""
    assert model.method_ == "landmarks"
    values = get(model.eigenvalues_)
    kept = values > 0
    true = oracles.residuals(A, values[kept], get(scores)[:, kept] / np.sqrt(values[kept]))
    return true / get(model.residuals_)[kept]


def assert_honest(found):
    assert found.max() < 2
    assert found.min() > 1 / 4


@pytest.mark.parametrize("case", CASES)
def test_a_sample_finds_the_rows_that_landmarks_miss(library, rng, sampled, checks, case):
    X, model, A = case(rng)
    scores = model.fit_transform(library.put(X))
    assert checks == ["by_defects"]
    assert_honest(ratios(model, scores, A, library.get))


@pytest.mark.host_only
@pytest.mark.parametrize("case", [heavy_tails, a_rare_feature, an_outlier])
@pytest.mark.parametrize("form", ["mapped", "dask", "sparse"])
def test_the_sample_is_of_all_batches_and_chunks(tmp_path, rng, sampled, checks, case, form):
    X, model, A = case(rng)
    if form == "mapped":
        np.save(tmp_path / "rows.npy", X)
        X = np.load(tmp_path / "rows.npy", mmap_mode="r")
        model.set_params(memory_limit=52 * model.n_landmarks**2 + 700_000)
    else:
        X = da.from_array(X, (300, -1)) if form == "dask" else scipy.sparse.csr_array(X)
    model.fit(X)
    assert checks == ["by_defects"]
    assert_honest(ratios(model, model.transform(X), A))


@pytest.mark.host_only
def test_bounds_on_the_defects_give_the_sample_of_the_true_ones(rng, sampled, monkeypatch):
    samples, original = [], Pool.by_defects
    monkeypatch.setattr(
        Pool, "by_defects", lambda *given: (samples.append(given[-1]), original(*given))[1]
    )
    X = rng.standard_normal((20_000, 3))
    model = KernelPCA(2, kernel="rbf", center=False, n_landmarks=160, tol=1e-4).fit(X)
    landmarks = model._projector.anchors.chosen
    columns = oracles.kernel(landmarks, X)
    defects = 1 - (columns * np.linalg.solve(oracles.kernel(landmarks), columns)).sum(axis=0)
    (sample,) = samples
    winners = np.argsort(-defects / sample.lottery.draws(0, len(X)))[: sample.lottery.size]
    assert np.isin(winners, sample.numbers).all()
    np.testing.assert_allclose(sample.figures[:, 0], defects[sample.numbers], 0.01, 1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_small_matrix_is_checked_in_full(library, rng, checks, case):
    X, model, A = case(rng)
    scores = model.fit_transform(library.put(X))
    assert checks == ["fully_checked"]
    found = ratios(model, scores, A, library.get)
    assert found.max() < 1.001
    assert found.min() > 0.8  # the rounding floor is added


def test_one_stray_entry_of_a_precomputed_matrix_shows(library, rng, sampled, checks):
    D = cdist(*[rng.standard_normal((600, 3))] * 2)
    D[17, 400] = D[400, 17] = 50
    model = ClassicalMDS(metric="precomputed", n_landmarks=20)
    scores = model.fit_transform(library.put(D))
    assert checks == ["fully_checked"]
    found = ratios(model, scores, oracles.inner_products(D), library.get)
    np.testing.assert_allclose(found, 1, 1e-6)


def test_isomap_checks_a_far_row(rng, checks):
    X = rng.standard_normal((1000, 2))
    X[5, 0] = 1e4
    model = Isomap(n_neighbors=8, n_landmarks=30)
    scores = model.fit_transform(X)
    D = shortest_path(kneighbors_graph(X, 8, mode="distance"), directed=False)
    assert checks == ["by_defects"]
    assert_honest(ratios(model, scores, oracles.inner_products(D)))


@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, (30_000, -1))])
@pytest.mark.parametrize("spread", [0, 0.01])
@pytest.mark.parametrize("width", [1, 2])
def test_fourier_components_that_live_on_rare_rows(rng, checks, form, spread, width):
    """Rows repeat, so the whole matrix is that of the distinct ones, with their counts."""
    common = spread * rng.standard_normal((200, width))
    distinct = np.r_[common, 1 + rng.standard_normal((6, width))]
    places = np.r_[np.arange(len(distinct)), rng.integers(len(common), size=100_000)]
    counts, X = np.bincount(places), distinct[places]
    model = KernelPCA(4, kernel="rbf", gamma=0.5, method="fourier", tol=1e-4)
    scores = np.asarray(model.fit_transform(form(X)))[: len(distinct)]
    vectors = scores / np.sqrt(model.eigenvalues_)
    centred = vectors - np.average(vectors, 0, counts)
    images = np.expm1(-0.5 * cdist(distinct, distinct, "sqeuclidean")) * counts @ centred
    errors = images - np.average(images, 0, counts) - vectors * model.eigenvalues_
    assert set(checks) == {"by_leverage"}
    assert (np.sqrt(counts @ errors**2) / model.eigenvalues_ < 2 * model.residuals_).all()


def test_fourier_components_that_are_spread_out_take_no_further_pass(rng, checks):
    model = KernelPCA(4, kernel="rbf", method="fourier").fit(rng.random((100_000, 2)))
    assert (model.n_passes_, checks) == (3, [])
