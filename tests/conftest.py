from dataclasses import replace
from functools import cache
from itertools import count

import numpy as np
import pytest
from clusters import client, cluster  # noqa: F401  (fixtures)
from commands import shell  # noqa: F401  (a fixture)
from hypothesis import HealthCheck, settings
from libraries import LIBRARIES
from spies import solver  # noqa: F401  (a fixture)

from lowdim.blocks import parameters
from lowdim.estimators.base import Estimator

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# They start clusters or interpreters, or trace every allocation.
SLOW_FILES = {
    *("cluster_commands", "dask", "dask_order", "free_memory", "kernel_cache"),
    *("labels", "memory", "neighbours", "seeding"),
}


def pytest_addoption(parser):
    parser.addoption("--library", choices=LIBRARIES, help="default: numpy and strict")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in SLOW_FILES:
            item.add_marker(pytest.mark.slow)


def pytest_generate_tests(metafunc):
    if "library" in metafunc.fixturenames:
        name = metafunc.config.getoption("--library")
        names = [name] if name else ["numpy", "strict"]
        metafunc.parametrize("library", names, indirect=True, scope="session")


@cache
def load(name):
    return LIBRARIES[name]()


@pytest.fixture(scope="session")
def library(request):
    return load(request.param)


@pytest.fixture(autouse=True)
def chosen_device(request):
    """With a GPU's library, the tests on NumPy input run through device="cuda"."""
    name, placement = request.config.getoption("--library"), Estimator._placement
    if name and request.node.get_closest_marker("host_only"):
        pytest.skip("it does not depend on the library")
    if name and load(name).takes_host_data:
        Estimator._placement = lambda self: replace(placement(self), device=self.device or "cuda")
    yield
    Estimator._placement = placement


@pytest.fixture(autouse=True)
def repeatable_fits(monkeypatch):
    """Fits without a `random_state` differ from each other, but not from one run to the next."""
    seeds, generator = count(), parameters.random_generator
    monkeypatch.setattr(
        parameters,
        "random_generator",
        lambda seed: generator([1, next(seeds)] if seed is None else seed),
    )


@pytest.fixture(params=["float32", "float64"], scope="session")
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
