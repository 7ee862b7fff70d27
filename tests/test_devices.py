"""Computing away from the input, on a stand-in for a GPU that refuses arrays from the host."""

import pickle
import sys
from types import SimpleNamespace

import array_api_strict
import libraries
import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import assert_close, centre
from scipy.spatial.distance import pdist, squareform
from sklearn.base import clone

import lowdim
from lowdim import PCA, ClassicalMDS, KernelPCA, KMeans, SelfOrganizingMap, Standardizer
from lowdim.backends.cuda.backend import CudaBackend
from lowdim.backends.cuda.checked import LAUNCH_WORK
from lowdim.backends.cuda.variants import Variant
from lowdim.backends.formulas import Distance
from lowdim.cli.main import main

pytestmark = pytest.mark.host_only

MODELS = [
    PCA(3, whiten=True),
    Standardizer(),
    KernelPCA(3, kernel="rbf", gamma=0.05, fit_inverse_transform=True),
    KernelPCA(3, kernel="cosine"),
    KernelPCA(3, kernel="poly"),
    ClassicalMDS(metric="cityblock"),
    ClassicalMDS(metric="seuclidean"),
    ClassicalMDS(metric="chebyshev"),
    ClassicalMDS(metric="cityblock", n_landmarks=40),
    KMeans(4, random_state=0),
    SelfOrganizingMap((3, 4), n_epochs=3),
]


@pytest.fixture
def gpu(monkeypatch):
    backend = libraries.PretendGpu(libraries.PretendRuntime())
    backend.library = libraries.install(monkeypatch, backend)
    return backend


@pytest.fixture
def X(rng):
    return rng.standard_normal((1300, 4)) * [3, 2, 1, 0.5]


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_host_data_go_there_and_results_come_back(gpu, X, model):
    expected = clone(model).fit_transform(X)
    model = clone(model).set_params(device="cuda")
    assert_close(model.fit_transform(X), expected, 1e-6)
    assert sum(gpu.runtime.uploads) >= X.nbytes
    model = pickle.loads(pickle.dumps(model))
    assert not any(
        hasattr(value, "to_device") and value.device != "cpu" for value in vars(model).values()
    )
    for device in ("cuda", None):
        assert_close(model.set_params(device=device).transform(X[:9]), expected[:9], 1e-6)


@pytest.mark.parametrize("model", MODELS[:3], ids=str)
def test_device_cpu_returns_results_to_the_inputs_device(gpu, X, model):
    put, get = gpu.library.put, gpu.library.get
    there, here = clone(model).set_params(device="cpu").fit(put(X)), clone(model).fit(X)
    scores = there.transform(put(X))
    assert_close(get(scores), here.transform(X), 1e-12)
    assert_close(get(there.inverse_transform(scores)), here.inverse_transform(get(scores)), 1e-9)


def test_data_and_results_larger_than_the_budget_stream(gpu, rng):
    X = rng.integers(256, size=(60_000, 40), dtype="uint8") // np.arange(1, 41, dtype="uint8")
    options = {"device": "cuda", "memory_limit": "1MB"}
    variances, axes = oracles.principal_axes(X, 5)
    model = PCA(5, **options)
    assert_close(model.fit_transform(X), oracles.centred_rows(X) @ axes.T, 1e-9)
    assert_close(model.explained_variance_, variances, 1e-12)
    assert sum(gpu.runtime.uploads) == 2 * X.nbytes
    assert_close(Standardizer(**options).fit_transform(X), (X - X.mean(0)) / X.std(0), 1e-12)
    assert max(gpu.runtime.uploads) < 1e5
    X = X.astype(float)
    X[51_234, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 51234, column 7"):
        model.transform(X)


@pytest.mark.parametrize("form", [pdist, lambda X: squareform(pdist(X))])
def test_distances_larger_than_the_budget_stream(gpu, X, form):
    model = ClassicalMDS(metric="precomputed", device="cuda", memory_limit="5MB").fit(form(X))
    assert_close(model.eigenvalues_, oracles.principal_axes(X, 2)[0] * (len(X) - 1), 1e-9)
    assert max(gpu.runtime.uploads) < 1e6


def test_batches_and_weights(gpu, X, rng):
    weights, model = rng.integers(4, size=len(X)), PCA(2, device="cuda")
    for part in np.array_split(np.arange(len(X)), 3):
        model.partial_fit(X[part], sample_weight=weights[part])
    assert_close(model.components_, oracles.principal_axes(X.repeat(weights, axis=0), 2)[1], 1e-9)


def test_sparse_rows_stay_on_the_host(gpu, rng):
    X = scipy.sparse.random(300, 200, 0.02, "csr", random_state=rng)
    model = KernelPCA(2, kernel="rbf", device="cuda")
    assert_close(model.fit(X).transform(X.toarray()), model.fit_transform(X), 1e-7)
    assert not gpu.runtime.uploads


def test_float32_sums_down_long_blocks(gpu, rng):
    X = rng.uniform(200, 210, (300_000, 12)).astype("float32")
    model = PCA(2).fit(gpu.library.put(X))
    assert_close(gpu.library.get(model.explained_variance_), oracles.principal_axes(X, 2)[0], 1e-6)


def test_matrices_too_large_for_the_gpus_solver_go_to_the_host(gpu, X, monkeypatch):
    monkeypatch.setattr("lowdim.backends.cuda.plain._MOST_SOLVER_ENTRIES", 50**2)
    model = KernelPCA(3, kernel="rbf").fit(gpu.library.put(X[:90]))
    expected = oracles.eigenvalues(centre(oracles.kernel(X[:90])), 3)
    assert_close(gpu.library.get(model.eigenvalues_), expected, 1e-12)
    assert 8 * 90**2 in gpu.runtime.uploads


class OutOfMemoryError(MemoryError):
    pass


@pytest.mark.parametrize("room", [6e5, 0])
def test_running_out_of_memory_shrinks_the_tiles(gpu, X, monkeypatch, room):
    empty, refused = gpu.empty, []

    def limited(shape, dtype="float64"):
        if 8 * np.prod(shape) > room:
            refused.append(shape)
            raise OutOfMemoryError
        return empty(shape, dtype)

    monkeypatch.setattr(gpu, "empty", limited)
    model = KernelPCA(2, kernel="poly", device="cuda", memory_limit="40MB")
    if room:
        expected = oracles.eigenvalues(centre(oracles.kernel(X, kernel="poly")), 2)
        assert_close(model.set_params(method="streamed").fit(X).eigenvalues_, expected, 1e-8)
    else:
        with pytest.raises(MemoryError, match=r"safe share of free memory|Free some of its memory"):
            model.fit(X)
        assert not hasattr(model, "eigenvalues_")
    assert refused


@pytest.mark.parametrize(
    "call",
    [
        lambda X, D: PCA(2).fit(X, sample_weight=X[:, 0] ** 2).hotelling_t2(X),
        lambda X, D: PCA(2).partial_fit(X).transform(X),
        lambda X, D: Standardizer().fit_transform(X),
        lambda X, D: KernelPCA(2, kernel="poly", degree=1).fit(X).transform(X),
        lambda X, D: ClassicalMDS(metric="precomputed").fit(D).transform(D),
        lambda X, D: lowdim.gram_matrix(X, kernel="sigmoid"),
        lambda X, D: lowdim.gram_matrix(X, center=True),
        lambda X, D: lowdim.gram_product(X[:900, :], X, X),
    ],
)
def test_loops_over_blocks_never_wait_for_the_device(gpu, X, monkeypatch, call):
    arrays, waits = [gpu.library.put(x) for x in (X, squareform(pdist(X)))], []
    kind, loop = type(array_api_strict.ones(1)), gpu.map

    def watched_loop(work, items, *rest):
        with monkeypatch.context() as patch:
            for name in ("__bool__", "__float__", "__int__", "__index__", "__dlpack__"):
                patch.setattr(kind, name, lambda *_, name=name, **__: pytest.fail(name))
            patch.setattr(array_api_strict, "nonzero", lambda _: pytest.fail("nonzero"))
            loop(work, items, *rest)
        waits.append(len(items))

    monkeypatch.setattr(gpu, "block_bytes", 2**14)
    monkeypatch.setattr(gpu, "map", watched_loop)
    call(*arrays)
    assert max(waits) > 1


class CannotCompile(libraries.PretendRuntime):
    def compile(self, variant):
        raise ImportError("no compiler")


class ComputesNothing(libraries.PretendRuntime):
    def compile(self, variant):
        def launch(grid, block, *arguments):
            arrays = [value for value in arguments if hasattr(value, "device")]
            arrays[-1][...] = 0

        return launch


@pytest.mark.parametrize(
    ("runtime", "reason"), [(CannotCompile, "no compiler"), (ComputesNothing, "differs")]
)
def test_a_bad_kernel_warns_once_and_its_twin_runs(monkeypatch, X, runtime, reason):
    gpu = CudaBackend(runtime())
    library = libraries.install(monkeypatch, gpu)
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        model = KernelPCA(2, kernel="rbf").fit(library.put(X))
    assert len(caught) == 1 < len(gpu.failures)
    expected = oracles.eigenvalues(centre(oracles.kernel(X)), 2)
    assert_close(library.get(model.eigenvalues_), expected, 1e-8)


def test_a_failed_product_kernel_gives_way_to_tiles(monkeypatch, X):
    gpu = CudaBackend(CannotCompile())
    monkeypatch.setattr(gpu, "_makes_distances", lambda dtype: True)
    edge = gpu.fused_edge(3, "float32")
    assert edge // gpu.piece_edge(edge) == 16
    with pytest.warns(RuntimeWarning, match="no compiler"):
        assert not gpu.works(Variant("distance_product", "float32", "exp", False, 4, 8))
    assert gpu.fused_edge(3, "float32") == 0


class Recorded(CudaBackend):
    """Notes the arguments of its launches, and runs none."""

    def __init__(self):
        super().__init__(libraries.PretendRuntime())
        self.launches = []
        self.runtime.compile = lambda variant: lambda *arguments: self.launches.append(arguments)

    def _check(self, variant):
        pass


def test_many_vectors_go_in_several_launches(monkeypatch):
    gpu = Recorded()
    rows, vectors = gpu.zeros((3, 100)), gpu.zeros((100, 70))
    monkeypatch.setitem(LAUNCH_WORK, "float64", 2 * 100**2 * 24)
    with np.errstate(all="ignore"):
        gpu.add_distance_product(rows, rows, Distance(False, 1.0), vectors, gpu.zeros((100, 70)))
    assert [launch[4].shape[1] for launch in gpu.launches] == [32, 32, 6]


def test_a_launch_refuses_arrays_of_another_dtype():
    gpu = Recorded()
    tile, terms = gpu.zeros((2, 2), "float32"), gpu.zeros(2)
    with pytest.raises(TypeError, match=r"takes float32\[:, :\], not .*float64"):
        gpu.exp_tile(tile, 1.0, terms, terms, 0.0)
    assert not gpu.launches


def test_only_an_indefinite_matrix_has_no_cholesky_factor(gpu, monkeypatch):
    assert gpu.cholesky(-gpu.eye(2)) is None
    monkeypatch.setattr(gpu, "lapack", lambda *_: no_driver())
    with pytest.raises(RuntimeError, match="InsufficientDriver"):
        gpu.cholesky(gpu.eye(2))


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("count", "message"),
    [
        (None, r"needs CuPy.*\[cuda13\]"),
        (no_driver, "NVIDIA's driver"),
        (lambda: 1, "no GPU cuda:3"),
    ],
)
def test_a_missing_gpu_says_what_to_do(monkeypatch, X, count, message):
    runtime = SimpleNamespace(getDeviceCount=count)
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime), ndarray=type("ndarray", (), {}))
    monkeypatch.setitem(sys.modules, "cupy", count and cupy)
    for call in (
        PCA(device="cuda:3").fit,
        lambda _: lowdim.datasets.swiss_roll(9, device="cuda:3"),
    ):
        with pytest.raises(RuntimeError, match=message):
            call(X)


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_model_from_the_host_loads_onto_a_gpu(gpu, X, model, tmp_path):
    lowdim.save(model := clone(model).fit(X), tmp_path / "model")
    scores = lowdim.load(tmp_path / "model", device="cuda").transform(gpu.library.put(X[:9]))
    assert_close(gpu.library.get(scores), model.transform(X[:9]), 1e-9)


def test_the_roll_on_a_device(gpu):
    there, here = (lowdim.datasets.swiss_roll(50, random_state=0, device=d) for d in ("cuda", None))
    for moved, array in zip(there, here, strict=True):
        np.testing.assert_array_equal(gpu.library.get(moved), array)


def test_info(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert main(["info"]) == 0
    output = capsys.readouterr().out
    for part in (lowdim.__version__, np.__version__, "threads", "Numba kernels", "needs CuPy"):
        assert part in output
    monkeypatch.setattr("lowdim.cli.info.gpu_count", lambda: 1)
    monkeypatch.setattr("lowdim.cli.info.cupy_gpu", lambda index: CudaBackend(CannotCompile()))
    assert main(["info"]) == 0
    assert "distance_product: portable twin (ImportError: no compiler)" in capsys.readouterr().out
    assert main(["info", "--require-gpu"]) == 1


def test_tensors_of_any_kind(rng):
    torch = pytest.importorskip("torch")
    X = torch.tensor(rng.random((50, 3)), requires_grad=True)
    for data in (X, X.bfloat16(), X.half(), X.T.contiguous().T, (X * 9).int()):
        scores = PCA(2).fit(data).transform(data)
        assert_close(scores.numpy(), PCA(2).fit_transform(data.detach().double().numpy()), 1e-12)
    with pytest.raises(ValueError, match="sparse tensor"):
        PCA().fit(X.to_sparse())
