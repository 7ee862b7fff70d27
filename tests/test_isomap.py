import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import TOL, assert_close, peak_bytes
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn import manifold
from sklearn.neighbors import kneighbors_graph

from lowdim import Isomap
from lowdim.datasets import swiss_roll

pytestmark = pytest.mark.filterwarnings("ignore:.*negative eigenvalues")


def geodesics(X, count):
    D = cdist(X, X)
    D[np.sort(D, axis=1)[:, count : count + 1] < D] = np.inf
    return shortest_path(D, directed=False)


@pytest.fixture(scope="module")
def roll():
    return swiss_roll(900, noise=0.05, random_state=0)[0]


@pytest.mark.parametrize("kind", ["roll", "noise"])
def test_against_dense(library, dtype, roll, rng, kind):
    X = (roll if kind == "roll" else rng.standard_normal((800, 20))).astype(dtype)
    D, model = geodesics(oracles.wide(X), 9), Isomap(n_neighbors=9, n_components=3)
    scores, A = library.get(model.fit_transform(library.put(X))), oracles.inner_products(D)
    values = library.get(model.eigenvalues_)
    assert scores.dtype == dtype
    np.testing.assert_allclose(values, oracles.eigenvalues(A, 3), TOL[dtype])
    assert (
        oracles.residuals(A, values, scores / np.sqrt(values))
        < TOL[dtype] + 1e-6 * (dtype == "float32") * values[0] / values
    ).all()
    assert (oracles.peak_signs(scores) == 1).all()
    assert_close(library.get(model.dist_matrix_), D, 1e-7 if dtype == "float32" else 1e-14)
    assert_close(library.get(model.transform(library.put(X[:40]))), scores[:40], 2 * TOL[dtype])


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 8},
        {"n_neighbors": None, "radius": 4.5},
        {"n_neighbors": 8, "p": 1},
        {"n_neighbors": 8, "metric": "canberra"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*(pieces|connected components|sparsity structure)")
def test_scikit_learns_results(roll, options):
    ours, theirs = Isomap(**options), manifold.Isomap(eigen_solver="dense", **options)
    assert_close(ours.fit_transform(roll[:600]), theirs.fit_transform(roll[:600]), 1e-7)
    assert_close(ours.transform(roll[600:]), theirs.transform(roll[600:]), 1e-7)
    assert ours.reconstruction_error() == pytest.approx(theirs.reconstruction_error(), rel=1e-7)
    assert_close(ours.kernel_pca_.eigenvalues_, theirs.kernel_pca_.eigenvalues_, 1e-8)
    assert ours.nbrs_.n_samples_fit_ == 600


def test_precomputed_and_sparse(roll):
    expected = Isomap(n_neighbors=8).fit(roll)
    D, graph = cdist(roll, roll), kneighbors_graph(roll, 10, mode="distance")
    for data, metric in [
        (D, "precomputed"),
        (graph, "precomputed"),
        (scipy.sparse.csr_array(roll), "euclidean"),
    ]:
        assert_close(
            Isomap(n_neighbors=8, metric=metric).fit_transform(data), expected.embedding_, 1e-7
        )
    model = Isomap(n_neighbors=8, metric="precomputed").fit(D)
    assert_close(
        model.transform(cdist(roll[:5] + 0.2, roll)), expected.transform(roll[:5] + 0.2), 1e-7
    )


def test_a_large_offset_row_order_and_later_changes_to_the_rows(rng):
    X = rng.standard_normal((120, 20)) + 1e8
    model, order, given = Isomap(), rng.permutation(120), X.copy()
    scores = model.fit_transform(given)
    given[...] = 0
    assert_close(scores, Isomap().fit_transform(X - 1e8), 1e-9)
    assert_close(model.transform(X), scores, 1e-9)
    assert_close(Isomap().fit_transform(X[order]), scores[order], 1e-9)


def test_copies_of_a_row_are_no_distance_apart(roll):
    X = np.vstack([roll[:300], np.tile(roll[0], (7, 1))])
    D = Isomap(n_neighbors=4).fit(X).dist_matrix_
    assert not D[300:, 300:].any()
    assert not D[0, 300:].any()


@pytest.mark.parametrize("count", [2, 30])
def test_pieces_are_joined_where_they_are_closest(rng, count):
    X = rng.standard_normal((count * 8, 2)) + 100 * np.arange(count).repeat(8)[:, None]
    with pytest.warns(UserWarning, match=f"has {count} pieces"):
        model = Isomap(n_neighbors=7).fit(X)
    assert np.isfinite(model.dist_matrix_).all()
    assert (model.dist_matrix_ >= cdist(X, X) * (1 - 1e-12)).all()
    assert model.dist_matrix_[:8, 8:16].min() == pytest.approx(cdist(X[:8], X[8:16]).min())


@pytest.mark.filterwarnings("ignore:.*pieces")
def test_training_rows_with_tied_neighbours_keep_their_places(rng):
    X, model = np.round(rng.standard_normal((300, 5))), Isomap(n_neighbors=4)
    assert_close(model.fit(X).transform(X), model.embedding_, 1e-7)


def test_landmarks(library, dtype):
    X, position = swiss_roll(2500, noise=0.05, dtype=dtype, random_state=0)
    model = Isomap(n_neighbors=10, n_landmarks=60)
    scores, values = (
        library.get(model.fit_transform(library.put(X))),
        library.get(model.eigenvalues_),
    )
    A = oracles.inner_products(
        shortest_path(kneighbors_graph(X, 10, mode="distance"), directed=False)
    )
    measured = oracles.residuals(A, values, scores / np.sqrt(values))
    assert model.method_ == "landmarks"
    assert (measured < 0.03).all()
    assert (measured < 2 * library.get(model.residuals_)).all()
    assert abs(np.corrcoef(position**2, scores[:, 0])[0, 1]) > 0.999
    assert_close(library.get(model.transform(library.put(X[:99]))), scores[:99], 1e-5)


@pytest.mark.host_only
def test_half_a_matrix_is_all_it_holds():
    X = swiss_roll(3000, random_state=0)[0]
    model = Isomap(n_neighbors=10, memory_limit="60MB")
    assert peak_bytes(lambda: model.fit(X)) < 60e6
    assert model.method_ == "stored"
    with pytest.raises(MemoryError, match="set n_landmarks"):
        Isomap(memory_limit="30MB").fit(X)


def test_bad_input(roll):
    with pytest.raises(ValueError, match="Row 1 of X has no training row within radius=5"):
        Isomap(n_neighbors=None, radius=5).fit(roll).transform([roll[0], [99, 99, 99]])
    with pytest.raises(ValueError, match="n_neighbors=10 is more than the 9 others"):
        Isomap(n_neighbors=10).fit(roll[:10])
    with pytest.raises(ValueError, match="set the other to None"):
        Isomap(radius=2).fit(roll)
