"""The commands under --scheduler. The oracle is the same command without it."""

import socket

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from oracles import assert_close

from lowdim.cli import cluster as cluster_command
from lowdim.datasets import swiss_roll
from lowdim.files import spread_table

pytestmark = pytest.mark.host_only

X, POSITION = swiss_roll(900, noise=0.05, random_state=0)
TABLE = pd.DataFrame(X, columns=["a", "b", "c"]).assign(
    name=[f'row "{n}",\nsecond line' for n in range(len(X))],
    part=np.where(POSITION < 9, "in", "out"),
)


@pytest.fixture
def flag(cluster, shell, monkeypatch):
    monkeypatch.setattr(spread_table, "SMALLEST_PIECE", 1)
    monkeypatch.setattr(spread_table, "_LARGEST_PIECE", 9000)
    TABLE.to_csv("in.csv", index=False)
    TABLE.to_csv("in.csv.gz", index=False)
    TABLE.to_csv("wide.txt", index=False, encoding="utf-16")
    TABLE.to_parquet("in.parquet", row_group_size=100)
    np.save("in.npy", X)
    return f"--scheduler {cluster.scheduler_address}"


def read(name):
    if name.endswith(".npy"):
        return pd.DataFrame(np.load(name))
    return pd.read_parquet(name) if name.endswith(".parquet") else pd.read_csv(name)


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("pca in.csv --standardize --plot out.png --color part", "csv"),
        ("pca in.npy -k 0.9", "npy"),
        ("pca in.npy --dtype float32 --columns 1,3", "csv.gz"),
        ("pca wide.txt --encoding utf-16", "csv"),
        ("lda in.csv in.parquet in.csv.gz --label part", "parquet"),
        ("kmeans in.parquet -k 4 --plot out.png --device auto", "csv"),
        ("som in.npy --shape 2x3 --n-epochs 2", "parquet"),
        ("kpca in.parquet --method fourier", "npy"),
        ("kpca in.csv --method streamed", "csv"),
        ("mds in.npy --metadata about.csv", "csv"),
    ],
)
def test_the_output_is_that_of_one_process(shell, flag, command, output):
    TABLE[["part"]].assign(n=range(len(X))).to_csv("about.csv", index=False)
    shell.run(command, f"local.{output}")
    shell.run(f"{command} {flag}", f"out.{output}")
    pd.testing.assert_frame_equal(read(f"out.{output}"), read(f"local.{output}"), atol=1e-5)
    assert not list(shell.folder.glob(".*"))


def test_a_model_from_the_cluster_and_back(shell, flag):
    TABLE.assign(a=TABLE.a.mask(TABLE.index % 100 == 0)).to_csv("gaps.csv", index=False)
    fitted = shell.run(f"pca gaps.csv --impute --model model {flag}")
    again = shell.run(f"transform model gaps.csv --diagnostics {flag}")
    assert "imputed 9 cells" in shell.said
    assert_close(again.pc2.astype(float), fitted.pc2.astype(float), 1e-12)
    assert_close(again.hotelling_t2.astype(float).sum(), 2 * (len(X) - 1), 1e-9)


def test_the_client_reads_no_rows(shell, flag, monkeypatch):
    monkeypatch.setattr(spread_table.TextSource, "batches", None)
    assert len(shell.run(f"pca in.csv {flag}")) == len(X)


def test_a_parquet_output_is_a_folder_that_replaces_only_our_own(shell, flag):
    for command in ("pca in.csv", f"pca in.csv {flag}", f"pca in.npy {flag}"):
        shell.run(command, "out.parquet")
        assert len(read("out.parquet")) == len(X)
    assert len(list((shell.folder / "out.parquet").iterdir())) > 2
    assert "is an input" in shell.refuses(
        f"pca out.parquet/part-000000.parquet {flag}", "out.parquet"
    )
    shell.write("mine", "out.parquet/notes.txt")
    assert "not a writable file" in shell.refuses(f"pca in.csv {flag}", "out.parquet")
    (shell.folder / "out.parquet/notes.txt").unlink()
    shell.run("pca in.csv", "out.parquet")
    assert (shell.folder / "out.parquet").is_file()


def test_faults_name_their_line_and_change_nothing(shell, flag):
    rows = [f"{a},{b},x" for a, b, _ in X]
    for fault, message in [
        ("1,oops,x", "line 703, column 2 (b): 'oops' is not a number"),
        ("1,,x", "line 703, column 2 (b): the value is missing"),
        ("1,2", "line 703: 2 fields"),
        ("1,2,", "--label y is missing in row 701"),
    ]:
        shell.write("\n".join(["A title", "a,b,y", *rows[:700], fault, *rows[700:], fault]))
        assert message in shell.refuses(f"lda in.csv --label y {flag}", "out.parquet")
    scipy.sparse.save_npz("in.npz", scipy.sparse.csr_array(X))
    for command in ("isomap in.npy", "mds in.npy --metric precomputed", "pca in.npz"):
        assert "leave out --scheduler" in shell.refuses(f"{command} {flag}").lower()


def test_an_unreachable_scheduler(shell, client, monkeypatch):
    monkeypatch.setattr(cluster_command, "_CONNECT_SECONDS", 0.5)
    np.save("in.npy", X)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert f"cannot reach a Dask scheduler at {address}" in shell.refuses(
            f"pca in.npy --scheduler {address}"
        )
    for wrong in (address, "nonsense://", min(client.nthreads())):
        assert "cannot reach" in shell.refuses(f"pca in.npy --scheduler {wrong}")
