from dataclasses import dataclass

import array_api_strict
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass(frozen=True)
class Library:
    """Moves test data to an array library, and results back after checking that they stayed."""

    device: object = None

    def put(self, array):
        if self.device is None:
            return array
        return array_api_strict.asarray(np.array(array), device=self.device)

    def get(self, array):
        if self.device is None:
            assert type(array) is np.ndarray
            return array
        assert array.device == self.device
        return np.from_dlpack(array.to_device(array_api_strict.Device("CPU_DEVICE")))


LIBRARIES = {"numpy": Library(), "strict": Library(array_api_strict.Device("device1"))}


@pytest.fixture(params=LIBRARIES, scope="session")
def library(request):
    return LIBRARIES[request.param]


@pytest.fixture(params=["float32", "float64"], scope="session")
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
