import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import assert_close
from saved_models import CASES, LABELS, NARROW, fitted
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import StandardScaler

import lowdim
from lowdim import PCA, KernelPCA

STORED = sorted((Path(__file__).parent / "models").glob("*/*.lowdim"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.lowdim"


@pytest.mark.parametrize("name", CASES)
def test_a_model_comes_back_whole_from_any_device(library, path, name):
    rows = CASES[name][1]
    put, get = (library.put, library.get) if isinstance(rows, np.ndarray) else (lambda x: x,) * 2
    model = fitted(name, put)
    lowdim.save(model, path)
    restored, expected = lowdim.load(path), get(model.transform(put(rows)))
    assert_close(restored.transform(rows), expected, 1e-6 if rows.dtype == "float32" else 1e-9)
    assert vars(restored).keys() == vars(model).keys()
    assert str(restored) == str(model)
    assert_close(pickle.loads(pickle.dumps(restored)).transform(rows), restored.transform(rows), 0)


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_every_stored_format_still_opens(file):
    model, rows = lowdim.load(file), CASES[file.stem][1]
    with np.load(file.parent / "results.npz") as results:
        assert_close(model.transform(rows), results[file.stem], 1e-6 if "32" in file.stem else 1e-9)
    assert set(vars(fitted(file.stem))) <= set(vars(model))


def test_each_kind_is_stored():
    assert {file.stem for file in STORED} == set(CASES)


def test_names_output_and_further_batches_survive(path):
    frame = pd.DataFrame(NARROW, columns=["a", "b", "c"])
    for model in (PCA(2), lowdim.LinearDiscriminantAnalysis(), lowdim.Standardizer()):
        lowdim.save(model.set_output(transform="pandas").partial_fit(frame[:15], LABELS[:15]), path)
        restored = lowdim.load(path).partial_fit(frame[15:], LABELS[15:])
        pd.testing.assert_frame_equal(
            restored.transform(frame), clone(model).fit_transform(frame, LABELS)
        )


def test_what_cannot_be_saved_leaves_the_old_file(path):
    path.write_text("old")
    with pytest.raises(ValueError, match=r"kernel=.* is code"):
        lowdim.save(KernelPCA(1, kernel=lambda x, y: x @ y).fit(NARROW), path)
    with pytest.raises(ValueError, match="not StandardScaler"):
        lowdim.save(StandardScaler().fit(NARROW), path)
    with pytest.raises(NotFittedError):
        lowdim.save(PCA(), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def rewritten(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, change(content) if member == name else content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-99]),
        lambda path: path.write_bytes(pickle.dumps(PCA())),
        lambda path: path.write_bytes(path.read_bytes().replace(b"<f8", b"<f4")),
        lambda path: rewritten(
            path, "0.npy", lambda old: old.replace(b"3), }" + b" " * 11, b"3" + b"0" * 11 + b"), }")
        ),
        lambda path: rewritten(path, "lowdim.json", lambda old: old.replace(b'"Mean"', b'"eval"')),
        lambda path: rewritten(
            path, "lowdim.json", lambda old: old.replace(b'"_samples"', b'"transform"')
        ),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(path, damage):
    lowdim.save(PCA(2).fit(NARROW), path)
    damage(path)
    with pytest.raises(ValueError, match="not a lowdim model, or is cut off or damaged"):
        lowdim.load(path)


def test_a_later_format_asks_for_an_upgrade(path):
    lowdim.save(PCA(2).fit(NARROW), path)
    rewritten(path, "lowdim.json", lambda old: json.dumps(json.loads(old) | {"format": 99}))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        lowdim.load(path)
