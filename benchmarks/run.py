"""Runs the benchmarks, and adds their records to this machine's file of results.

Usage: python benchmarks/run.py [--quick | --tiny] [--results FILE] [pytest's options]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import records

FOLDER = Path(__file__).parent
NOTHING_SELECTED = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--results", type=Path, help="default: a file in benchmarks/results")
    flags, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = flags.results or records.default_file()
        if "--quick" in options and not flags.results:  # so that it replaces no full run's records
            results = Path("quick-results.json")
        if "--tiny" in options:
            results = Path(scratch, "tiny.json")
        command = [sys.executable, "-m", "pytest", "-q", "-rfE", "--benchmark-quiet"]
        command += [f"--results={results}", *options]
        variables = os.environ | ({"SCIPY_ARRAY_API": "1"} if records.machine()["GPU"] else {})
        codes = [
            subprocess.call([*command, tests], env=variables | {"LOWDIM_KERNELS": kernels})
            for tests, kernels in ((FOLDER, "numba"), (FOLDER / "test_backends.py", "portable"))
        ]
        if "--tiny" in options:  # the report must not rot either
            codes.append(
                subprocess.call([sys.executable, FOLDER / "report.py", results, "--to", scratch])
            )
        else:
            print(f"The records are in {results}.")
    return int(any(code not in (0, NOTHING_SELECTED) for code in codes))


if __name__ == "__main__":
    sys.exit(main())
