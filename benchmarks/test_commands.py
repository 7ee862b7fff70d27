"""Whole processes, beside a script of pandas and scikit-learn. Memory is the resident peak.

The error is the gap of the output's first rows from those of a float64 fit in this process.
"""

import itertools
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from measures import gap, kernel_residual, normal, roll, shape
from pyarrow import csv, parquet
from sklearn import decomposition
from sklearn.datasets import load_iris
from timing import resident

import lowdim

SCRIPT = """
import sys, pandas as pd
{imports}
source, target = sys.argv[1:]
is_text = source.endswith(".csv")
table = pd.read_csv(source) if is_text else pd.read_parquet(source)
scores = pd.DataFrame({work}).rename(columns=str)
scores.to_csv(target, index=False) if is_text else scores.to_parquet(target)
"""
ARPACK = "eigen_solver='arpack', tol=1e-8"
# By command: the flags, the rows, and the script's module, class and call.
JOBS = {
    "pca": ("", 0, "decomposition", "PCA(2).fit_transform(table)"),
    "kpca": (
        "--gamma 0.05",
        10_000,
        "decomposition",
        f"KernelPCA(2, kernel='rbf', gamma=0.05, {ARPACK}).fit_transform(table)",
    ),
    "mds": (
        "--metric cityblock",
        4000,
        "manifold",
        "ClassicalMDS(metric='cityblock').fit_transform(table)",
    ),
    "isomap": ("", 4000, "manifold", "Isomap().fit_transform(table)"),
    "lda": (
        "--label y",
        500_000,
        "discriminant_analysis",
        "LinearDiscriminantAnalysis('eigen', n_components=2)"
        ".fit_transform(table.drop(columns='y'), table.y)",
    ),
    "kmeans": ("-k 8", 500_000, "cluster", "KMeans(8, random_state=0).fit_predict(table)"),
}


def python(*arguments, **variables):
    inherited = {name: os.environ[name] for name in os.environ.keys() - {"PYTHONDONTWRITEBYTECODE"}}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=inherited | variables)


def command(*arguments):
    python("-m", "lowdim", *arguments[:-1], "-q", "-o", arguments[-1])
    return arguments[-1]


def script(name, source, target):
    _, _, module, work = JOBS[name]
    imports = f"from sklearn.{module} import {work.partition('(')[0]}"
    python("-c", SCRIPT.format(imports=imports, work=work), source, target)
    return target


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    for file in filter(os.path.isfile, tmp_path.iterdir()):
        file.unlink()


def write(X, path, **columns):
    table = pa.table({f"x{number}": column for number, column in enumerate(X.T)} | columns)
    (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(table, path)


def first_rows(path):
    table = pd.read_csv(path, nrows=200) if path.suffix == ".csv" else pd.read_parquet(path)
    return table.to_numpy()[:200, -2:]


@pytest.mark.parametrize(
    ("name", "rows", "target"),
    [("iris.csv", 0, 1), ("in.csv", 2_100_000, 1.5), ("in.parquet", 2_400_000, 1.5)],
)
def test_pca(compare, folder, size, name, rows, target):
    source, output = folder / name, folder / f"out-{name}"
    X = normal(size(rows), 50) if rows else load_iris().data
    X = X.round(6) if name.endswith(".csv") else X
    write(X, source)
    exact, words = abs(decomposition.PCA(2).fit(X).transform(X[:200])), shape(X)
    del X
    compare(
        f"`lowdim pca`, {words}, {source.stat().st_size / 1e6:,.0f} MB of {source.suffix}",
        partial(command, "pca", source, output),
        {"script": partial(script, "pca", source, output)},
        lambda path: gap(abs(first_rows(path)), exact),
        probe=resident,
        target=target,
    )


@pytest.mark.parametrize("name", list(JOBS)[1:])
def test_other_commands(compare, folder, size, name):
    flags, rows, *_ = JOBS[name]
    X = normal(size(rows), 20).round(6) + 4 * np.eye(20)[(y := np.arange(size(rows)) % 8)] * (
        rows > 10**5
    )
    write(X, source := folder / "in.csv", **({"y": y} if name == "lda" else {}))
    is_known = name == "kmeans"
    exact = y[:200, None] if is_known else first_rows(script(name, source, folder / "exact.csv"))

    def error(path):
        found = first_rows(path)
        if is_known:  # the share of pairs that it puts together or apart wrongly
            return np.mean((found == found.T) != (exact == exact.T))
        pairs = zip(abs(found - found.mean(0)).T, abs(exact - exact.mean(0)).T, strict=True)
        return max(gap(ours / ours.max(), theirs / theirs.max()) for ours, theirs in pairs)

    compare(
        f"`{f'lowdim {name} {flags}'.strip()}`, {shape(X)}, CSV",
        partial(command, name, source, *flags.split(), folder / "out.csv"),
        {"script": partial(script, name, source, folder / "out.csv")},
        error,
        probe=resident,
    )


def test_transform(compare, folder, size):
    X = normal(size(500_000), 20).round(6)
    write(X, source := folder / "in.csv")
    lowdim.save(lowdim.PCA(2).fit(X), folder / "model")
    exact = abs(decomposition.PCA(2).fit(X).transform(X[:200]))
    compare(
        f"`lowdim transform`, PCA of {shape(X)}, CSV",
        partial(command, "transform", folder / "model", source, folder / "out.csv"),
        {"script": partial(script, "pca", source, folder / "out.csv")},
        lambda path: gap(abs(first_rows(path)), exact),
        probe=resident,
    )


@pytest.mark.parametrize(("name", "rows", "width"), [("pca", 10**7, 100), ("kpca", 10**8, 3)])
def test_arrays_within_1gb(compare, folder, size, name, rows, width):
    """The files repeat one piece, and so have its components."""
    piece = roll(size(rows // 20), width)
    for copies in (2, 20):
        with (folder / f"{copies}.npy").open("wb") as out:
            header = {"descr": "<f8", "fortran_order": False, "shape": (copies * len(piece), width)}
            np.lib.format.write_array_header_1_0(out, header)
            for _ in range(copies):
                out.write(piece.data)
    flags = "--memory-limit", "1GB", folder / "out.npy"
    exact = abs(decomposition.PCA(2).fit(piece).transform(piece[:200]))

    def error(path):
        scores = np.load(path, mmap_mode="r")[: len(piece)]
        if name == "pca":
            return gap(abs(scores[:200]), exact)
        return kernel_residual(piece, 1 / piece.var(axis=0).sum(), 20)(scores)

    compare(
        f"`lowdim {name} --memory-limit 1GB`, {20 * len(piece):,} x {width} .npy",
        partial(command, name, folder / "20.npy", *flags),
        {"lowdim on a tenth": partial(command, name, folder / "2.npy", *flags)},
        error,
        probe=resident,
        target=1 / 12,
    )


FIRST_FIT = """
import numpy as np
from {module} import {name}
X = np.random.default_rng(0).standard_normal((500, 5)) * [5, 4, 3, 2, 1]
print(found := {name}({options}).fit(X, X[:, 0] > 0).{attribute})
"""
FIRST_FITS = {
    "PCA": ("decomposition", "2", "explained_variance_[0]"),
    "KernelPCA": ("decomposition", "2, kernel='rbf'", "eigenvalues_[0]"),
    "ClassicalMDS": ("manifold", "metric='cityblock'", "eigenvalues_[0]"),
    "Isomap": ("manifold", "", "embedding_.var()"),
    "LinearDiscriminantAnalysis": ("discriminant_analysis", "", "means_[0, 0]"),
    "KMeans": ("cluster", "3, init=X[:3]", "inertia_"),
}


@pytest.mark.parametrize("cache", ["warm", "cold"])
@pytest.mark.parametrize("name", FIRST_FITS)
def test_first_fit(compare, tmp_path, tiny, name, cache):
    module, options, attribute = FIRST_FITS[name]
    folders = (tmp_path / str(number) for number in itertools.count())
    if tiny and cache == "cold" and name != "PCA":
        pytest.skip("it differs from the warm one only in its folder")

    def program(module):
        return FIRST_FIT.format(module=module, name=name, options=options, attribute=attribute)

    def fit(module):
        variables = {"NUMBA_CACHE_DIR": str(next(folders))} if cache == "cold" else {}
        return float(python("-c", program(module), **variables))

    exec(program(f"sklearn.{module}"), names := {})
    exact = names["found"]
    compare(
        f"`{name}`, {cache} cache",
        partial(fit, "lowdim"),
        {"scikit-learn": partial(fit, f"sklearn.{module}")},
        lambda value: abs(value / exact - 1),
        probe=resident,
        table="start",
        most_extra_seconds=0.5 if cache == "warm" else 5,
    )


def test_help(compare):
    ours = partial(python, "-m", "lowdim", "--help")
    compare("`lowdim --help`", ours, {}, lambda text: b"kpca" not in text, probe=resident)
