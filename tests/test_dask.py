"""Dask arrays on a real cluster. The oracle is the fit in one process, or dense algebra."""

import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import libraries
import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.sparse
from distributed import get_task_stream, wait
from oracles import assert_close
from sklearn.base import clone
from sklearn.covariance import OAS
from sklearn.pipeline import make_pipeline
from spies import calls_of

import lowdim
from lowdim import PCA, ClassicalMDS, KernelPCA, KMeans, SelfOrganizingMap, Standardizer
from lowdim import LinearDiscriminantAnalysis as LDA
from lowdim.blocks.cluster import tasks
from lowdim.blocks.cluster.rows import SpreadRows
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.gram.bands import band, band_product
from lowdim.gram.kernels import KernelChoice
from lowdim.solvers.moments import Sum
from lowdim.solvers.pca import by_operator, by_scatter

pytestmark = pytest.mark.host_only

X, POSITION = lowdim.datasets.swiss_roll(3000, noise=0.05, random_state=0)
Y = np.array(["inner", "middle", "outer"])[np.digitize(POSITION, [8, 11])]
WEIGHTS = np.random.default_rng(0).integers(4, size=len(X))
UNEVEN = (0, 700, 1, 0, 1299, 40, 960, 0)
RBF = {"kernel": "rbf", "gamma": 0.02}
LINEAR_TIME = [
    PCA(2, whiten=True),
    Standardizer(),
    LDA(),
    LDA(shrinkage="auto", within="balanced"),
    KMeans(5, n_init=2, random_state=0),
    KMeans(4, init=np.r_[X[:3], [[1e3, 0, 0]]]),  # one cluster starts empty
    SelfOrganizingMap((3, 4), n_epochs=3),
    SelfOrganizingMap((2, 3), metric="cosine", n_epochs=2),
    ClassicalMDS(),
    ClassicalMDS(metric="cityblock", n_landmarks=80),
    ClassicalMDS(metric="braycurtis", n_landmarks=30),
    KernelPCA(2, kernel="cosine"),
    KernelPCA(3, method="fourier", **RBF),
    KernelPCA(3, n_landmarks=100, **RBF),
]
EXACT = [KernelPCA(3, method="streamed", **RBF), ClassicalMDS(metric="cityblock")]


def chunked(array=X, sizes=UNEVEN):
    return da.from_array(array, (sizes, *array.shape[1:]))


def unknown(array):
    return array[array[:, 0] > -99]


def assert_same_fit(actual, expected, tol=1e-7):
    names = [name for name in vars(expected) if name.endswith("_") and name != "residuals_"]
    for name in names:
        ours, theirs = np.asarray(getattr(actual, name)), np.asarray(getattr(expected, name))
        if theirs.dtype.kind == "f":
            assert ours.dtype == theirs.dtype
            assert_close(ours, theirs, tol)
        elif name not in ("n_passes_", "method_"):
            assert np.array_equal(ours, theirs), name


@pytest.mark.filterwarnings("ignore:The distances are not Euclidean")
@pytest.mark.parametrize("model", LINEAR_TIME + EXACT, ids=str)
def test_a_fit_equals_that_of_one_process(client, model, monkeypatch):
    crews = calls_of(monkeypatch, SpreadRows, "crew")
    if model in LINEAR_TIME:
        monkeypatch.delattr(SpreadRows, "gathered")
        monkeypatch.delattr(SpreadRows, "crew")
        monkeypatch.setattr(Rows, "gathered", lambda rows: rows if not rows.is_spread else 1 / 0)
    local, spread, rows = clone(model), clone(model), chunked().persist()
    expected, scores = local.fit_transform(X, Y), spread.fit_transform(rows, chunked(Y, 1000))
    assert bool(crews) == (model in EXACT)
    assert_same_fit(spread, local)
    for result in (scores, spread.transform(rows), local.transform(rows)):
        assert result.chunks[0] == UNEVEN
        assert_close(result.compute(), expected, 1e-7)
    assert_close(pickle.loads(pickle.dumps(spread)).transform(X[:9]), expected[:9], 1e-6)


METHODS = [
    *((PCA(2), name) for name in ("transform", "hotelling_t2", "reconstruction_error")),
    *((PCA(2), name) for name in ("score_samples", "score")),
    *((model, "inverse_transform") for model in (PCA(), Standardizer())),
    *((LDA(), name) for name in ("predict", "predict_proba", "decision_function", "score")),
    *((KMeans(3, random_state=0), name) for name in ("predict", "transform", "score")),
    *((SelfOrganizingMap((2, 2)), f"{name}_error") for name in ("quantization", "topographic")),
    (KernelPCA(3, fit_inverse_transform=True, **RBF), "inverse_transform"),
    (lowdim.Isomap(n_neighbors=12), "transform"),
]


@pytest.mark.filterwarnings("ignore:The distances along")
@pytest.mark.parametrize(("model", "method"), METHODS, ids=str)
def test_every_method_takes_a_dask_array(client, model, method, dtype):
    rows = X.astype(dtype)
    call = getattr(clone(model).fit(rows[:300], Y[:300]), method)
    given = [Y] * (method == "score")
    expected, result = call(rows, *given), call(unknown(chunked(rows)), *given)
    if isinstance(expected, np.ndarray):
        declared, result = result.dtype, result.compute()
        assert declared == result.dtype == expected.dtype
    if method == "predict":
        assert np.array_equal(result, expected)
    else:
        assert_close(result, expected, oracles.TOL[dtype])


def test_transform_computes_nothing_until_asked():
    def refuse(*_, **__):
        raise AssertionError("it computed")

    rows, model = unknown(chunked()), make_pipeline(Standardizer(), PCA(2)).fit(X)
    with dask.config.set(scheduler=refuse):
        scores = model.transform(rows)
    assert_close(scores.compute(), model.transform(X), 1e-12)


FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
LAYOUTS = {
    "columns": lambda: da.from_array(X, (700, 2)),
    "one chunk": lambda: da.from_array(X, -1),
    "tiny chunks": lambda: da.from_array(X, (20, 3)),
    "unknown": lambda: unknown(da.from_array(X, (700, 1))),
    "masked": lambda: da.ma.masked_less(chunked(), -99),
    "frame": lambda: dd.from_pandas(FRAME.astype({"b": "Float64"}), 5),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_chunks(client, layout):
    rows = LAYOUTS[layout]()
    model = PCA(2)
    scores, (variances, axes) = model.fit_transform(rows), oracles.principal_axes(X, 2)
    assert_close(model.explained_variance_, variances, 1e-10)
    assert_close(scores.compute(), oracles.centred_rows(X) @ axes.T, 1e-10)
    assert list(getattr(model, "feature_names_in_", "abc")) == ["a", "b", "c"]


def test_columns_of_a_frame_as_labels_and_weights(client):
    table = dd.from_pandas(FRAME.assign(y=Y, w=WEIGHTS), 4)
    table, kept = table[table.a < 9], X[:, 0] < 9
    model = LDA().fit(table[["a", "b", "c"]], table.y, table.w)
    assert_same_fit(model, LDA().fit(FRAME[kept], Y[kept], WEIGHTS[kept]))


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
@pytest.mark.parametrize("model", [PCA(2), LINEAR_TIME[4], LINEAR_TIME[-2], EXACT[0]], ids=str)
def test_without_a_cluster(scheduler, model, capsys):
    rows = X.astype("float32")
    with dask.config.set(scheduler=scheduler):
        assert_same_fit(clone(model).fit(chunked(rows)), clone(model).fit(rows), 2e-5)


@pytest.mark.parametrize("model", [PCA(2), LDA(), KMeans(3, random_state=0)], ids=str)
@pytest.mark.parametrize("weights", [WEIGHTS, chunked(WEIGHTS / 2, 999), 2], ids=type)
def test_weights(client, model, weights):
    spread = clone(model).fit(chunked(), Y, sample_weight=weights)
    assert_same_fit(spread, clone(model).fit(X, Y, sample_weight=weights))


@pytest.mark.parametrize("model", [PCA(2), LDA(), Standardizer()], ids=str)
def test_partial_fit_mixes_dask_and_numpy(client, model):
    batched = clone(model).partial_fit(X[:500], Y[:500])
    assert_same_fit(batched.partial_fit(chunked(X[500:], 900), Y[500:]), clone(model).fit(X, Y))


@pytest.mark.parametrize(
    ("shape", "count", "scales", "route"),
    [
        ((40, 90), None, 0.1, (by_scatter, "solve")),
        ((60, 2500), 3, 1e-9, (by_operator, "solve")),
        ((500, 3), 3, 1e-9, (by_scatter, "_rotated_root")),
    ],
    ids=["wide", "by the operator", "by a second pass"],
)
def test_the_routes_of_pca(client, rng, monkeypatch, shape, count, scales, route):
    taken = calls_of(monkeypatch, *route)
    rows = rng.standard_normal(shape) * np.geomspace(1, scales, shape[1])
    rows = rows @ np.linalg.qr(rng.standard_normal((3, 3)))[0] if shape[1] == 3 else rows
    model, (variances, axes) = (
        PCA(count).fit(chunked(rows, 25)),
        oracles.principal_axes(rows, count),
    )
    assert taken
    rank = min(len(variances), shape[0] - 1)
    assert_close(model.explained_variance_[:rank] / variances[:rank], np.ones(rank), 1e-6)
    assert_close(model.components_[:rank], axes[:rank], 1e-6)
    assert not model.explained_variance_[rank:].any()


def test_results_for_each_row_stay_lazy_and_models_save(client, tmp_path):
    for model, name in [
        (KMeans(3, random_state=0), "labels_"),
        (ClassicalMDS(), "embedding_"),
        (KernelPCA(2, n_landmarks=50, **RBF), "eigenvectors_"),
        (EXACT[0], "X_fit_"),
    ]:
        spread, local = clone(model).fit(chunked()), clone(model).fit(X)
        assert_close(getattr(spread, name).compute(), getattr(local, name), 1e-7)
        lowdim.save(spread, tmp_path / "model")
        assert_close(lowdim.load(tmp_path / "model").transform(X[:9]), local.transform(X[:9]), 1e-6)


@pytest.mark.parametrize("model", [*LINEAR_TIME[:3], *LINEAR_TIME[4::2], EXACT[0]], ids=str)
def test_the_first_nan_is_reported_with_its_row(client, model):
    rows = X.copy()
    rows[[1777, 2900], [2, 0]] = np.nan
    with pytest.raises(ValueError, match="NaN at row 1777, column 2"):
        clone(model).fit(chunked(rows, 100).persist(), Y)


def test_other_faults_name_their_place(client):
    rows, model = X.copy(), PCA(2).fit(X)
    rows[2010, 1] = np.inf
    with pytest.raises(ValueError, match=r"X contains infinity \(inf\) at row 2010, column 1"):
        model.transform(chunked(rows)).compute()
    with pytest.raises(ValueError, match=r"X \(chunk 2\) contains .* at row 10,"):
        model.transform(unknown(chunked(rows, 1000))).compute()
    with pytest.raises(ValueError, match="sample_weight is inf at row 2010"):
        PCA().fit(chunked(), sample_weight=abs(rows[:, 1]))
    with pytest.raises(ValueError, match="y is inf at row 2010"):
        LDA().fit(chunked(), rows[:, 1].round())
    with pytest.raises(ValueError, match=r"y has shape \(5,\), but needs one value for each row"):
        LDA().fit(chunked(), Y[:5])
    with pytest.raises(ValueError, match="0 sample"):
        KMeans(1).fit(chunked()[chunked()[:, 0] > 99])
    with pytest.raises(ValueError, match="Column 'y' of X has dtype"):
        PCA().fit(dd.from_pandas(FRAME.assign(y=Y), 2))


@pytest.mark.parametrize(
    "call",
    [
        lowdim.Isomap().fit,
        SelfOrganizingMap(algorithm="online").fit,
        ClassicalMDS(metric="precomputed").fit,
        KernelPCA(kernel="precomputed").fit,
        KernelPCA(2, method="stored").fit,
        KernelPCA(2, fit_inverse_transform=True).fit,
        lambda rows: LDA(covariance_estimator=OAS()).fit(rows, Y),
        lambda rows: PCA().fit(rows.map_blocks(scipy.sparse.csr_matrix)),
        lowdim.gram_matrix,
        lowdim.center_gram,
        lambda rows: lowdim.gram_product(X, rows),
    ],
)
def test_what_cannot_be_distributed_names_the_way_out(call):
    with pytest.raises(ValueError, match=r"cannot be distributed.*compute\(\)"):
        call(chunked())


def labels_of(stream):
    return [(str(task["key"]).split("-")[1], task["worker"]) for task in stream.data]


def test_small_chunks_share_their_summaries_and_stay_where_they_are(client):
    rows = wait_for(da.random.default_rng(0).standard_normal((4000, 200), chunks=(20, 200)))
    before = received(client)
    with get_task_stream(client) as stream:
        PCA(2).fit(rows)
    assert len({worker for label, worker in labels_of(stream) if label == "scatter"}) == 2
    assert [label for label, _ in labels_of(stream)].count("scatter") == 2
    assert received(client) - before < 2 * 8 * 200**2


def wait_for(array):
    wait(held := array.persist())
    return held


def received(client):
    totals = client.run(
        lambda dask_worker: sum(e["total"] for e in dask_worker.transfer_incoming_log)
    )
    return sum(totals.values())


def test_each_worker_gets_the_rows_once_and_a_band_in_each_pass(client, rng):
    rows = rng.standard_normal((1500, 800)) * np.geomspace(1, 1e-9, 800)
    held, before = wait_for(chunked(rows, 100)), received(client)
    with get_task_stream(client) as stream:
        model = KernelPCA(2, kernel="rbf", gamma="variance").fit(held)
    bands = [worker for label, worker in labels_of(stream) if label == "tiles"]
    assert sorted(map(bands.count, set(bands))) == [model.n_passes_] * 2
    assert model.n_passes_ > 4
    assert received(client) - before < 2.5 * rows.nbytes
    matrix = oracles.centre(oracles.kernel(rows, gamma=model.gamma_))
    assert oracles.residuals(matrix, model.eigenvalues_, model.eigenvectors_).max() < 1e-8


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("count", [1, 3, 40])
def test_bands_are_even_and_add_up(rng, monkeypatch, on_gpu, count):
    shares, backend = [(n / count, (n + 1) / count) for n in range(count)], lowdim.backends.CPU
    areas = [sum(range(10**5, 0, -1)[band(10**5, share)]) for share in shares]
    assert max(areas) < min(areas) + 2 * 10**5  # a row on either side
    put = get = np.asarray
    if on_gpu:
        backend = libraries.PretendGpu(libraries.PretendRuntime())
        put, get, _ = vars(libraries.install(monkeypatch, backend)).values()
    size, job = 30 if count == 40 else 1300, Job.start(backend)
    rows, vectors = Rows(put(X[:size])), rng.standard_normal((size, 3))
    kernel, _ = KernelChoice("rbf", 0.02).fit(job, rows, centred=False)
    total = sum(get(band_product(job, rows, s, kernel, put(vectors)).total) for s in shares)
    assert_close(total[:-1], oracles.kernel(X[:size], gamma=0.02) @ vectors, 1e-13)
    assert total[-1, 0] == pytest.approx(size)


@pytest.mark.filterwarnings("ignore:The distances are not Euclidean")
@pytest.mark.parametrize("model", LINEAR_TIME[:1] + LINEAR_TIME[2::2] + LINEAR_TIME[-1:], ids=str)
def test_workers_compute_on_their_device(monkeypatch, model):
    libraries.install(monkeypatch, gpu := libraries.PretendGpu(libraries.PretendRuntime()))
    with dask.config.set(scheduler="sync"):
        scores = clone(model).set_params(device="cuda").fit_transform(chunked(), Y).compute()
    assert sum(gpu.runtime.uploads) >= 2 * X.nbytes
    assert_close(scores, clone(model).fit_transform(X, Y), 1e-7)


def test_a_merge_may_run_twice():
    parts = Sum(np.ones(2)), Sum(np.ones(2))
    assert [tasks.merge(*parts).total[0] for _ in range(2)] == [2, 2]


def test_progress(client, capsys):
    PCA(2, verbose=True).fit(chunked())
    with dask.config.set(scheduler="threads"):
        PCA(2, verbose=True).fit(chunked())
    assert capsys.readouterr().err.count("scatter: 100%") >= 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "step"), [(LINEAR_TIME[4], "sums"), (EXACT[0], "tiles")], ids=str
)
def test_a_killed_worker_costs_only_time(client, model, step, monkeypatch):
    """It dies at the start of its second such task, with its chunks and what it has summed."""

    def arm(dask_worker):
        execute, seen = dask_worker.execute, []

        def counted(key, **options):
            seen.extend([key] * (f"lowdim-{step}-" in str(key)))
            return os.kill(os.getpid(), 9) if len(seen) == 2 else execute(key, **options)

        dask_worker.execute = counted

    monkeypatch.setattr(os, "environ", dict(os.environ))  # restarting a worker changes it
    rows = wait_for(da.concatenate([chunked(sizes=300)]).map_blocks(np.copy))
    victim = min(client.nthreads())
    client.run(arm, workers=[victim])
    assert_same_fit(clone(model).fit(rows), clone(model).fit(X))
    assert victim not in client.nthreads()
