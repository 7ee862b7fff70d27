import re

import numpy as np
import oracles
import pandas as pd
import pytest
import scipy.sparse
from oracles import peak_bytes
from sklearn.base import clone

from lowdim import (
    PCA,
    ClassicalMDS,
    Isomap,
    KernelPCA,
    KMeans,
    LinearDiscriminantAnalysis,
    SelfOrganizingMap,
    Standardizer,
)
from lowdim.backends import CPU
from lowdim.backends.memory import cgroup_headroom, parse_size
from lowdim.blocks.job import Job
from lowdim.datasets import swiss_roll
from lowdim.gram import full_check

pytestmark = pytest.mark.host_only


@pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
@pytest.mark.parametrize("limit", [8e6, 30e6, 70e6])
@pytest.mark.parametrize(
    "model",
    [
        KernelPCA(5, kernel="rbf"),
        KernelPCA(2, kernel="poly", fit_inverse_transform=True, gamma=1e-3),
        KernelPCA(3),
        ClassicalMDS(metric="cityblock"),
        PCA(5),
        Standardizer(),
    ],
    ids=str,
)
def test_fits_stay_within_the_limit(model, limit):
    X = swiss_roll(3500, noise=0.05, n_features=16, random_state=0)[0]
    model.set_params(memory_limit=limit)
    assert peak_bytes(lambda: model.fit(X)) < limit
    assert peak_bytes(lambda: model.transform(X)) < limit


@pytest.mark.parametrize("shape", [(200_000, 50), (150, 70_000)], ids=str)
def test_pca_of_a_mapped_array_larger_than_the_limit(tmp_path, rng, shape):
    X = (rng.integers(0, 256, shape) / np.arange(1, shape[1] + 1) ** 0.1).astype("uint8")
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    limit = 2e6 if shape[0] > shape[1] else 30e6
    model = PCA(2, memory_limit=limit)
    assert peak_bytes(lambda: model.fit(mapped)) < limit < 8 * X.size
    np.testing.assert_allclose(
        model.explained_variance_, oracles.principal_axes(X, 2)[0], rtol=1e-8
    )


def test_sparse_pca_stays_sparse(rng):
    X = scipy.sparse.random(20_000, 5000, 0.001, "csr", random_state=rng)
    model = PCA(2, memory_limit="12MB")
    assert peak_bytes(lambda: model.fit(X)) < 12e6


def test_a_model_only_refers_to_a_mapped_array(tmp_path, rng):
    np.save(
        tmp_path / "rows.npy",
        rng.random((900, 2000), dtype="float32") / np.arange(1, 2001, dtype="f"),
    )
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = KernelPCA(2, kernel="rbf", memory_limit="5MB")
    assert peak_bytes(lambda: model.fit(mapped)) < 5e6 < mapped.nbytes
    assert np.shares_memory(model.X_fit_, mapped)


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (KernelPCA(kernel="rbf", memory_limit="1GB"), "lower n_components"),
        (KernelPCA(2, kernel="rbf", method="stored", memory_limit="1GB"), "method='auto'"),
        (KernelPCA(50, kernel="rbf", memory_limit="10MB"), "lower n_components"),
        (ClassicalMDS(metric="cityblock", memory_limit="1MB"), "lower n_components"),
        (PCA(2, memory_limit=100), "Raise memory_limit"),
    ],
    ids=str,
)
def test_what_cannot_fit_is_refused(model, remedy):
    with pytest.raises(
        MemoryError, match=rf"needs [\d.]+ [kMGT]?B, but memory_limit is .*{remedy}"
    ):
        model.fit(swiss_roll(300_000, random_state=0)[0])


def test_a_limit_above_the_free_memory_is_not_filled(monkeypatch):
    monkeypatch.setattr("lowdim.backends.arrays.free_host_memory", lambda: 20_000_000)
    model = KernelPCA(2, kernel="rbf", gamma=0.01, memory_limit="1TB")
    assert model.fit(swiss_roll(3000, random_state=0)[0]).method_ == "streamed"


def test_the_size_that_the_inverse_transform_asks_for_is_enough():
    X = swiss_roll(600, n_features=60, random_state=0)[0]
    model = KernelPCA(2, kernel="rbf", tol=1e-3, fit_inverse_transform=True, memory_limit="2MB")
    with pytest.raises(MemoryError, match="The inverse transform") as refusal:
        model.fit(X)
    needed = re.search(r"needs (.*), but", str(refusal.value))[1]
    assert model.set_params(memory_limit=needed).fit(X).dual_coef_.shape == X.shape


def test_the_size_that_a_refusal_names_is_enough():
    X = swiss_roll(2000, random_state=0)[0]
    with pytest.raises(MemoryError) as refusal:
        KernelPCA(5, kernel="rbf", memory_limit="100kB").fit(X)
    needed = re.search(r"needs (.*), but", str(refusal.value))[1]
    assert KernelPCA(5, kernel="rbf", memory_limit=needed).fit(X).residuals_.max() <= 1e-8


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (10, 10),
        (2e9, 2 * 10**9),
        ("4GB", 4 * 10**9),
        (" 1.5 mib", 3 * 2**19),
        ("2g", 2 * 10**9),
        ("512", 512),
    ],
)
def test_sizes(size, expected):
    assert parse_size(size) == expected


@pytest.mark.parametrize("size", [0, -1, 0.5, "", "GB", "4 parsecs", True, np.nan, np.inf, [1]])
def test_bad_sizes(size):
    with pytest.raises(ValueError, match="not a size"):
        parse_size(size)


def test_container_limits_count_at_every_level(tmp_path):
    files = {
        "membership": "0::/job/step\n4:memory:/old\n3:cpu:/job\n",
        "job/memory.max": "1000",
        "job/memory.current": "700",
        "job/memory.stat": "anon 500\ninactive_file 200\n",
        "job/step/memory.max": "max",
        "memory/memory.limit_in_bytes": "90",
        "memory/memory.usage_in_bytes": "20",
        "memory/memory.stat": "total_inactive_file 0\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_headroom(tmp_path, tmp_path / "membership") == [500, 70]


def mixed_frame(rng):
    X = rng.standard_normal((40_000, 30)) * 0.7 ** np.arange(30)
    return pd.DataFrame(X).astype({0: "float32"})


def uneven_sparse_rows(rng):
    """Most entries are in the first rows, as when documents are sorted by length."""
    shapes = ((200, 0.9), (7800, 0.004))
    parts = [scipy.sparse.random_array((count, 500), density=d, rng=rng) for count, d in shapes]
    return scipy.sparse.csr_array(scipy.sparse.vstack(parts) * 0.8 ** np.arange(500))


@pytest.mark.parametrize(
    "table",
    [mixed_frame, uneven_sparse_rows, lambda rng: uneven_sparse_rows(rng).tocsc()],
    ids=["frame", "csr", "csc"],
)
def test_blocks_of_any_table_stay_within_the_limit(rng, table):
    X, model = table(rng), Standardizer(memory_limit=1.5e6)
    assert peak_bytes(lambda: model.fit(X)) < 1.5e6
    np.testing.assert_allclose(model.mean_, oracles.wide(X).mean(axis=0), 1e-9, 1e-14)


def test_the_list_of_blocks_takes_no_room():
    job = Job.start(CPU, "1MB")
    assert peak_bytes(lambda: job.blocks(10**9, 1000)) < 10_000
    assert job.blocks(10**9, 1000)[-1].stop == 10**9


@pytest.mark.parametrize("form", ["wide", "integers", "sparse", "precomputed"])
@pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
def test_landmarks_fit_into_the_size_that_their_refusal_names(rng, monkeypatch, form):
    monkeypatch.setattr(full_check, "_QUICK_WORK", 0)
    model = KernelPCA(2, kernel="rbf", gamma="variance", n_landmarks=100, memory_limit="800kB")
    if form == "precomputed":
        X = oracles.kernel(rng.standard_normal((1500, 3)))
        model.set_params(kernel=form, gamma=None)
    elif form == "sparse":
        X = scipy.sparse.random_array((2000, 3000), density=0.03, format="csr", rng=rng)
    else:
        X = rng.integers(100, size=(1000, 800) if form == "wide" else (10_000, 30))
    with pytest.raises(MemoryError, match="lower n_landmarks") as refusal:
        model.fit(X)
    limit = parse_size(re.search(r"needs (.*), but", str(refusal.value))[1])
    model.set_params(memory_limit=limit)
    results = 16 * X.shape[0]
    assert peak_bytes(lambda: model.fit(X)) < limit + results
    assert peak_bytes(lambda: model.transform(X)) < limit + results
    assert model.method_ == "landmarks"


def test_unit_rows_with_no_room_for_their_scales(tmp_path, rng):
    X = rng.standard_normal((200_000, 4)) * [1, 0.7, 0.2, 0.1]
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = KernelPCA(2, kernel="cosine", memory_limit="1MB")
    assert peak_bytes(lambda: model.fit(mapped)) < 1e6
    variances = oracles.principal_axes(X / np.linalg.norm(X, axis=1)[:, None], 2)[0]
    np.testing.assert_allclose(model.eigenvalues_, variances * (len(X) - 1), 1e-8)


def test_a_fit_holds_one_result_for_each_row(rng):
    X, model = rng.random((200_000, 1)), KernelPCA(4, kernel="rbf", memory_limit="3MB")
    assert peak_bytes(lambda: model.fit(X)) < 3e6 + model.eigenvectors_.nbytes
    assert model.method_ == "fourier"
    np.testing.assert_allclose(np.linalg.norm(model.eigenvectors_, axis=0), 1, 1e-7)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (SelfOrganizingMap((2, 3)), "transform"),
        (SelfOrganizingMap((2, 3)), "quantization_error"),
        (SelfOrganizingMap((2, 3)), "topographic_error"),
        (PCA(1), "score"),
        (PCA(1), "score_samples"),
        (PCA(1), "hotelling_t2"),
        (PCA(1), "reconstruction_error"),
        (LinearDiscriminantAnalysis(), "predict"),
    ],
    ids=str,
)
def test_methods_hold_nothing_but_their_result_for_each_row(rng, model, method):
    X = rng.standard_normal((80_000, 2), dtype="float32")
    call = getattr(model.fit(X[:50], np.where(X[:50, 0] > 0, "yes", "no")), method)
    in_one_batch = np.asarray(call(X))
    model.set_params(memory_limit=350_000)
    assert peak_bytes(lambda: call(X)) < 350_000 + in_one_batch.nbytes
    if method == "predict":
        np.testing.assert_array_equal(call(X), in_one_batch, strict=True)
    else:
        np.testing.assert_allclose(call(X), in_one_batch, 1e-7, strict=True)


def test_the_list_of_tiles_takes_no_room(rng):
    X = rng.standard_normal((40_000, 2))
    model = KernelPCA(1, kernel="poly").fit(X[:20]).set_params(memory_limit=200_000)
    assert peak_bytes(lambda: model.transform(X)) < 200_000 + 8 * len(X)


def test_the_error_of_isomap_needs_no_matrix():
    model = Isomap(n_neighbors=12, n_landmarks=20).fit(swiss_roll(500, random_state=0)[0])
    centring = np.eye(500) - 1 / 500
    squares = np.sum((centring @ model.dist_matrix_**2 @ centring / 2) ** 2)
    expected = (squares - np.sum(model.eigenvalues_**2)) ** 0.5 / 500
    model.set_params(memory_limit=1e6)
    assert peak_bytes(model.reconstruction_error) < 1e6
    assert model.reconstruction_error() == pytest.approx(expected, rel=1e-9)


def test_the_copy_of_a_frame_for_init_counts(rng):
    model = KMeans(2, init=lambda X, count, random_state: X[:count], memory_limit="2MB")
    with pytest.raises(MemoryError, match="X as one array, for init"):
        model.fit(mixed_frame(rng))


@pytest.mark.filterwarnings("ignore:.*negative eigenvalues", "ignore:.*graph")
@pytest.mark.parametrize("form", ["wide", "csc"])
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (PCA(2), "fit"),
        (PCA(0.5), "fit"),
        (PCA(2), "partial_fit"),
        (LinearDiscriminantAnalysis(), "fit"),
        (KMeans(4, max_iter=1), "fit"),
        (SelfOrganizingMap((2, 2), n_epochs=1), "fit"),
        (KernelPCA(2), "fit"),
        (KernelPCA(2, kernel="rbf"), "fit"),
        (KernelPCA(2, kernel="rbf", n_landmarks=10), "fit"),
        (KernelPCA(2, kernel="sigmoid", fit_inverse_transform=True), "fit"),
        (ClassicalMDS(metric="cityblock"), "fit"),
        (Isomap(), "fit"),
    ],
    ids=str,
)
def test_the_first_refusal_names_enough_for_all_steps(rng, model, method, form):
    X = rng.standard_normal((50, 1200)) / np.arange(1, 1201)
    if form == "csc":
        X = scipy.sparse.csc_array(X * (rng.random(X.shape) < 0.03))
    y = np.arange(50) % 3
    model = clone(model).set_params(memory_limit="100kB")
    with pytest.raises(MemoryError) as refusal:
        getattr(model, method)(X, y)
    limit = parse_size(re.search(r"needs (.*), but", str(refusal.value))[1])
    assert limit < 15 * 8 * 50 * 1200
    assert getattr(model.set_params(memory_limit=limit), method)(X, y).n_features_in_ == 1200


def test_the_inverse_transform_is_refused_before_the_fit(rng):
    X = rng.standard_normal((2000, 64))
    X[-1, -1] = np.nan  # which the first pass would refuse
    with pytest.raises(MemoryError, match="The inverse transform"):
        KernelPCA(2, fit_inverse_transform=True, memory_limit="5MB").fit(X)
