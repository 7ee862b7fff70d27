"""Threads, forks and interrupts, and what a call leaves of the process as it was."""

import json
import os
import signal
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from oracles import assert_close
from processes import posix_only, python
from threadpoolctl import threadpool_info, threadpool_limits

import lowdim
from lowdim.backends import CPU, blas, nufft, threads

pytestmark = pytest.mark.host_only

FIT = """
import numpy as np, lowdim
X = lowdim.datasets.swiss_roll(2500, random_state=0)[0]
def fit():
    return lowdim.KernelPCA(2, kernel="rbf", gamma=0.05).fit_transform(X)
"""


def fit(seed):
    X = lowdim.datasets.swiss_roll(2500, random_state=seed)[0]
    models = lowdim.KernelPCA(2, kernel="rbf", gamma=0.05), lowdim.PCA(2)
    return np.hstack([model.fit_transform(X) for model in models])


def blas_threads():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


has_openblas = pytest.mark.skipif(
    not blas.limits().shared, reason="needs a BLAS with one count for the process"
)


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


def overlap_two_jobs(observe):
    """The first to start ends first. Returns what `observe` gives at each step, on its thread."""
    seen = {}
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        jobs = {first: threads.pool(), second: threads.pool()}
        first.submit(jobs[first].__enter__).result()
        second.submit(jobs[second].__enter__).result()
        first.submit(jobs[first].__exit__, None, None, None).result()
        seen["second, still at work"] = second.submit(observe).result()
        second.submit(jobs[second].__exit__, None, None, None).result()
        seen["first, afterwards"] = first.submit(observe).result()
        seen["second, afterwards"] = second.submit(observe).result()
    return seen


@has_openblas
def test_overlapping_fits_give_blas_its_threads_back():
    with threadpool_limits(3, user_api="blas"):
        seen = overlap_two_jobs(lambda: (set(blas_threads()), threads.thread_count()))
    assert seen == {
        "second, still at work": ({1}, 3),
        "first, afterwards": ({3}, 3),
        "second, afterwards": ({3}, 3),
    }


def test_overlapping_fits_restore_a_blas_that_counts_for_each_thread(monkeypatch):
    local = threading.local()
    mkl = SimpleNamespace(
        user_api="blas",
        internal_api="mkl",
        get_num_threads=lambda: getattr(local, "count", 3),
        set_num_threads=lambda count: setattr(local, "count", count),
    )
    monkeypatch.setattr(blas, "limits", lambda: blas.Limits([mkl]))
    assert overlap_two_jobs(mkl.get_num_threads) == {
        "second, still at work": 1,
        "first, afterwards": 3,
        "second, afterwards": 3,
    }


@has_openblas
def test_another_thread_can_limit_blas_after_a_fit():
    def limited():
        with threadpool_limits(5, user_api="blas"):
            return set(blas_threads())

    fit(0)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {5}


@has_openblas
def test_a_limit_that_is_set_during_a_fit_stays():
    with threadpool_limits(3, user_api="blas"):
        with threads.pool():
            threadpool_limits(2, user_api="blas")
        assert set(blas_threads()) == {2}


@pytest.mark.parametrize(
    ("variables", "openmp", "expected"),
    [
        ({}, [], 8),
        ({}, [2], 2),
        ({"OMP_NUM_THREADS": "3,1"}, [], 3),
        ({"VECLIB_MAXIMUM_THREADS": "1"}, [8], 1),
        ({"OMP_NUM_THREADS": "many", "VECLIB_MAXIMUM_THREADS": "0"}, [], 8),
    ],
)
def test_limits_hold_where_blas_has_no_controller(monkeypatch, variables, openmp, expected):
    controllers = [SimpleNamespace(user_api="openmp", get_num_threads=n.__int__) for n in openmp]
    monkeypatch.setattr(blas, "limits", lambda: blas.Limits(controllers))
    monkeypatch.setattr(blas, "core_count", lambda: 8)
    monkeypatch.setattr(os, "environ", variables)
    assert threads.thread_count() == expected


def test_a_fit_on_a_thread_that_outlives_the_main_one():
    code = """
import threading, threadpoolctl
from lowdim import KernelPCA
def later():
    threading.main_thread().join()
    with threadpoolctl.threadpool_limits(2):
        print(KernelPCA(2, kernel="rbf", method="streamed").fit(X).method_, fit().shape)
threading.Thread(target=later).start()
"""
    assert python(FIT + code) == "streamed (2500, 2)"


def test_the_work_is_done_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    collected = []
    with threads.pool(4):
        threads.map_in_order(abs, range(20), collected.append, 8)
    assert collected == list(range(20))


def test_one_thread_at_a_time_plans_a_fourier_transform(monkeypatch):
    """FINUFFT swaps the process's warning filters meanwhile."""
    finufft = pytest.importorskip("finufft")
    plan, is_free = finufft.Plan, []

    def watched(*arguments, **options):
        with ThreadPoolExecutor(1) as other:
            is_free.append(other.submit(nufft._planning.acquire, blocking=False).result())
        return plan(*arguments, **options)

    monkeypatch.setattr(finufft, "Plan", watched)
    before = list(warnings.filters)
    nufft.density(np.zeros((1, 5)), (8,), 1e-6)
    assert is_free == [False]
    assert warnings.filters == before


def test_a_large_dense_fit_starts_no_process(monkeypatch):
    def eigh(matrix):
        raise InterruptedError(os.getpid(), matrix.shape)

    monkeypatch.setattr(np.linalg, "eigh", eigh)
    with pytest.raises(InterruptedError) as stop:
        CPU.eigh(np.broadcast_to(1.0, (5000, 5000)))
    assert stop.value.args == (os.getpid(), (5000, 5000))


def test_every_method_runs_with_numba_switched_off():
    code = """
import json, warnings, numpy as np, lowdim
warnings.simplefilter("error")
warnings.filterwarnings("ignore", ".*negative eigenvalues")
X = np.random.default_rng(0).random((150, 3))
models = [
    lowdim.KernelPCA(2, kernel="rbf"),
    lowdim.Isomap(n_neighbors=8),
    lowdim.Isomap(n_neighbors=8, n_landmarks=20),
    lowdim.SelfOrganizingMap((2, 3), algorithm="online"),
    lowdim.KMeans(3, random_state=0),
]
print(json.dumps([model.fit(X).transform(X[:9] + 0.01)[:, :2].tolist() for model in models]))
"""
    compiled = json.loads(python(code))
    assert_close(json.loads(python(code, {"NUMBA_DISABLE_JIT": "1"})), compiled, 1e-7)


@posix_only
def test_a_fork_waits_for_a_compilation():
    code = """
import os, threading, numba
from numba.core.compiler_lock import global_compiler_lock
import lowdim.backends
compiling, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)
njit = numba.njit
def slow(*arguments, **options):
    with global_compiler_lock:
        compiling.set()
        forking.wait()
        return njit(*arguments, **options)
numba.njit = slow
threading.Thread(target=lowdim.gram_matrix, args=([[0.0], [1.0]],)).start()
compiling.wait()
if not os.fork():
    os._exit(global_compiler_lock._lock.acquire(blocking=False))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(code) == "1"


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


def test_fitting_loads_neither_plots_nor_the_command_line():
    code = "fit(); import sys; print({'matplotlib', 'lowdim.cli'} & set(sys.modules))"
    assert python(FIT + code) == "set()"
