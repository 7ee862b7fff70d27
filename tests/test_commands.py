"""The batch commands: their results, the jobs of the manual, and that nothing is lost."""

import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import oracles
import pandas as pd
import psutil
import pytest
from commands import CLEAN, SCORES, VALUES, numbers
from matplotlib.image import imread
from oracles import assert_close
from processes import linux_only, python
from scipy.spatial.distance import cdist

import lowdim
from lowdim.blocks.job import spans
from lowdim.blocks.rows import as_rows
from lowdim.files.spool import Scratch

pytestmark = [pytest.mark.host_only, pytest.mark.filterwarnings("ignore:.*negative eigenvalues")]
KINDS = np.array(["x", "y", "z"] * 10)


@pytest.fixture
def frame(shell):
    frame = pd.DataFrame(VALUES, columns=[*"abc"]).assign(kind=KINDS)
    frame.to_csv("in.csv", index=False)
    return frame


@pytest.mark.parametrize(
    ("command", "model"),
    [
        ("pca -k 0.9 --whiten", lowdim.PCA(0.9, whiten=True)),
        ("kpca", lowdim.KernelPCA(2, kernel="rbf", gamma="variance")),
        (
            "kpca --kernel poly --degree 2 --no-center --gamma 0.1",
            lowdim.KernelPCA(2, kernel="poly", degree=2, gamma=0.1, center=False),
        ),
        ("mds -k 3 --metric cityblock", lowdim.ClassicalMDS(3, metric="cityblock")),
        ("mds -k 0.9", lowdim.ClassicalMDS(3)),
        ("isomap --radius 3", lowdim.Isomap(n_neighbors=None, radius=3)),
        ("lda --shrinkage auto", lowdim.LinearDiscriminantAnalysis(shrinkage="auto")),
        ("som --shape 2x3", lowdim.SelfOrganizingMap((2, 3))),
        ("kmeans -k 4", lowdim.KMeans(4, random_state=0)),
    ],
    ids=lambda value: str(value)[:20],
)
def test_each_command_is_its_estimator_and_transform_repeats_it(shell, frame, command, model):
    standard = (VALUES - VALUES.mean(axis=0)) / VALUES.std(axis=0)
    expected = model.fit(standard, KINDS).transform(standard)
    expected = model.labels_[:, None] if command.startswith("kmeans") else expected
    table = shell.run(f"{command} in.csv --standardize --label kind --model m --plot p.png")
    assert table["kind"].tolist() == KINDS.tolist()
    assert_close(numbers(table, expected.shape[1]), expected, 1e-8)
    assert imread("p.png").std() > 0.02
    frame[["c", "kind", "a", "b"]].to_csv("new.csv", index=False)
    again = shell.run("transform m new.csv")
    assert list(again) == list(table)
    assert_close(numbers(again, expected.shape[1]), expected, 1e-8)
    frame.drop(columns="b").to_csv("new.csv", index=False)
    assert "lacks columns that the model has: b" in shell.refuses("transform m new.csv")


def test_an_ordination_with_metadata(shell):
    ids, D = [f"{n:03}" for n in range(30)], cdist(VALUES, VALUES)
    pd.DataFrame(D, ids, ids).to_csv("dm.tsv", sep="\t")
    rows = [f"{name}\t{kind}\t{n}" for n, (name, kind) in enumerate(zip(ids, KINDS, strict=True))]
    shell.write(
        "\n".join(
            ["#SampleID\tsite\tday", "#q2:types\tcategorical\tnumeric", "999\tw\t0", *rows[::-1]]
        ),
        "map.tsv",
    )
    command = "mds dm.tsv --metric precomputed --metadata map.tsv --color site --plot p.svg"
    table = shell.run(command + " --report r.json --model m")
    assert (table["id"].tolist(), table["site"].tolist()) == (ids, KINDS.tolist())
    assert_close(abs(numbers(table)), abs(SCORES), 1e-9)
    report, variances = (
        json.loads((shell.folder / "r.json").read_text()),
        oracles.principal_axes(VALUES)[0],
    )
    assert_close(report["explained_variance_ratio"], variances[:2] / variances.sum(), 1e-9)
    assert max(report["residuals"]) < 1e-8
    assert f"({variances[0] / variances.sum():.1%})" in (shell.folder / "p.svg").read_text()
    assert_close(numbers(shell.run("transform m dm.tsv")), numbers(table), 1e-8)

    shell.write("\n".join(["#SampleID\tsite\tday", *rows[1:]]), "map.tsv")
    assert "lacks 1 of the ids" in shell.refuses(command)
    pd.DataFrame(D, ids, ids[::-1]).to_csv("dm.tsv", sep="\t")
    assert "row 1 is '000' and column 1 is '029'" in shell.refuses(
        "mds dm.tsv --metric precomputed"
    )


def test_monitoring(shell, frame):
    shell.run("pca in.csv --impute --standardize -k 2 --model m")
    shell.write("b,a,c\n,50,4\n")
    row = np.array([50 - VALUES[:, 0].mean(), 0, 4 - VALUES[:, 2].mean()]) / VALUES.std(axis=0)
    variances, axes = oracles.principal_axes(VALUES / VALUES.std(axis=0))
    squares = (axes @ row) ** 2
    table = shell.run("transform m in.csv --diagnostics")
    assert list(table)[2:] == ["hotelling_t2", "reconstruction_error"]
    assert_close(numbers(table), [[(squares / variances)[:2].sum(), squares[2]]], 1e-10)
    assert "imputed 1 cells" in shell.said
    assert "needs a model of LDA" in shell.refuses("transform m in.csv --predict")


def test_imputing_alone_does_not_move_the_rows(shell, frame):
    plain, imputed = (
        numbers(shell.run(f"kpca in.csv --kernel cosine {flag}")) for flag in ("", "--impute")
    )
    assert_close(imputed, plain, 1e-12)


def test_compression_in_batches(shell, rng):
    images = rng.integers(256, size=(3000, 6, 6), dtype="uint8") // np.arange(1, 7, dtype="uint8")
    np.save("images.npy", images)
    shell.run("pca images.npy -k 5 --dtype float32 --memory-limit 2MB", "codes.npy")
    rows, codes = images.reshape(3000, 36), np.load("codes.npy")
    assert codes.dtype == "float32"
    assert_close(codes, oracles.centred_rows(rows) @ oracles.principal_axes(rows, 5)[1].T, 1e-4)


@pytest.mark.parametrize(
    ("command", "output", "message"),
    [
        ("pca in.csv", "in.csv", "never overwritten"),
        ("pca in.csv", "link.csv", "never overwritten"),
        ("pca in.csv --model in.csv", "out.csv", "never overwritten"),
        ("pca in.csv --report out.csv", "out.csv", "two outputs"),
        ("pca in.csv", "missing/out.csv", "cannot write"),
        ("pca in.csv --plot missing/p.png", "out.csv", "cannot write"),
        ("pca in.csv", "out.xlsx", "cannot tell the format"),
        ("pca nothing.csv", "out.csv", "no such file"),
        ("pca in.csv -k 1.5", "out.csv", "neither a count nor a share"),
        ("pca in.csv --gamma 1", "out.csv", "unrecognized"),
        ("pca in.csv --memory-limit lots", "out.csv", "--memory-limit 'lots'"),
        ("pca in.csv --device gpu", "out.csv", "'gpu'"),
        ("kpca in.csv --kernel gauss", "out.csv", "'gauss'"),
        ("lda in.csv", "out.csv", "--label"),
        ("transform in.csv in.csv", "out.csv", "not a lowdim model"),
    ],
)
def test_mistakes_are_one_line_before_the_table_is_read(
    shell, monkeypatch, command, output, message
):
    shell.write(CLEAN)
    os.link("in.csv", "link.csv")
    monkeypatch.setattr("lowdim.cli.batch.read_table", lambda *_: pytest.fail("it was read"))
    assert message in shell.refuses(command, output)


def test_a_full_disk_leaves_the_old_outputs(shell, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    shell.write(CLEAN)
    shell.write("old", "out.csv")
    assert "-k 9 is more than" in shell.refuses("pca in.csv -k 9")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in shell.refuses("pca in.csv --model m --report r.json")


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_leaves_the_old_output(shell, rng, stop):
    """The signal comes when the new output is written, and not yet in its place."""
    np.save("in.npy", rng.random((100, 5)))
    shell.write("old", "out.csv")
    code = f"""
import os, signal
from lowdim.cli.main import main
os.fsync = lambda _: signal.raise_signal({stop.value})
raise SystemExit(main("pca in.npy -q -o out.csv".split()))
"""
    status = subprocess.call([sys.executable, "-c", code])
    assert status == (130 if stop == signal.SIGTERM else -stop)
    assert (shell.folder / "out.csv").read_text() == "old"
    assert stop == signal.SIGKILL or not list(shell.folder.glob(".*"))


def test_a_command_leaves_the_process_as_it_was(shell):
    """The table is so small that the command does without Numba's kernels."""
    shell.write(CLEAN)
    code = """
import contextlib, gc, os, runpy, signal, sys, threading
import sklearn  # which sets variables of its own
def state():
    handler = signal.getsignal(signal.SIGTERM)
    return dict(os.environ), gc.get_threshold(), gc.get_freeze_count(), handler
os.environ.pop("LOWDIM_KERNELS", None)
before = state()
sys.argv = "lowdim pca in.csv -o out.csv -q".split()
with contextlib.suppress(SystemExit):
    runpy.run_module("lowdim", run_name="__main__")
from lowdim.backends import CPU
from lowdim.backends.cpu import jit
print(state() == before, type(CPU).__name__, jit._target.cache_info().misses)
"""
    assert python(code) == "True CpuBackend 0"
    assert_close(numbers(pd.read_csv("out.csv")), SCORES, 1e-9)


@linux_only
@pytest.mark.parametrize("read", ["in blocks", "scattered"])
def test_the_pages_of_a_mapped_input_do_not_pile_up(tmp_path, read):
    np.save(tmp_path / "in.npy", np.ones((2**13, 2**10)))
    mapped = np.load(tmp_path / "in.npy", mmap_mode="r")
    rows = as_rows(mapped)
    selections = spans(rows.count, 256) if read == "in blocks" else [np.arange(0, rows.count, 4)]

    def loaded_after_reading():
        assert all(rows.block(selection).all() for selection in selections)
        maps = psutil.Process().memory_maps()
        return sum(each.rss for each in maps if each.path == str(tmp_path / "in.npy"))

    running = set(threading.enumerate())
    with Scratch(tmp_path) as scratch:
        scratch.keep_unloaded(mapped)
        assert loaded_after_reading() < mapped.nbytes / 8
        assert set(threading.enumerate()) <= running
    assert loaded_after_reading() > mapped.nbytes / 8  # a user's map is left alone


def test_help_loads_no_array_library():
    code = "import sys; from lowdim.cli.main import parser; parser(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
