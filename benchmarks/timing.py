"""Timing beside peers: one process, warm and interleaved, with each one's error and memory."""

import importlib.util
import sys
import threading
import time
import tracemalloc
from contextlib import suppress

import psutil

# Idle BLAS threads spin for a while, and would slow whichever contender came next.
SETTLE_SECONDS = 0.12


def needs(module, call):
    """A peer that is not run unless that package is installed."""
    return call if importlib.util.find_spec(module) else "not installed"


def timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def traced(call):
    """The result, the seconds, and the peak in MB of Python's and NumPy's allocations."""
    tracemalloc.start()
    try:
        return *timed(call), tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _further_runs(seconds, probe):
    """A run that is slowed by tracing, or by compiling for a GPU, never stands alone."""
    if seconds > 20 and probe is resident:
        return 0
    return 1 if seconds > 4 else 2 if seconds > 0.6 else 3


def _best_run(call):
    """Short calls are repeated at once, as they would be in a loop."""
    time.sleep(SETTLE_SECONDS)
    times = [timed(call)[1]]
    while sum(times) < 0.05:
        times.append(timed(call)[1])
    return min(times)


def race(benchmark, calls, error, probe=traced, once=False):
    """The first run of each gives its error and memory. A text in `calls` is why it is not run."""
    found, left = {}, {}
    for name, call in calls.items():
        if isinstance(call, str):
            found[name] = {"not_run": call}
            continue
        try:
            result, seconds, peak = probe(call)
        except Exception as failure:
            if name == "lowdim" or once:
                raise
            found[name] = {"not_run": f"{type(failure).__name__}: {failure}"[:200]}
            continue
        found[name] = {"seconds": seconds, "MB": peak, "error": float(error(result))}
        if probe is pooled:
            found[name]["first_seconds"] = seconds
        left[name] = 0 if once else _further_runs(seconds, probe)
        del result

    def one_round():
        for name in [name for name, runs in left.items() if runs]:
            found[name]["seconds"] = min(found[name]["seconds"], _best_run(calls[name]))
            left[name] -= 1

    rounds = max([1, *left.values()])
    if benchmark:
        benchmark.pedantic(one_round, rounds=rounds)
    while any(left.values()):
        one_round()
    return found


def _resident_bytes(processes):
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def resident(call):
    """`traced`, for what it cannot see: the growth of this process and of all that it starts."""
    own, done = psutil.Process(), threading.Event()
    sizes = [_resident_bytes([own, *own.children(recursive=True)])]

    def watch():
        start = time.perf_counter()
        while not done.wait(min(0.005 + (time.perf_counter() - start) / 100, 0.2)):
            sizes.append(_resident_bytes([own, *own.children(recursive=True)]))

    (watcher := threading.Thread(target=watch)).start()
    try:
        return *timed(call), (max(sizes) - sizes[0]) / 1e6
    finally:
        done.set()
        watcher.join()


def pooled(call):
    """`traced` on a GPU: what the pools of CuPy and PyTorch came to hold."""
    pool, torch = sys.modules["cupy"].get_default_memory_pool(), sys.modules.get("torch")
    tensors = torch.cuda if torch and torch.cuda.is_available() else None

    def held():
        return pool.total_bytes() + (tensors.memory_reserved() if tensors else 0)

    pool.free_all_blocks()
    if tensors:
        tensors.empty_cache()
    before = held()
    return *timed(call), (held() - before) / 1e6
