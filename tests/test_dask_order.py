"""Dask input whose rows come in another order each time that it is computed."""

import itertools

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import oracles
import pandas as pd
import pytest
from oracles import assert_close
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline
from spies import calls_of

from lowdim import PCA, KernelPCA, KMeans, Standardizer
from lowdim import LinearDiscriminantAnalysis as LDA
from lowdim.blocks.cluster import crew
from lowdim.blocks.cluster.chunks import Chunks
from lowdim.blocks.cluster.columns import Column
from lowdim.blocks.cluster.shuffles import has_disk_shuffle, is_pinned

pytestmark = pytest.mark.host_only

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=1200)
X = RNG.standard_normal((len(Y), 2)) + np.outer(Y, [4, 0])
WEIGHTS = 1.0 + 9 * Y
TABLE = pd.DataFrame({"key": np.arange(len(Y)), "a": X[:, 0], "b": X[:, 1], "y": Y, "w": WEIGHTS})
CLASS_MEANS = [X[label == Y].mean(axis=0) for label in (0, 1)]
COMPUTATIONS = itertools.count()


def reordered(rows):
    """As a query without ORDER BY may do."""
    return rows.take(np.random.default_rng(next(COMPUTATIONS)).permutation(len(rows)), axis=0)


def frame(columns=slice(None)):
    return dd.from_pandas(TABLE.loc[:, columns], 6)


def delayed_frame():
    parts = [dask.delayed(reordered)(TABLE[start : start + 400]) for start in (0, 400, 800)]
    return dd.from_delayed(parts, TABLE[:0])


FRAMES = {
    "merged": lambda: frame(["key", "a", "b"]).merge(frame(["key", "y", "w"]), on="key"),
    "shuffled": lambda: frame().shuffle("key"),
    "sorted with ties": lambda: frame().assign(key=frame().key % 7).set_index("key"),
    "merged and sorted": lambda: (
        FRAMES["merged"]().assign(key=lambda t: t.key % 50).set_index("key")
    ),
    "sliced": lambda: frame().loc[0:2000],
    "reordered": lambda: frame().map_partitions(reordered, meta=TABLE[:0]),
    "delayed": delayed_frame,
}


def assert_rows_keep_their_values(rows, y, weights):
    assert_close(LDA().fit(rows, y, weights).means_, CLASS_MEANS, 1e-12)
    mean = np.average(X, axis=0, weights=WEIGHTS)
    assert_close(PCA().fit(rows, sample_weight=weights).mean_, mean, 1e-12)


@pytest.mark.parametrize("name", FRAMES)
def test_the_columns_of_one_frame_stay_together(name):
    table = FRAMES[name]()
    assert_rows_keep_their_values(table[["a", "b"]], table.y, table.w)


def assert_rows_keep_their_weights(rows, weights):
    mean = np.average(X, axis=0, weights=WEIGHTS)
    assert_close(PCA().fit(rows, sample_weight=weights).mean_, mean, 1e-12)


@pytest.mark.parametrize(
    "make",
    [
        FRAMES["merged"],
        FRAMES["sorted with ties"],
        lambda: FRAMES["merged"]().random_split([0.5, 0.5], random_state=0)[0],
    ],
)
def test_columns_that_are_persisted_apart_after_a_shuffle_are_refused(make):
    table = make()
    rows = table[["a", "b"]].persist()
    for weights in table.w, table.w.persist():
        with pytest.raises(ValueError, match="Persist the whole frame"):
            PCA().fit(rows, sample_weight=weights)


def test_so_are_arrays_from_them_and_rows_in_memory():
    table = FRAMES["merged"]()
    rows = table[["a", "b"]].persist()
    with pytest.raises(ValueError, match="Persist the whole frame"):
        LDA().fit(rows.to_dask_array(), table.y)
    with pytest.raises(ValueError, match="Compute the whole frame"):
        LDA().fit(rows.compute(), table.y)


def test_an_index_that_names_the_rows_restores_their_order():
    table = frame().shuffle("key")
    rows = table[["a", "b"]].map_partitions(reordered, meta=TABLE[["a", "b"]][:0]).persist()
    assert_rows_keep_their_weights(rows, table.w.persist())
    unscaled = Standardizer(center=False, scale=False).fit_transform(rows)
    assert_rows_keep_their_weights(unscaled, table.w)


def test_columns_in_a_certain_order_may_be_persisted_apart(tmp_path):
    frame().to_csv(tmp_path / "*.csv", index=False)
    merged = FRAMES["merged"]()
    for table in dd.read_csv(tmp_path / "*.csv"), merged.persist(), frame().set_index("key"):
        assert_rows_keep_their_weights(table[["a", "b"]].persist(), table.w.persist())
    assert_rows_keep_their_weights(*dask.persist(merged[["a", "b"]], merged.w))


def test_on_a_cluster_only_a_shuffle_on_disk_keeps_them_from_it(client):
    merged = FRAMES["merged"]()
    assert_rows_keep_their_weights(merged[["a", "b"]].persist(), merged.w)
    table = frame(["key", "a", "b"]).merge(frame(["key", "w"]), on="key", shuffle_method="disk")
    with pytest.raises(ValueError, match="Persist the whole frame"):
        PCA().fit(table[["a", "b"]].persist(), sample_weight=table.w.persist())


def test_a_cluster_remembers_shuffles_into_other_partitions(client):
    rows = frame().shuffle("key", npartitions=2)[["a", "b"]].persist()
    with pytest.raises(ValueError, match="separate shuffles"):
        LDA().fit(rows, frame().shuffle("key", npartitions=3).y.persist())


def merged_files(folder):
    """Dask joins the more files into a partition, the fewer of their columns are read."""
    frame(["key", "a", "b"]).assign(c=0, d=0).repartition(npartitions=12).to_parquet(folder / "X")
    frame(["key", "y", "w"]).to_parquet(folder / "y")
    table = dd.read_parquet(folder / "X").merge(dd.read_parquet(folder / "y"), on="key")
    assert table[["a", "b"]].optimize().npartitions != table.y.optimize().npartitions
    return table


def test_they_stay_together_where_dask_would_plan_each_otherwise(tmp_path):
    table = merged_files(tmp_path)
    assert_rows_keep_their_values(table[["a", "b"]], table.y, table.w)


def test_arrays_that_dask_has_planned_otherwise_are_refused(tmp_path):
    table = merged_files(tmp_path)
    with pytest.raises(ValueError, match="separate shuffles"):
        LDA().fit(table[["a", "b"]].to_dask_array(), table.y.to_dask_array())


def test_they_stay_together_after_a_split_without_a_seed():
    table = FRAMES["merged"]()
    table = table.assign(a=100 * table.y + table.b % 1).random_split([0.5, 0.5])[0]
    assert_close(LDA().fit(table[["a", "b"]], table.y).means_[:, 0] // 1, [0, 100], 0)


def test_the_ends_of_a_shuffle_between_workers_stay_tasks_of_their_own(client):
    rows = FRAMES["merged"]()[["a", "b"]].to_dask_array()
    chunks = Chunks(rows)
    assert is_pinned(chunks.graph[chunks.node(0).key])
    assert_close(PCA().fit(rows).mean_, X.mean(axis=0), 1e-12)


@pytest.mark.parametrize("name", ["merged", "reordered"])
def test_they_stay_together_on_a_cluster(client, name):
    table = FRAMES[name]()
    assert_rows_keep_their_values(table[["a", "b"]], table.y, table.w)


@pytest.mark.parametrize("name", ["merged", "reordered"])
def test_they_stay_together_in_a_pipeline(name):
    table = FRAMES[name]()
    pipeline = make_pipeline(Standardizer(), LDA()).fit(table[["a", "b"]], table.y)
    assert_close(pipeline[0].inverse_transform(pipeline[1].means_), CLASS_MEANS, 1e-12)
    assert (
        pipeline.score(table[["a", "b"]], table.y)
        == (pipeline.predict(TABLE[["a", "b"]]) == Y).mean()
    )


@pytest.mark.parametrize("lengths", [None, True])
def test_arrays_taken_from_a_merged_frame_stay_together(lengths):
    table = FRAMES["merged"]()
    arrays = [column.to_dask_array(lengths) for column in (table[["a", "b"]], table.y, table.w)]
    assert all(has_disk_shuffle(array.dask) for array in arrays)
    assert_rows_keep_their_values(*arrays)


def test_results_for_a_merged_frame_come_in_one_order():
    table, model = FRAMES["merged"](), Standardizer(center=False, scale=False)
    both = model.fit_transform(table[["a", "b"]]).compute()
    np.testing.assert_array_equal(model.fit_transform(table[["b"]]).compute(), both[:, 1:])


def reordered_array(table):
    return da.from_array(table, (200, -1)).map_blocks(reordered, meta=table[:0])


def test_the_columns_of_one_array_stay_together():
    table = reordered_array(np.column_stack([X, Y, WEIGHTS]))
    assert_rows_keep_their_values(table[:, :2], table[:, 2], table[:, 3])
    assert_rows_keep_their_values(table[:, :2], table[:, 2].rechunk(500), table[:, 3])


def test_weights_that_are_computed_from_the_rows_stay_with_them():
    rows = reordered_array(X)
    is_far = X[:, 0] > 2
    model = PCA().fit(rows, sample_weight=rows[:, 0] > 2)
    assert_close(model.mean_, X[is_far].mean(axis=0), 1e-12)
    model = KMeans(5, max_iter=1, random_state=0).fit(rows, sample_weight=rows[:, 0] > 2)
    assert model.cluster_centers_[:, 0].min() > 2


def test_columns_of_unknown_sizes_may_be_cut_otherwise(monkeypatch):
    aligned = calls_of(monkeypatch, Column, "align")
    LDA().fit(frame(["a", "b"]), frame().y)
    assert not aligned
    labels = dd.from_pandas(TABLE.y, 1).repartition(divisions=[0, 5, 10, 500, 600, 700, 1199])
    assert labels.npartitions == frame().npartitions
    assert_rows_keep_their_values(frame(["a", "b"]), labels, WEIGHTS)
    assert aligned
    with pytest.raises(ValueError, match=r"y has shape \(1199,\)"):
        LDA().fit(frame(["a", "b"]), frame()[frame().key > 0].y)


def test_chunks_that_change_their_size_are_refused():
    rows = da.from_array(X, (600, -1)).map_blocks(lambda chunk: chunk[1:], meta=X[:0])
    with pytest.raises(ValueError, match=r"599 and 600 rows.*Persist"):
        LDA().fit(rows, Y)


@pytest.mark.parametrize("on_cluster", [False, True])
def test_an_exact_model_keeps_the_rows_in_the_order_of_its_fit(request, monkeypatch, on_cluster):
    crews = calls_of(monkeypatch, crew.Crew, "__init__")
    if on_cluster:
        request.getfixturevalue("client")
    model = KernelPCA(2, kernel="rbf", method="streamed").fit(reordered_array(X))
    assert len(crews) == on_cluster
    values, vectors = oracles.eigenpairs(oracles.centre(oracles.kernel(X)), 2)
    scores = vectors * np.sqrt(values)
    assert_close(model.transform(X), scores, 1e-7)
    order = cdist(model.X_fit_.compute(), X).argmin(axis=1)
    assert_close(np.asarray(model.eigenvectors_), vectors[order], 1e-7)


def test_rows_that_come_back_in_another_order_after_a_loss_are_refused():
    checksum = crew._checksum(X)
    assert crew._verified(np.asfortranarray(X), checksum) is not None
    with pytest.raises(ValueError, match="another order"):
        crew._verified(reordered(X), checksum)
