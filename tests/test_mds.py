import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import assert_close, centre, eigenpairs
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.metrics import pairwise_distances

from lowdim import ClassicalMDS, load, save

indefinite = pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
REAL = [
    *("braycurtis", "canberra", "chebyshev", "cityblock", "correlation", "cosine", "euclidean"),
    *("jensenshannon", "mahalanobis", "minkowski", "seuclidean", "sqeuclidean"),
]
BOOLEAN = ["dice", "hamming", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"]


def assert_embeds(model, D, cross, new):
    """The coordinates of the training points, and Gower's formula for new ones."""
    values, vectors = eigenpairs(oracles.inner_products(D), 2)
    assert_close(model.embedding_, vectors * np.sqrt(values), 1e-6)
    assert_close(model.dissimilarity_matrix_, D, 1e-12)
    expected = centre(-0.5 * cross**2, -0.5 * D**2) @ vectors / np.sqrt(values)
    assert_close(model.transform(new), expected, 1e-6)


@indefinite
@pytest.mark.parametrize("metric", REAL + BOOLEAN)
def test_every_scipy_metric(rng, metric):
    points = rng.random((460, 40)) * np.linspace(1, 3, 40)
    X, new = np.split(points < 1 if metric in BOOLEAN else points, [450])
    fitted = {
        "mahalanobis": lambda: {"VI": np.linalg.inv(np.cov(X.T))},
        "seuclidean": lambda: {"V": X.var(axis=0, ddof=1)},
    }.get(metric, dict)()
    model, D = ClassicalMDS(metric=metric).fit(X), squareform(pdist(X, metric))
    if metric == "mahalanobis":  # whitened rows have one repeated eigenvalue
        assert_close(model.dissimilarity_matrix_, D, 1e-12)
        assert_close(model.transform(X[:3]), model.embedding_[:3], 1e-7)
    else:
        assert_embeds(model, D, cdist(new, X, metric, **fitted), new)


@indefinite
@pytest.mark.parametrize(
    ("metric", "options"),
    [
        ("minkowski", {"p": 3}),
        ("euclidean", {"w": [1, 9]}),
        ("haversine", {}),
        ("l1", {}),
        (lambda x, y, power: abs(x - y).max() ** power, {"power": 0.5}),
    ],
)
def test_other_metrics_and_their_parameters(rng, metric, options):
    X, new = rng.random((40, 2)), rng.random((3, 2))
    D, cross = (
        pairwise_distances(rows, X.copy(), metric, **options)
        if metric != "euclidean"
        else cdist(rows, X, **options)
        for rows in (X, new)
    )
    assert_embeds(ClassicalMDS(metric=metric, metric_params=options).fit(X), D, cross, new)


@indefinite
def test_nan_euclidean_takes_gaps(rng):
    X = rng.random((40, 6))
    X[::3, 2] = np.nan
    D = pairwise_distances(X, metric="nan_euclidean")
    assert_embeds(ClassicalMDS(metric="nan_euclidean").fit(X), D, D[:4], X[:4])


@indefinite
@pytest.mark.parametrize("metric", ["euclidean", "cityblock", "cosine", "chebyshev"])
def test_sparse_rows(rng, metric):
    X = scipy.sparse.random(100, 900, 0.02, "csr", random_state=rng)
    D = squareform(pdist(X.toarray(), metric))
    assert_embeds(ClassicalMDS(metric=metric).fit(X), D, D[:4], X[:4])


@indefinite
@pytest.mark.parametrize("condensed", [False, True])
def test_a_mapped_matrix_is_never_copied(tmp_path, rng, condensed):
    X, new = rng.random((1500, 3)) * (3, 2, 1), rng.random((5, 3))
    D = squareform(pdist(X, "cityblock"))
    np.save(tmp_path / "distances.npy", squareform(D) if condensed else D)
    mapped = np.load(tmp_path / "distances.npy", mmap_mode="r")
    model = ClassicalMDS(metric="precomputed", memory_limit="4MB")
    assert oracles.peak_bytes(lambda: model.fit(mapped)) < 4e6 < mapped.nbytes
    cross = cdist(new, X, "cityblock")
    assert_embeds(model, D, cross, cross)


def test_ratios_past_one_are_a_warning():
    D = np.array([[0, 1, 1, 1.9], [1, 0, 1.9, 1], [1, 1.9, 0, 1], [1.9, 1, 1, 0]])
    values = np.linalg.eigvalsh(oracles.inner_products(D))
    with pytest.warns(UserWarning, match=f"add up to {values[2:].sum() / values.sum():.1%}"):
        model = ClassicalMDS(metric="precomputed").fit(D)
    assert model.explained_variance_ratio_.sum() > 1


def test_slightly_non_euclidean_distances_are_no_warning(rng):
    distances = pdist(rng.random((200, 5))).round(3)
    assert ClassicalMDS(metric="precomputed").fit(distances).explained_variance_ratio_.sum() < 1


@pytest.mark.parametrize(
    ("options", "data", "message"),
    [
        ({}, np.ones((3, 4)), "must be square"),
        ({}, np.ones(4), "4 entries.*condensed"),
        ({}, np.ones(0), "0 entries"),
        ({}, np.array([1, np.nan, 1]), "NaN at row 0, column 2"),
        ({}, np.array([[0, 1], [np.inf, 0]]), r"infinity \(inf\) at row 1, column 0"),
        ({}, np.array([1, -1, 1]), r"Negative.*X\[0, 2\] is -1"),
        ({}, np.ones((3, 3)), "from itself must be 0"),
        ({"metric": "taxi"}, np.eye(3), "metric='taxi'"),
        ({"metric": "minkowski", "metric_params": {"q": 1}}, np.eye(3), r"\['q'\]"),
        ({"metric": "mahalanobis"}, np.eye(3), "singular"),
        ({"metric": "braycurtis"}, np.diag([1, 0, 0]), "NaN.*zero or constant"),
    ],
)
def test_bad_input(options, data, message):
    with pytest.raises(ValueError, match=message):
        ClassicalMDS(**{"metric": "precomputed"} | options).fit(data)


@pytest.mark.parametrize("landmarks", [None, 20])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_sparse_matrix_must_store_every_distance(rng, layout, landmarks):
    X = rng.random((60, 2))
    X[1] = X[0]
    D = squareform(pdist(X))
    model = ClassicalMDS(metric="precomputed", n_landmarks=landmarks)

    def stored(is_kept):
        entries = D[: len(is_kept)][is_kept], np.nonzero(is_kept)
        return scipy.sparse.coo_array(entries, is_kept.shape).asformat(layout)

    is_kept = ~np.eye(60, dtype=bool)  # the zero between the two copies is stored
    assert_close(pdist(model.fit_transform(stored(is_kept))), pdist(X), 1e-7)
    assert_close(model.transform(stored(is_kept)), model.embedding_, 1e-7)
    is_kept[[7, 50], [50, 7]] = False
    with pytest.raises(ValueError, match="sparse matrix without the distance at row 7, column 50"):
        model.fit(stored(is_kept))

    is_kept = np.ones((9, 60), bool)
    assert_close(model.transform(stored(is_kept)), model.embedding_[:9], 1e-7)
    is_kept[4, 33] = False
    with pytest.raises(ValueError, match=r"at row 4, column 33.*toarray"):
        model.transform(stored(is_kept))


@pytest.mark.parametrize("options", [{}, {"n_landmarks": 20}, {"tol": 1e-3}])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sparse_training_rows_may_leave_out_their_own_zero(rng, tmp_path, options, dtype):
    D = squareform(pdist(rng.random((60, 5)))).astype(dtype)
    S = scipy.sparse.csr_array(D)
    model = ClassicalMDS(metric="precomputed", **options).fit(S)
    save(model, tmp_path / "model")
    for twin in model, load(tmp_path / "model"):
        assert_close(twin.transform(S[[9, 3, 40]]), model.transform(D[[9, 3, 40]]), 1e-6)
    D[3, 17] = 0
    with pytest.raises(ValueError, match="without the distance at row 1"):
        model.transform(scipy.sparse.csr_array(D[[9, 3]]))


def test_sparse_condensed_distances_are_refused():
    with pytest.raises(ValueError, match=r"sparse vector.*toarray"):
        ClassicalMDS(metric="precomputed").fit(scipy.sparse.coo_array([3.0, 4.0, 5.0]))


def test_bad_distances_to_new_points():
    model = ClassicalMDS(metric="precomputed").fit([3, 4, 5])
    for new, message in [
        ([[1, -2, 1]], "Negative"),
        ([[1, 2]], "2 features"),
        ([[1, np.inf, 1]], "inf"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.transform(new)
