"""The tests and the benchmarks on a GPU, from a plain checkout, most telling first.

Usage: python benchmarks/on_gpu.py [FILE] [--minutes N]. Output goes to FILE as it arrives, and the
benchmarks' records beside it, as .json.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
#: Modules, and the packages that hold them.
NEEDED = {
    "cupy": "cupy-cuda13x[ctk] or cupy-cuda12x[ctk]",
    "numba_cuda": "numba-cuda[cu13] or numba-cuda[cu12]",
    "sklearn": "scikit-learn",
    "xdist": "pytest-xdist",
} | {
    name.replace("-", "_"): name
    for name in (
        *("array-api-compat", "array-api-strict", "dask", "distributed", "finufft", "hypothesis"),
        *("matplotlib", "numba", "pandas", "psutil", "pyarrow", "pytest", "pytest-benchmark"),
        *("threadpoolctl", "tqdm"),
    )
}
#: Seconds in which an interrupted pytest can report what it has.
GRACE = 10
# Most of the tests' time goes to compiling, which processes share out. Each holds a CUDA context.
WORKERS = min(12, os.cpu_count() or 1)
TESTS = ["pytest", "-v", "-rfE", "--tb=short", "-p", "no:benchmark", f"-n{WORKERS}"]


def stages(records):
    """Each one's name, arguments for `python -m`, and variables."""
    threads = {"OMP_NUM_THREADS": "2"}
    benchmarks = ["pytest", "-v", "--tb=short", "--benchmark-quiet", f"--results={records}"]
    yield "kernels", ["lowdim", "info", "--require-gpu"], {}
    yield "GPU tests", [*TESTS, "tests/gpu/test_on_a_gpu.py"], threads
    yield "benchmarks", [*benchmarks, "benchmarks/test_gpu.py"], {}
    if importlib.util.find_spec("torch"):
        yield (
            "CUDA tensors",
            [*TESTS, "--library=torch-cuda", "tests/test_contract.py"],
            threads,
        )
    yield "suite on CuPy", [*TESTS, "--library=cupy", "--ignore=tests/gpu", "tests"], threads


def run(arguments, variables, output, deadline):
    """Whether it passed before the deadline."""
    path = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    print(f"$ python -m {' '.join(arguments)}", file=output, flush=True)
    with subprocess.Popen(
        [sys.executable, "-u", "-m", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path} | variables,
        stdout=output,
        stderr=subprocess.STDOUT,
    ) as process:
        for stop in (lambda: process.send_signal(signal.SIGINT), process.kill):
            try:
                return process.wait(max(deadline - time.monotonic(), 0)) == 0
            except subprocess.TimeoutExpired:
                stop()
                deadline += GRACE
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path("gpu-results.txt"))
    parser.add_argument("--minutes", type=float, default=15, help="stop after this long")
    flags = parser.parse_args()
    if missing := [
        package for name, package in NEEDED.items() if not importlib.util.find_spec(name)
    ]:
        sys.exit(f"Install these first: {'; '.join(missing)}.")
    # A job in the background starts with SIGINT ignored, and its children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    deadline = time.monotonic() + 60 * flags.minutes - GRACE
    outcomes = []
    with flags.file.open("w", encoding="utf-8") as output:
        for name, arguments, variables in stages(flags.file.with_suffix(".json").resolve()):
            start = time.monotonic()
            outcomes.append(start < deadline and run(arguments, variables, output, deadline))
            verdict = "ok" if outcomes[-1] else "FAILED" if start < deadline else "no time left"
            print(f"{name}: {verdict}, {time.monotonic() - start:.0f} s", flush=True)
            if not outcomes[0]:  # the rest would test and time the portable twins
                sys.exit(flags.file.read_text("utf-8"))
    print(f"The output is in {flags.file}.")
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
