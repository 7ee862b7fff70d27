"""Whole processes with a warm cache: the best wall time, and the peak of resident memory."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from sklearn.datasets import load_iris

from lowdim.datasets import swiss_roll

SCRIPT = """
import sys, pandas as pd
from sklearn.decomposition import PCA
source, target = sys.argv[1:]
is_text = source.endswith(".csv")
table = pd.read_csv(source) if is_text else pd.read_parquet(source)
scores = pd.DataFrame(PCA(2).fit_transform(table), columns=["pc1", "pc2"])
scores.to_csv(target, index=False) if is_text else scores.to_parquet(target)
"""
# A child starts with its parent's peak, so a small process in between does the measuring.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
"""


def measure(*arguments, rounds=3):
    variables = {
        name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }
    command = [sys.executable, "-c", MEASURE, *map(str, arguments)]
    runs = [subprocess.check_output(command, env=variables).split() for _ in range(rounds)]
    seconds, megabytes = np.array(runs, float).min(axis=0).round(2).tolist()
    return {"seconds": seconds, "MB": megabytes}


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    for file in tmp_path.iterdir():
        file.unlink()


def as_table(X):
    return pa.table(list(X.T), names=[f"x{column}" for column in range(X.shape[1])])


def test_help(note):
    note(lowdim=measure("-m", "lowdim", "--help"))


@pytest.mark.parametrize("name", ["iris.csv", "1GB.csv", "1GB.parquet"])
def test_pca_beside_a_script(note, folder, name):
    source, target, is_text = folder / name, folder / f"out-{name}", name.endswith(".csv")
    X = load_iris().data
    if name != "iris.csv":
        X = np.random.default_rng(0).standard_normal((2_100_000 if is_text else 2_400_000, 50))
        X *= np.geomspace(1, 0.1, 50)
    csv.write_csv(as_table(X.round(6)), source) if is_text else parquet.write_table(
        as_table(X), source
    )
    del X
    note(
        file_MB=source.stat().st_size // 10**6,
        lowdim=measure("-m", "lowdim", "pca", "-q", source, "-o", target, rounds=2),
        script=measure("-c", SCRIPT, source, target, rounds=2),
    )


@pytest.mark.parametrize(("command", "rows", "width"), [("pca", 10**7, 100), ("kpca", 10**8, 3)])
def test_arrays_within_1gb(note, folder, command, rows, width):
    piece = swiss_roll(rows // 20, noise=0.05, n_features=width, random_state=0)[0]
    for count in (2, 20):
        file = folder / "in.npy"
        with file.open("wb") as out:
            shape = count * len(piece), width
            np.lib.format.write_array_header_1_0(
                out, {"descr": "<f8", "fortran_order": False, "shape": shape}
            )
            for _ in range(count):
                out.write(piece.data)
        flags = "-q", "--memory-limit", "1GB", "-o", folder / "out.npy"
        note(rows=shape[0], lowdim=measure("-m", "lowdim", command, file, *flags, rounds=1))
