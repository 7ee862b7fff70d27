"""Long LAPACK calls, in a child process so that Ctrl-C can end them.

A call cannot be interrupted in this process, and one left running on a thread hangs the exit.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from lowdim.backends import threads
from lowdim.backends.precision import Array

# Entries from which LAPACK gains more from its threads than their spinning costs afterwards.
_LARGE_MATRIX = 900**2
# By function, the rows * columns * shorter side that take two cores about two seconds.
_SLOW_CALL = {"eigh": 2800**3, "svd": 1700**3, "qr": 3000**3, "solve": 5500**3, "inv": 3800**3}
_SLOW_CALL["cholesky"] = 7000**3

_CHILD = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
import threadpoolctl
function, arrays, options, count = pickle.load(sys.stdin.buffer)
try:
    with threadpoolctl.threadpool_limits(count):
        result = function(*arrays, **options)
except Exception as error:
    result = error
pickle.dump(result, sys.stdout.buffer, 5)
sys.stdout.buffer.flush()
"""


def call(function: Callable[..., Any], *arrays: Array, **options: Any) -> Any:
    """A function of `numpy.linalg` or `scipy.linalg`."""
    matrix = arrays[0]
    if matrix.size < _LARGE_MATRIX:
        return function(*arrays, **options)
    can_start_python = sys.executable and not getattr(sys, "frozen", False)
    if matrix.size * min(matrix.shape) >= _SLOW_CALL[function.__name__] and can_start_python:
        return call_in_child(function, *arrays, **options)
    with threads.blas_threads():
        return function(*arrays, **options)


def call_in_child(function: Callable[..., Any], *arrays: Array, **options: Any) -> Any:
    pipe, command = subprocess.PIPE, [sys.executable, "-P", "-c", _CHILD]
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    assert child.stdin
    assert child.stdout
    try:
        pickle.dump(sys.path, child.stdin)
        pickle.dump((function, arrays, options, threads.thread_count()), child.stdin, 5)
        child.stdin.flush()
        result = pickle.load(child.stdout)
    except (BrokenPipeError, EOFError, pickle.UnpicklingError) as error:
        raise RuntimeError(
            f"The process computing {function.__name__} of a matrix of shape {arrays[0].shape} "
            "died, perhaps for lack of memory. Ask for fewer components, or lower memory_limit."
        ) from error
    finally:
        child.kill()
        child.wait()
        child.stdout.close()
        with suppress(BrokenPipeError):
            child.stdin.close()
    if isinstance(result, Exception):
        raise result
    return result
