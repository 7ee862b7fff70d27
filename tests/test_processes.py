"""Threads, forks, interrupts and installs."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from oracles import assert_close
from threadpoolctl import threadpool_info, threadpool_limits

import lowdim
from lowdim.backends import CPU, threads
from lowdim.backends.cpu import lapack

pytestmark = pytest.mark.host_only

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
FIT = """
import numpy as np, lowdim
X = lowdim.datasets.swiss_roll(2500, random_state=0)[0]
def fit():
    return lowdim.KernelPCA(2, kernel="rbf", gamma=0.05).fit_transform(X)
"""


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def fit(seed):
    X = lowdim.datasets.swiss_roll(2500, random_state=seed)[0]
    models = lowdim.KernelPCA(2, kernel="rbf", gamma=0.05), lowdim.PCA(2)
    return np.hstack([model.fit_transform(X) for model in models])


def blas_threads():
    return [library["num_threads"] for library in threadpool_info()]


def test_fits_on_several_threads_give_the_serial_answer():
    expected, before = [fit(seed) for seed in range(8)], blas_threads()
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fit, range(8))), expected, 1e-10)
    assert blas_threads() == before


@pytest.mark.parametrize("count", [1, 5])
def test_the_thread_count_follows_blas_and_leaves_the_answer(count):
    expected = fit(0)
    with threadpool_limits(count, user_api="blas"):
        assert not blas_threads() or threads.thread_count() == count
        assert_close(fit(0), expected, 1e-7)


def test_results_and_errors_come_in_order():
    def work(item):
        if item >= 50:
            raise ValueError(f"item {item}")
        return item

    collected = []
    with threadpool_limits(4, user_api="blas"), pytest.raises(ValueError, match="item 50"):
        threads.map_in_order(work, range(100), collected.append, 8)
    assert collected == list(range(50))


@posix_only
def test_a_fork_in_the_middle_of_another_fit():
    code = """
import multiprocessing, threading
from lowdim.backends import threads
expected, count = fit(), threads.thread_count()
inside, finish = threading.Event(), threading.Event()
def kernel(x, y):
    inside.set()
    finish.wait()
    return x @ y
other = threading.Thread(target=lowdim.KernelPCA(1, kernel=kernel).fit, args=(X[:5],))
other.start()
inside.wait()
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(np.allclose(pool.apply(fit), expected), pool.apply(threads.thread_count) == count)
finish.set()
"""
    assert python(FIT + code) == "True True"


@pytest.fixture
def ctrl_c():
    """Presses Ctrl-C. A shell starts its background jobs with that signal ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, earlier)


def test_ctrl_c_stops_a_streamed_pass_and_leaves_the_model(rng, monkeypatch, ctrl_c):
    X = rng.random((2900, 3))
    model = lowdim.KernelPCA(2, kernel="rbf", method="streamed").fit(X)
    assert model.method_ == "streamed"
    before, running = model.eigenvalues_, threading.enumerate()
    add_product, pressed = type(CPU).add_product, threading.Event()

    def interrupted(*arguments):
        if threading.current_thread() is threading.main_thread():
            pressed.set()
            ctrl_c()
        pressed.wait()  # so that the helpers leave a tile to the main thread
        add_product(*arguments)

    monkeypatch.setattr(type(CPU), "add_product", interrupted)
    with threadpool_limits(2, user_api="blas"), pytest.raises(KeyboardInterrupt) as stop:
        model.fit(2 * X)
    assert "multiply" in [entry.name for entry in stop.traceback]
    assert model.eigenvalues_ is before
    assert set(threading.enumerate()) <= set(running)


def test_ctrl_c_stops_a_dense_fit_and_leaves_the_model(rng, monkeypatch, ctrl_c):
    X = rng.random((1000, 3))
    model = lowdim.KernelPCA(kernel="rbf").fit(X[:100])
    before, counts = model.eigenvalues_, blas_threads()

    def eigh(matrix):
        assert matrix.shape == (1000, 1000)
        ctrl_c()

    monkeypatch.setattr(np.linalg, "eigh", eigh)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    assert model.eigenvalues_ is before
    assert blas_threads() == counts


def test_ctrl_c_starts_no_further_work(ctrl_c):
    started, pressed = [], threading.Event()

    def work(item):
        started.append(item)
        if threading.current_thread() is threading.main_thread():
            pressed.set()
            ctrl_c()
        pressed.wait()

    with threads.pool(2), pytest.raises(KeyboardInterrupt):
        threads.map_in_order(work, range(1000), id, 4)
    assert len(started) <= 6  # the helper's first, the interrupted one, and those in flight


@pytest.fixture
def private_copy(tmp_path):
    """Runs code on a copy of the package, where no folder outside it can take a cache."""
    package = tmp_path / "lowdim"
    shutil.copytree(
        Path(lowdim.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (tmp_path / "file").touch()
    nowhere = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "file" / "x")
    )
    code = (
        "import lowdim; print(lowdim.__file__, lowdim.gram_matrix([[0.0], [1.0]])[0, 1].round(6))"
    )

    def run(**variables):
        output = python(code, cwd=tmp_path, env=os.environ | nowhere | variables)
        assert output.endswith(f"{package / '__init__.py'} 0.367879")
        return output

    return package, run


@posix_only
def test_a_read_only_install(private_copy):
    package, run = private_copy
    # A file in the cache folder's place stops even the superuser, which permissions would not.
    for folder in [path for path in package.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    run()
    assert not list(package.parent.rglob("*.nbi"))


def test_kernels_are_cached_on_disk(private_copy):
    _, run = private_copy
    assert "data saved" in run(NUMBA_DEBUG_CACHE="1")
    again = run(NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in again
    assert "data saved" not in again


def test_fitting_loads_neither_plots_nor_the_command_line():
    code = "fit(); import sys; print({'matplotlib', 'lowdim.cli'} & set(sys.modules))"
    assert python(FIT + code) == "set()"


def test_lapack_in_a_child_process(rng):
    matrix, targets = rng.random((300, 300)), rng.random((300, 2))
    assert_close(matrix @ lapack.call_in_child(np.linalg.solve, matrix, targets), targets, 1e-9)
    with pytest.raises(np.linalg.LinAlgError):
        lapack.call_in_child(np.linalg.inv, np.zeros((2, 2)))
