"""The fixtures of the benchmarks, and their options."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import records
import timing
from shapes import data  # noqa: F401  (a fixture)

FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")
RECORDS = pytest.StashKey[dict]()
TINY_ROWS = 300


def pytest_addoption(parser):
    parser.addoption("--fashion-mnist", type=Path, default=FASHION_FOLDER, help="its folder")
    parser.addoption("--results", type=Path, help="add the records to this file")
    parser.addoption("--quick", action="store_true", help="only the short benchmarks")
    parser.addoption("--tiny", action="store_true", help="each benchmark once, on a few rows")


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: part of the quick form")
    config.stash[RECORDS] = {}


def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker(pytest.mark.filterwarnings("ignore"))
        if config.getoption("--quick") and not item.get_closest_marker("quick"):
            item.add_marker(pytest.mark.skip("not in the quick form"))


@pytest.fixture(scope="session")
def tiny(request):
    return request.config.getoption("--tiny")


@pytest.fixture(scope="session")
def size(tiny):
    """The number itself, unless the run is tiny."""
    return lambda count, least=TINY_ROWS: min(count, least) if tiny else count


def read_fashion(request, kind, header):
    folder = request.config.getoption("--fashion-mnist")
    files = [folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
    if not all(file.exists() for file in files):
        pytest.skip("no Fashion-MNIST")
    parts = [
        np.frombuffer(gzip.decompress(file.read_bytes()), "u1", offset=header) for file in files
    ]
    return np.concatenate(parts)


@pytest.fixture(scope="session")
def fashion(request, tiny):
    if tiny:  # a stand-in, so that these benchmarks run without the files too
        return np.random.default_rng(0).random((TINY_ROWS, 60), "float32")
    return read_fashion(request, "images-idx3", 16).reshape(-1, 784).astype(np.float32) / 255


@pytest.fixture(scope="session")
def fashion_labels(request, tiny):
    return np.arange(TINY_ROWS) % 10 if tiny else read_fashion(request, "labels-idx1", 8)


def save(item, **record):
    name = item.nodeid.rpartition("/")[2].replace(".py::test", "").removeprefix("test_")
    table = "wide" if name.startswith("wide_") else item.path.stem.removeprefix("test_")
    return item.config.stash[RECORDS].setdefault(name, {"table": table, "work": item.name} | record)


@pytest.fixture
def record(request):
    """record(work, **parts) saves this benchmark's record, and returns it."""
    return lambda work, **parts: save(request.node, work=work, **parts)


@pytest.fixture
def compare(benchmark, record, tiny):
    """compare(work, ours, {name: peer}, error, target=...). `error` takes a contender's result.

    A peer may be the reason why it cannot run, as text.
    """

    def run(work, ours, peers, error, *, probe=timing.traced, **parts):
        contenders = timing.race(benchmark, {"lowdim": ours, **peers}, error, probe, once=tiny)
        benchmark.extra_info.update(contenders)
        return record(work, contenders=contenders, **parts)

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped:
        save(item, not_run=report.longrepr[2].removeprefix("Skipped: "))
    if report.when == "teardown" and (path := item.config.getoption("--results")):
        records.add(path, item.config.stash[RECORDS])  # at once, in case the run is cut short
    return report


def pytest_terminal_summary(terminalreporter, config):
    found = config.stash[RECORDS]
    for each in [] if config.getoption("--tiny") else found.values():
        if "not_run" not in each and "contenders" in each:
            terminalreporter.write_line(records.in_a_line(each))
