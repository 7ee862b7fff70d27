"""The CUDA kernels and their launches in Numba's simulator, which catches overruns and races."""

import os

import libraries
import numpy as np
import oracles
import pytest
from oracles import assert_close, centre

import lowdim
from lowdim.backends.cuda.backend import CudaBackend
from lowdim.backends.cuda.trials import check_against_twin
from lowdim.backends.cuda.variants import Variant, all_variants

pytestmark = pytest.mark.skipif(
    "NUMBA_ENABLE_CUDASIM" not in os.environ, reason="`nox -s cuda` runs these"
)


@pytest.fixture(autouse=True)
def plain_helpers(monkeypatch):
    """The simulator takes a lock around each call of a helper, which takes minutes in all."""
    monkeypatch.setattr("lowdim.backends.cuda.specialise._inlined", lambda function: function)
    monkeypatch.setattr("lowdim.backends.cuda.specialise._ALIGNMENT", None)  # it refuses any


class SimulatedRuntime(libraries.PretendRuntime):
    def __init__(self):
        super().__init__()
        self.launched = set()

    def compile(self, variant):
        from numba import cuda
        from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

        from lowdim.backends.cuda.specialise import specialise

        function = cuda.jit(specialise(variant)[0])

        def converted(kind, value):
            if not kind.rank:
                return value if kind.dtype == "int64" else np.dtype(kind.dtype).type(value)
            assert value.device == self.device
            return FakeCUDAArray(value._array)

        def launch(grid, block, *arguments):
            self.launched.add(variant.kernel)
            function[grid, block](*map(converted, variant.arguments, arguments))

        return launch


class Unchecked(CudaBackend):
    """Without the first call's check, which would hide a fault behind the twin."""

    def _check(self, variant):
        assert variant in all_variants(variant.dtype)


@pytest.fixture
def gpu():
    return Unchecked(SimulatedRuntime())


SMALL = [v for v in all_variants("float32") if v.kernel in ("map_tile", "distance_tile")]


@pytest.mark.parametrize(
    ("variant", "shape"),
    [
        *((variant, (7, 35)) for variant in SMALL),
        (Variant("map_tile", "float64", "centre"), (19, 131)),
        (Variant("map_tile", "float32", "shift"), (700, 3)),
        (Variant("distance_tile", "float64", "exp"), (67, 131)),
        (Variant("compare_rows", "float32", "nearest", vectors=8), (259, 35)),
        (Variant("compare_rows", "float32", "distances", vectors=8), (5, 3)),
        (Variant("compare_rows", "float64", "scores", vectors=16), (19, 17)),
        (Variant("column_sums", "float32", "sums"), (700, 3)),
        (Variant("column_sums", "float64", "moments"), (19, 259)),
        (Variant("group_sums", "float32"), (70, 5)),
        (Variant("shifted_scatter", "float32"), (131, 19)),
        (Variant("shifted_scatter", "float64"), (3, 1)),
        (Variant("spread", "float64"), (17, 1)),
        (Variant("interpolate", "float64"), (17, 1)),
        (Variant("distance_product", "float32", "exp", False, 4, 8), (515, 131)),
        (Variant("distance_product", "float32", "expm1", True, 4, 8), (1, 1)),
        (Variant("distance_product", "float64", "square", True, 8, 16), (67, 5)),
    ],
    ids=str,
)
def test_kernel_against_its_twin(gpu, variant, shape):
    assert gpu.works(variant)
    check_against_twin(gpu, variant, shape)
    assert variant.kernel in gpu.runtime.launched


def test_long_sums_and_several_groups_of_vectors(gpu, rng, monkeypatch):
    monkeypatch.setattr("lowdim.backends.cuda.tiles._SHARES", 1)
    library = libraries.install(monkeypatch, gpu)
    X, V = rng.standard_normal((70, 2)), rng.standard_normal((70, 17))
    for kernel in ("rbf", "poly"):
        product = lowdim.gram_product(library.put(X), library.put(V), kernel=kernel)
        assert_close(library.get(product), oracles.kernel(X, kernel=kernel) @ V, 1e-13)
    assert gpu.runtime.launched == {"distance_product", "column_sums", "map_tile"}


@pytest.mark.parametrize("features", [3, 40])
def test_centred_matrix(gpu, rng, monkeypatch, features):
    library = libraries.install(monkeypatch, gpu)
    X = rng.standard_normal((21, features), "float32")
    K = library.get(lowdim.gram_matrix(library.put(X), center=True))
    assert_close(K, centre(oracles.kernel(X)), 1e-6)
    np.testing.assert_array_equal(K, K.T)


def test_estimators_from_the_host(rng, monkeypatch):
    gpu = CudaBackend(SimulatedRuntime())
    libraries.install(monkeypatch, gpu)
    X = rng.standard_normal((25, 3), "float32") + 1000
    scores = lowdim.PCA(2, device="cuda").fit_transform(X)
    assert_close(scores, oracles.centred_rows(X) @ oracles.principal_axes(X, 2)[1].T, 1e-5)
    assert gpu.runtime.launched
    assert not gpu.failures
