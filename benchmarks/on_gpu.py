"""The test suite on CuPy, then the GPU benchmarks, within ten minutes, from a plain checkout.

Usage: python benchmarks/on_gpu.py [FILE]. The results go to FILE, by default gpu-results.txt,
and the benchmarks' records beside it, as .json.
"""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Seconds after the start.
TESTS_END, BENCHMARKS_END = 330, 570
START = time.monotonic()


def run(arguments, deadline, **variables):
    """Whether it passed, and its output. At the deadline, pytest reports what it has so far."""
    path = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    process = subprocess.Popen(
        [sys.executable, "-m", *arguments],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": path} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    for stop in (lambda: process.send_signal(signal.SIGINT), process.kill):
        try:
            process.communicate(timeout=max(deadline - (time.monotonic() - START), 1))
            break
        except subprocess.TimeoutExpired:
            stop()
            deadline += 10
    output = process.communicate()[0]
    return process.returncode == 0, f"$ python -m {' '.join(arguments)}\n{output}\n"


def run_tests(library, file):
    arguments = ["pytest", "-q", "-rfE", "--tb=short", f"--library={library}", file]
    return run(arguments, TESTS_END, OMP_NUM_THREADS="2")


def main(results):
    files = sorted(ROOT.glob("tests/**/test_*.py"), key=lambda file: -file.stat().st_size)
    jobs = [("torch-cuda", "tests/test_contract.py")]
    jobs += [("cupy", str(file.relative_to(ROOT))) for file in files]
    outcomes = [run(["lowdim", "info"], TESTS_END)]
    # Most of the time goes to compiling, which one process a file spreads over the cores.
    with ThreadPoolExecutor(max(1, min(8, os.cpu_count() // 2))) as pool:
        outcomes += pool.map(lambda job: run_tests(*job), jobs)
    results.write_text("".join(output for _, output in outcomes), "utf-8")
    benchmarks = [
        "pytest",
        "-q",
        "--benchmark-quiet",
        f"--results={results.with_suffix('.json').resolve()}",
        "benchmarks/test_gpu.py",
    ]
    outcomes.append(run(benchmarks, BENCHMARKS_END, SCIPY_ARRAY_API="1"))
    results.write_text("".join(output for _, output in outcomes), "utf-8")
    for passed, output in outcomes:
        lines = output.strip().splitlines()
        print(f"{'ok    ' if passed else 'FAILED'} {lines[0].split()[-1]}: {lines[-1]}")
    print(f"Wrote {results} after {time.monotonic() - START:.0f} s.")
    return 0 if all(passed for passed, _ in outcomes) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1] if len(sys.argv) > 1 else "gpu-results.txt")))
