"""Timing beside a peer: one process, warm, interleaved, best of three, with error and memory."""

import gzip
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

ROUNDS = 3
# Idle BLAS threads spin for a while, and would slow whichever contender came next.
SETTLE_SECONDS = 0.15
FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")
RECORDS, NOTES = pytest.StashKey[list](), pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--fashion-mnist", type=Path, default=FASHION_FOLDER, help="its folder")


def read_fashion(request, kind, header):
    folder = request.config.getoption("--fashion-mnist")
    files = [folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k")]
    if not all(file.exists() for file in files):
        pytest.skip(f"no Fashion-MNIST in {folder}: install dataset-fashion-mnist")
    parts = [
        np.frombuffer(gzip.decompress(file.read_bytes()), "u1", offset=header) for file in files
    ]
    return np.concatenate(parts)


@pytest.fixture(scope="session")
def fashion(request):
    return read_fashion(request, "images-idx3", 16).reshape(-1, 784).astype(np.float32) / 255


@pytest.fixture(scope="session")
def fashion_labels(request):
    return read_fashion(request, "labels-idx1", 8)


def warm_up(run, error):
    """The first call, untimed, gives the error and the peak of traced allocations."""
    tracemalloc.start()
    result = run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"peak_mb": peak / 1e6, "error": float(error(result)), "seconds": np.inf}


@pytest.fixture
def compare(benchmark, request):
    """compare(ours, {name: peer}, error): the functions take nothing, `error` takes a result."""

    def run(ours, peers, error, rounds=ROUNDS):
        records = {name: warm_up(call, error) for name, call in {"lowdim": ours, **peers}.items()}

        def time_peers():
            for name, peer in peers.items():
                time.sleep(SETTLE_SECONDS)
                start = time.perf_counter()
                peer()
                seconds = time.perf_counter() - start
                records[name]["seconds"] = min(records[name]["seconds"], seconds)
            time.sleep(SETTLE_SECONDS)

        benchmark.pedantic(lambda: ours() is None, setup=time_peers, rounds=rounds)
        records["lowdim"]["seconds"] = benchmark.stats.stats.min
        benchmark.extra_info.update(records)
        request.config.stash.setdefault(RECORDS, []).append((request.node.name, records))
        return records

    return run


@pytest.fixture
def note(request):
    """For figures that are not a time beside a peer's."""
    return lambda **figures: request.config.stash.setdefault(NOTES, []).append(
        (request.node.name, figures)
    )


def pytest_terminal_summary(terminalreporter, config):
    write = terminalreporter.write_line
    for work, figures in config.stash.get(NOTES, []):
        write(f"{work.removeprefix('test_')}: {figures}")
    for work, records in config.stash.get(RECORDS, []):
        write(work.removeprefix("test_"))
        for name, record in records.items():
            ratio = record["seconds"] / records["lowdim"]["seconds"]
            write(
                f"  {name:<26}{record['seconds']:9.4f} s{ratio:7.2f}x"
                f"{record['peak_mb']:9.1f} MB   error {record['error']:.1e}"
            )
