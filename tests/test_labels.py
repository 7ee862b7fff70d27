"""Labels in any container, when they are too many to convert at once."""

import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from oracles import assert_close, peak_bytes
from sklearn.covariance import OAS

from lowdim import LinearDiscriminantAnalysis as LDA
from lowdim.backends.memory import parse_size
from lowdim.blocks.labels import Labels

pytestmark = pytest.mark.host_only

COUNT = 150_000
NAMES = np.array(["a class with a long name", "b", "c, which comes late"])
CODES = np.r_[np.arange(COUNT - 100) % 2, np.full(100, 2)]
X = np.random.default_rng(0).standard_normal((COUNT, 2)) + CODES[:, None]


def mapped(labels, folder):
    np.save(folder / "labels.npy", labels)
    return np.load(folder / "labels.npy", mmap_mode="r")


FORMS = {
    "integers": lambda _: CODES,
    "floats": lambda _: CODES * 1e6,
    "column": lambda _: pd.DataFrame({"y": CODES}),
    "text": lambda _: NAMES[CODES],
    "objects": lambda _: NAMES.astype(object)[CODES],
    "list": lambda _: NAMES[CODES].tolist(),
    "categorical": lambda _: pd.Series(NAMES[CODES], np.arange(COUNT)[::-1], "category"),
    "Arrow strings": lambda _: pd.Series(NAMES[CODES], dtype="string[pyarrow]"),
    "nullable": lambda _: pd.Series(CODES, dtype="Int8"),
    "mapped": lambda folder: mapped(NAMES[CODES], folder),
}


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize("form", FORMS)
def test_labels_keep_the_memory_limit(tmp_path, form):
    y, model = FORMS[form](tmp_path), LDA(memory_limit=10**6)
    assert peak_bytes(lambda: model.fit(X, y)) < 1e6
    assert_close(model.means_, [X[code == CODES].mean(axis=0) for code in range(3)], 1e-12)
    values = np.asarray(y).ravel()
    np.testing.assert_array_equal(model.classes_, values[[0, 1, -1]])
    assert model.classes_.dtype == LDA().fit(X, y).classes_.dtype


def test_scores_and_batches_keep_the_memory_limit():
    y, weights = NAMES[CODES], 1.0 + CODES
    model = LDA(memory_limit=10**6)
    assert peak_bytes(lambda: model.partial_fit(X, y, classes=NAMES)) < 1e6
    assert peak_bytes(lambda: model.score(X, y, weights)) < 1e6
    expected = np.average(model.predict(X) == y, weights=weights)
    assert model.score(X, y, weights) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", ["y", "sample_weight"])
@pytest.mark.parametrize(
    "form",
    [lambda values: da.from_array(values, 40_000), lambda values: dd.from_array(values, 40_000)],
    ids=["array", "series"],
)
def test_dasks_values_for_rows_in_memory_get_the_room_that_a_refusal_names(form, name):
    given = {"y": CODES, "sample_weight": 1.0 + CODES}
    given[name] = form(given[name])
    with pytest.raises(MemoryError, match=f"Computing {name} from Dask") as refusal:
        LDA(memory_limit="1MB").fit(X, **given)
    limit = re.search("needs (.*), but", str(refusal.value))[1]
    model = LDA(memory_limit=limit)
    assert peak_bytes(lambda: model.fit(X, **given)) < parse_size(limit)
    assert_close(model.means_, [X[code == CODES].mean(axis=0) for code in range(3)], 1e-12)


def test_a_class_that_is_too_large_for_a_covariance_estimator_is_refused():
    with pytest.raises(MemoryError, match="a class of 74,950 rows at once"):
        LDA(covariance_estimator=OAS(), memory_limit="1MB").fit(X, CODES)


@pytest.mark.parametrize(
    ("last", "message"), [(None, "None at row 149999"), (np.nan, "nan at row 149999"), (3, "mixes")]
)
def test_a_bad_label_in_a_late_slice_is_found(monkeypatch, last, message):
    starts, block = [], Labels.block
    monkeypatch.setattr(
        Labels, "block", lambda self, span: starts.append(span.start) or block(self, span)
    )
    with pytest.raises(ValueError, match=message):
        LDA(memory_limit="1MB").fit(X, [*NAMES[CODES[1:]].tolist(), last])
    assert starts[-1] > COUNT / 2


def test_ids_as_labels_are_refused_within_the_limit():
    def fit():
        with pytest.raises(MemoryError, match="column of ids"):
            LDA(memory_limit=10**6).fit(X, ids)

    ids = np.arange(COUNT)
    assert peak_bytes(fit) < 1e6


@pytest.mark.parametrize("dtype", [int, str])
@pytest.mark.parametrize("form", ["array", "list", "Dask", "Dask beside NumPy"])
def test_a_masked_label_is_refused(rng, form, dtype):
    X = rng.random((300, 2))
    y = np.ma.array(np.arange(300) % 2, dtype=dtype, mask=np.arange(300) == 207)
    if form.startswith("Dask"):
        y = da.from_array(y, 50)
    rows = da.from_array(X, (50, 2)) if form == "Dask" else X
    with pytest.raises(ValueError, match="masked at row 207"):
        LDA().fit(rows, list(y) if form == "list" else y)
