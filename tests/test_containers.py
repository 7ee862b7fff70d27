"""Containers other than plain arrays: their numbers, what is no number, and what is no table."""

import collections
import datetime
import decimal
import functools
import io
import itertools
import pathlib
import pickle

import numpy as np
import oracles
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from oracles import assert_close
from spies import calls_of

from lowdim import PCA, ClassicalMDS, KernelPCA, KMeans, Standardizer, load, save
from lowdim.backends import frames
from lowdim.backends.containers import as_table
from lowdim.backends.tables import Table
from lowdim.blocks.rows import as_rows

pytestmark = pytest.mark.host_only

COUNT = 40
DAYS = [datetime.datetime(2024, 1, 1) + datetime.timedelta(day) for day in range(COUNT)]


@pytest.fixture
def X(rng):
    return rng.integers(0, 100, (COUNT, 4)) * (rng.random((COUNT, 4)) < 0.7).astype(float)


def polars():
    return pytest.importorskip("polars")


def named(X):
    return {f"c{number}": column for number, column in enumerate(X.T)}


def in_hdf5(X):
    return pytest.importorskip("h5py").File(io.BytesIO(), "w").create_dataset("X", data=X)


def with_duplicates(X):
    halves = scipy.sparse.csr_array(X / 2)
    parts = halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr
    return scipy.sparse.csr_array(parts, X.shape)


def unsorted_columns(X):
    matrix = scipy.sparse.csc_array(X[::-1])
    return scipy.sparse.csc_array((matrix.data, len(X) - 1 - matrix.indices, matrix.indptr))


TABLES = {
    "lists": lambda X: X.tolist(),
    "list of arrays": list,
    "list of series": lambda X: [pd.Series(row, list("dcba")) for row in X],
    "objects": lambda X: X.astype(object),
    "records": lambda X: np.rec.fromarrays(X.T, formats="f8,i2,f4,O"),
    "mixed pandas": lambda X: pd.DataFrame(X).astype({0: "f4", 1: "i1"}),
    "odd pandas": lambda X: pd.DataFrame(X).astype(
        {0: "Int64", 1: "category", 2: object, 3: "double[pyarrow]"}
    ),
    "sparse pandas": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "pandas sparse about 7": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 7)),
    "polars": lambda X: polars().DataFrame(named(X)).cast({"c0": polars().Int8}),
    "polars decimals": lambda X: polars().DataFrame(named(X)).cast(polars().Decimal(9, 2)),
    "Arrow": lambda X: pa.concat_tables([pa.table(named(X[:9])), pa.table(named(X[9:]))]),
    "Arrow batch": lambda X: pa.record_batch(named(X.astype("i2"))),
    "Arrow dictionaries": lambda X: pa.table(
        {name: pa.array(column).dictionary_encode() for name, column in named(X).items()}
    ),
    "HDF5": in_hdf5,
    "CSR with duplicates": with_duplicates,
    "unsorted CSC": unsorted_columns,
    **{
        form: lambda X, form=form: scipy.sparse.coo_array(X).asformat(form)
        for form in ("csc", "coo", "lil", "dok", "bsr")
    },
}


def dense(block):
    return block.toarray() if scipy.sparse.issparse(block) else block


@pytest.mark.parametrize("form", TABLES)
def test_blocks_are_those_of_the_array(X, form):
    table = as_table(TABLES[form](X), "X")
    assert isinstance(table, Table)
    for whole in (table.whole(), table.copy(), pickle.loads(pickle.dumps(table))):
        np.testing.assert_array_equal(dense(whole), X)
    part = table.part(slice(3, 35)).part(slice(2, 30))
    for rows in (slice(4, 17), np.array([20, 3, 3, 11])):
        for columns in (slice(0, 4), slice(1, 3), np.array([3, 0])):
            np.testing.assert_array_equal(dense(part.read(rows, columns)), X[5:][rows][:, columns])


@pytest.mark.parametrize("form", TABLES)
def test_fits_are_those_of_the_array(X, form):
    model = PCA(3).fit(TABLES[form](X))
    assert_close(model.explained_variance_, oracles.principal_axes(X, 3)[0], 1e-9)


def shuffled_coordinates(X):
    matrix = scipy.sparse.coo_array(X)
    order = np.random.default_rng(0).permutation(matrix.nnz)
    return scipy.sparse.coo_array((matrix.data[order], [side[order] for side in matrix.coords]))


@pytest.mark.parametrize(
    "make",
    [TABLES[form] for form in ("coo", "CSR with duplicates", "unsorted CSC", "csc", "lil")]
    + [scipy.sparse.csr_array, shuffled_coordinates, lambda X: scipy.sparse.csc_array(X).tocoo()],
)
def test_a_tile_of_a_sparse_matrix_takes_no_room_for_whole_rows(rng, make):
    X = rng.random((100, 1500))
    table = as_rows(make(X), convert=False)
    for rows, columns in itertools.product(
        (slice(10, 100), np.arange(99, 9, -1)), (slice(700, 720), np.arange(1499, 0, -75))
    ):
        read = functools.partial(table.block, rows, columns=columns)
        np.testing.assert_array_equal(read(), X[rows][:, columns])
        assert oracles.peak_bytes(read) < X.nbytes / 2


@pytest.mark.parametrize("odd", ["f4", "Int64", "category", object])
@pytest.mark.parametrize("is_fragmented", [False, True])
def test_a_wide_frame_is_not_sliced_array_by_array(rng, monkeypatch, odd, is_fragmented):
    X = rng.integers(0, 100, (COUNT, 100)).astype(float)
    frame = pd.DataFrame(X).astype({50: odd})
    table = as_table(frame if is_fragmented else frame.copy(), "X")
    slicings = calls_of(monkeypatch, frames, "pandas_block")
    for rows in slice(4, 17), np.array([20, 3]):
        np.testing.assert_array_equal(table.read(rows, slice(30, 90)), X[rows, 30:90])
    assert bool(slicings) != is_fragmented


@pytest.mark.parametrize("kinds", [("f4", "i2"), ("i4", "u1"), ("f8", "i8"), ("i8", "u8")])
def test_a_few_rows_of_a_wide_arrow_table(rng, kinds):
    tops = [1e6 if kind[0] == "f" else np.iinfo(kind).max for kind in kinds]
    columns = [(tops[n % 2] * rng.random(9)).astype(kinds[n % 2]) for n in range(300)]
    X = np.column_stack(columns)
    table = pa.table(columns, names=list(map(str, range(300))))
    table = pa.concat_tables([table[:4], table[:0], table[4:]])
    np.testing.assert_array_equal(
        as_table(table, "X").read(slice(2, 7), slice(5, 290)), X[2:7, 5:290]
    )


def test_a_frame_that_is_one_array_is_not_copied(X):
    assert np.shares_memory(as_table(pd.DataFrame(X, copy=False), "X"), X)


@pytest.mark.parametrize("form", ["list of arrays", "polars", "HDF5"])
def test_float32_stays(X, form):
    assert PCA(2).fit_transform(TABLES[form](X.astype("f4"))).dtype == np.float32


@pytest.mark.parametrize(
    "model", [KMeans(2, random_state=0), KernelPCA(2, kernel="rbf"), ClassicalMDS(n_landmarks=9)]
)
def test_a_model_outlives_the_file_that_it_read_in_blocks(rng, tmp_path, model):
    X = rng.random((300, 800)) / np.arange(1, 801)
    stored = in_hdf5(X)
    expected = model.set_params(memory_limit="7MB").fit(stored).transform(X)
    if not isinstance(model, ClassicalMDS):  # which only refers to rows that it does not need
        stored.file.close()
    save(model, tmp_path / "model")
    for twin in (model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_close(twin.transform(X), expected, 1e-9)


def masked(X):
    X = np.ma.array(X)
    X[7, 2] = np.ma.masked
    return X


def with_object(X, value):
    X = X.astype(object)
    X[7, 2] = value
    return X


def nullable(X):
    return {name: column.tolist() for name, column in named(masked(X.astype(int))).items()}


class MaskedOnReading:
    """As a netCDF variable, whose conversion to an array drops the mask."""

    def __init__(self, X):
        self.X = masked(X)
        self.shape = X.shape
        self.dtype = X.dtype

    def __getitem__(self, key):
        return self.X[key]

    def __array__(self, dtype=None, copy=None):
        return self.X.data


MISSING = {
    "masked rows in a list": lambda X: list(masked(X)),
    "masked integer rows in a tuple": lambda X: tuple(masked(X.astype(int))),
    "masked rows in a deque": lambda X: collections.deque(masked(X)),
    "masked objects": lambda X: masked(X.astype(object)),
    "masked records": lambda X: masked(X).view("f8,f8,f8,f8")[:, 0],
    "masked on reading": MaskedOnReading,
    "masked in objects": lambda X: with_object(X, np.ma.masked),
    "NA in objects": lambda X: with_object(X, pd.NA),
    "NA in lists": lambda X: with_object(X, pd.NA).tolist(),
    "pandas NA": lambda X: pd.DataFrame(nullable(X)).astype("Int64"),
    "pandas Arrow null": lambda X: pa.table(nullable(X)).to_pandas(types_mapper=pd.ArrowDtype),
    "pandas category": lambda X: pd.DataFrame(nullable(X)).astype("Int64").astype("category"),
    "pandas sparse NaN": lambda X: pd.DataFrame(nullable(X)).astype("Sparse[float]"),
    "polars null": lambda X: polars().DataFrame(nullable(X)),
    "Arrow null": lambda X: pa.table(nullable(X)),
}


@pytest.mark.parametrize("form", MISSING)
def test_missing_entries_are_nan(X, form):
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        PCA(2).fit(MISSING[form](X))
    assert_close(Standardizer(impute=True).fit(MISSING[form](X)).mean_, masked(X).mean(0), 1e-12)


NO_NUMBERS = {
    "datetimes": DAYS,
    "dates": [day.date() for day in DAYS],
    "times": [day.time() for day in DAYS],
    "durations": [day - DAYS[0] for day in DAYS],
    "digits": [f"{number:05}" for number in range(COUNT)],
    "lists": [[1.0]] * COUNT,
}
FRAMES = {
    "pandas": pd.DataFrame,
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda columns: polars().DataFrame(columns),
    "Arrow": pa.table,
    "records": lambda columns: pd.DataFrame(columns).to_records(index=False),
}


@pytest.mark.parametrize("kind", NO_NUMBERS)
@pytest.mark.parametrize("frame", FRAMES)
def test_a_column_of_no_numbers_is_named(X, frame, kind):
    with pytest.raises(ValueError, match=r"olumn 'odd' of X"):
        PCA(2).fit(FRAMES[frame](named(X) | {"odd": NO_NUMBERS[kind]}))


@pytest.mark.parametrize("kind", ["datetimes", "digits"])
def test_categories_of_no_numbers_are_named(X, kind):
    frame = pd.DataFrame(named(X) | {"odd": pd.Categorical(NO_NUMBERS[kind])})
    for table in (frame, pa.table(frame)):
        with pytest.raises(ValueError, match=r"olumn 'odd' of X"):
            PCA(2).fit(table)


@pytest.mark.parametrize(
    "entry",
    [np.datetime64(1, "ns"), np.timedelta64(1, "ns"), DAYS[0], pd.NaT, "12", np.complex64(1), [1]],
    ids=repr,
)
def test_an_entry_that_is_no_number_is_located(X, entry):
    for table in (with_object(X, entry), with_object(X, entry).tolist()):
        with pytest.raises(ValueError, match="Row 7, column 2 of X"):
            PCA(2).fit(table)


def test_a_row_of_dates_in_a_list_is_located(X):
    with pytest.raises(ValueError, match=f"Row {COUNT}, column 0 of X"):
        PCA(2).fit([*X, np.arange(4).astype("datetime64[ns]")])


def test_decimals_are_numbers(X):
    mean = Standardizer().fit(with_object(X, decimal.Decimal(int(X[7, 2])))).mean_
    assert_close(mean, X.mean(axis=0), 1e-12)


class Endless:
    """As an AnnData, each of whose items is one again."""

    obs_names = ()
    shape = (3, 3)

    def __len__(self):
        return 3

    def __getitem__(self, key):
        raise AssertionError("NumPy would never finish with this")


NO_TABLES = {
    "AnnData": (lambda X: Endless(), r"Pass its matrix, X\.X"),
    "AnnData in a list": (lambda X: [Endless()], "Row 0 of X is of type Endless"),
    "dict": (named, r"pandas\.DataFrame\(X\)"),
    "dicts": (lambda X: [{"a": 1}, {"a": 2}], r"pandas\.DataFrame\(X\)"),
    "generator": (lambda X: (row for row in X), r"list\(X\)"),
    "text": (lambda X: "rows.csv", "'rows.csv'.*pass its contents"),
    "path": (lambda X: pathlib.Path("rows.csv"), "pass its contents"),
    "open file": (lambda X: io.StringIO("1,2"), "Read its contents"),
    "None": (lambda X: None, "X is None.*Pass an array"),
    "set": (lambda X: {1, 2}, "of type set.*Pass an array"),
    "HDF5 file": (lambda X: in_hdf5(X).file, "one of its arrays"),
    "lazy frame": (lambda X: polars().LazyFrame(named(X)), r"X\.collect\(\)"),
    "Arrow stream": (lambda X: pa.table(named(X)).to_reader(), r"X\.read_all\(\)"),
    "tables": (lambda X: [X, X], "join its items"),
    "sparse rows": (lambda X: list(scipy.sparse.csr_matrix(X)), "join its items"),
    "ragged": (lambda X: [[1, 2], [3, 4], [5]], "Row 2 of X has 1 entries"),
}


@pytest.mark.parametrize("case", NO_TABLES)
def test_what_is_no_table_is_told_what_to_pass(X, case):
    make, message = NO_TABLES[case]
    for call in (PCA(2).fit, PCA(2).fit(X).transform, ClassicalMDS(metric="precomputed").fit):
        with pytest.raises(ValueError, match=message):
            call(make(X))
