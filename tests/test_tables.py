"""Files as people save them give the clean file's result, or a message that names the cause."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from commands import CLEAN, ROWS, SCORES, VALUES, numbers
from oracles import assert_close

pytestmark = pytest.mark.host_only
BODY = "\n".join(ROWS) + "\n"


def named_rows(header, name=lambda n: f"r{n}"):
    return header + "\n" + "".join(f"{name(n)},{row}\n" for n, row in enumerate(ROWS))


def with_line(number, text):
    lines = CLEAN.splitlines()
    return "\n".join([*lines[: number - 1], text, *lines[number - 1 :]]) + "\n"


SAME = {
    "clean": CLEAN,
    "no header": BODY,
    "no last newline": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "whitespace": "  " + CLEAN.replace(",", " \t ").replace("\n", " \n   "),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": BODY.replace(",", " ").replace(".", ","),
    "quoted decimal commas": re.sub(
        r"[^,\n]+", lambda cell: f'"{cell[0].replace(".", ",")}"', CLEAN
    ),
    "BOM and CRLF": "\ufeff" + BODY.replace("\n", "\r\n"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "blank rows": "\n" + with_line(9, "\n,,\n  \n,,,,") + ",,\n\n",
    "a title": "Results, May 2026\n\n" + CLEAN,
    "a padded title": "Results,,\n,,\n" + CLEAN,
    "a title and no header": "Results of the run\n" + BODY,
    "row names": named_rows(",a,b,c"),
    "numbered rows and columns": named_rows(",0,1,2", lambda n: 7 * n),
    "R's short header": named_rows('"a","b","c"', lambda n: f'"{n}"').replace(",", " "),
    "a text column": named_rows("name,a,b,c", lambda n: f'"x, ""{n}""\ny"'),
}


@pytest.mark.parametrize("form", SAME)
def test_the_clean_files_result(shell, form):
    shell.write(SAME[form])
    assert_close(numbers(shell.run("pca in.csv")), SCORES, 1e-12)


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        ("400,410,420\n" + BODY, "line 1.*--header or --no-header", "--header"),
        ("a,b,2020\n" + BODY, "line 1.*words and numbers", "--header"),
        (
            "a,b,c\nmm,kg,s\n" + BODY,
            "line 2.*units.*--skip-rows 2 --no-header",
            "--skip-rows 2 --no-header",
        ),
        (("é" + CLEAN).encode("cp1252"), "--encoding", "--encoding cp1252"),
        (CLEAN.encode("utf-16"), "--encoding", "--encoding utf-16"),
        (named_rows("x,a,b,c", lambda n: f"{n}%"), r"line 2, column 1 \(x\): '0%'", "--exclude x"),
        (named_rows("x,a,b,c", lambda n: f'"1,{n:03}"'), "thousands.*--decimal", None),
        (with_line(20, "1,oops,3"), r"line 20, column 2 \(b\): 'oops' is not a number", None),
        (with_line(9, "\n,\n1,NA,3"), r"line 11, column 2 \(b\).*--impute", None),
        (with_line(9, "1,1e999,3"), "line 9.*out of the range", None),
        (with_line(12, "\n1,2"), "line 13: 2 fields", None),
        (with_line(2, "1,2"), "line 2: 2 fields", None),
        (with_line(30, "1,2,3,4"), "line 30: 4 fields", None),
        ("a,b,c\n" + "1,2,x\n" * 900 + '1,2,"y\n1,2,x\n3,4,z\n', "line 902.*quote", None),
        (CLEAN.replace("b", "a"), "2 columns named 'a'", None),
        ("a,b\nx,y\nz,w\n", "no column of numbers", None),
        ("", "no rows", None),
        ("a,b\n", "no rows", None),
        (bytes(range(256)), "--encoding", None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_cause_is_named(shell, content, message, remedy):
    shell.write(content)
    assert re.search(message, shell.refuses("pca in.csv"))
    if remedy:
        assert_close(numbers(shell.run(f"pca in.csv {remedy}")), SCORES, 1e-12)


def test_nothing_is_inferred_from_the_first_rows(shell, monkeypatch):
    monkeypatch.setattr("lowdim.files.text._BLOCK_BYTES", 2**12)
    monkeypatch.setattr("lowdim.files.spool._IN_MEMORY", 2**12)
    text = "id,x\n" + "".join(f"{n:07},{n % 2}\n" for n in range(50_000))
    shell.write(text + "0050000,2.6\n")
    table = shell.run("pca in.csv -k 1")
    assert table["id"].tolist() == [f"{n:07}" for n in range(50_001)]
    assert numbers(table, 1)[-1] - numbers(table, 1)[0] == pytest.approx(2.6)
    shell.write(text + "\n0050000,two\n")
    assert "line 50003" in shell.refuses("pca in.csv")


def test_missing_values_are_counted(shell):
    shell.write(CLEAN + "NA,,-999\nn/a,NULL,nan\n")
    scores = numbers(shell.run("pca in.csv --impute --na=-999"))
    assert_close(scores, np.vstack([SCORES, np.zeros((2, 2))]), 1e-12)
    assert "imputed 6 cells" in shell.said


def test_columns_by_name_and_position(shell):
    shell.write(
        named_rows("Key,a,b,c", lambda n: n)
        .replace("\n", ",5,1\n")
        .replace("c,5,1", "c,extra,kind")
    )
    for flags in ("--id key --label -1 --exclude 5", "--id 1 --label kind --columns a,3,C"):
        table = shell.run(f"pca in.csv {flags}")
        assert list(table) == ["Key", "kind", "pc1", "pc2"]
        assert_close(numbers(table), SCORES, 1e-12)
        assert all(
            part in shell.said for part in ("a, b, c", "along: Key, kind", "left out: extra")
        )
    assert "no such column" in shell.refuses("pca in.csv --id nope")


def test_text_comes_through_and_cannot_become_a_formula(shell):
    labels = ["=1+1", "@x", "-1", "+a", "007", " a,b ", 'say "x"', "NA", "", "-2e3"] * 3
    pd.DataFrame(VALUES, columns=[*"abc"]).assign(**{"=name": labels}).to_csv("in.csv", index=False)
    safe = ["'" + label if label in ("=1+1", "@x", "+a") else label for label in labels]
    assert shell.run("pca in.csv --label 4")["'=name"].tolist() == safe
    shell.run("pca in.csv --label 4", "out.parquet")
    assert pd.read_parquet("out.parquet")["=name"].tolist() == labels


def test_other_formats_in_and_out(shell):
    frame = pd.DataFrame(VALUES, columns=[*"abc"], index=[f"r{n}" for n in range(30)])
    (shell.folder / "parts").mkdir()
    frame[:20].to_parquet("parts/part-2.parquet")
    frame[20:][[*"cab"]].to_parquet("parts/part-10.parquet")
    shell.write(gzip.compress(CLEAN.encode()), "in.csv.gz")
    np.save("in.npy", np.asfortranarray(VALUES).astype(">f8").reshape(30, 3, 1))
    np.save("top.npy", VALUES[:9])
    shell.write("\n".join(ROWS[9:]), "rest.txt")
    scipy.sparse.save_npz("in.npz", scipy.sparse.csc_array(VALUES))
    for inputs in ("in.csv.gz", "in.npy", "top.npy rest.txt", "in.npz", "parts"):
        assert_close(numbers(table := shell.run(f"pca {inputs}")), SCORES, 1e-12)
    assert table["id"].tolist() == list(frame.index)
    shell.run("pca in.npy --dtype float32", "out.npy")
    assert np.load("out.npy").dtype == "float32"
    assert_close(np.load("out.npy"), SCORES, 1e-6)
    shell.run("pca parts", "out.tsv.gz")
    assert_close(numbers(pd.read_csv("out.tsv.gz", sep="\t")), SCORES, 1e-12)
    frame.assign(pair=[[1, 2]] * 30).to_parquet("lists.parquet")
    assert "column 4 (pair) holds lists" in shell.refuses("pca lists.parquet")
    assert "input folder" in shell.refuses("pca parts", "parts/out.parquet")


@pytest.mark.parametrize("name", ["in.npy", "in.npz", "in.parquet", "in.csv.gz"])
@pytest.mark.parametrize(
    "damage", [lambda old: old[: len(old) * 2 // 3], lambda old: b"\x93?" * 99]
)
def test_a_cut_off_or_foreign_file(shell, name, damage):
    np.save("in.npy", VALUES)
    scipy.sparse.save_npz("in.npz", scipy.sparse.csr_array(VALUES))
    pd.DataFrame(VALUES, columns=[*"abc"]).to_parquet("in.parquet")
    shell.write(gzip.compress(CLEAN.encode()), "in.csv.gz")
    shell.write(damage((shell.folder / name).read_bytes()), name)
    assert name in shell.refuses(f"pca {name}")


@pytest.mark.parametrize("name", ["Total", " GRAND TOTAL:"])
def test_a_last_row_of_totals_is_not_taken_for_data(shell, name):
    named = "id,a,b,c\n" + "".join(f"s{n},{row}\n" for n, row in enumerate(ROWS))
    shell.write(f"{named}{name},90,270,30\n\n")
    assert "line 32: the last row is named" in shell.refuses("pca in.csv")
    shell.write(named.replace("s3,", "Total,"))
    assert_close(numbers(shell.run("pca in.csv")), SCORES, 1e-12)
