"""Each Numba kernel against its portable twin, at sizes around its vector steps."""

import numpy as np
import pytest
import scipy.sparse
from oracles import assert_close
from scipy.spatial.distance import pdist, squareform

from lowdim.backends import CPU, Backend
from lowdim.backends.formulas import Distance

pytestmark = pytest.mark.host_only

PORTABLE = Backend(np, "cpu")
SHAPES = [(1, 1), (3, 17), (6, 16), (7, 5), (33, 47), (200, 9)]
GUARD = 777.0


@pytest.fixture(params=SHAPES, ids=str)
def tile(request, dtype, rng):
    return rng.standard_normal(request.param).astype(dtype)


def both(start, call):
    """Runs `call(backend, out)` on a view inside a larger array, whose rim must stay as it is."""
    results = []
    for backend in (CPU, PORTABLE):
        frame = np.full((start.shape[0] + 14, start.shape[1] + 40), GUARD, start.dtype)
        out = frame[7:-7, 20:-20]
        out[...] = start
        call(backend, out)
        results.append(out.copy())
        out[...] = GUARD
        assert (frame == GUARD).all()
    assert_close(*results, 16 * np.finfo(start.dtype).eps)


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize(("gamma", "offset"), [(None, 0.0), (0.3, 0.0), (1e-6, 1.0)])
def test_distance_tile(tile, rng, absolute, gamma, offset):
    left, right = (rng.standard_normal((size, 5)).astype(tile.dtype) for size in tile.shape)
    both(
        tile,
        lambda b, out: b.distance_tile(
            b.pack(left), b.pack(right), Distance(absolute, gamma, offset), out
        ),
    )


def test_finishes(tile, rng):
    rows, columns = (rng.random(size).astype(tile.dtype) for size in tile.shape)
    both(tile, lambda b, out: b.exp_tile(out, 0.7, rows, columns, 0.0))
    both(tile, lambda b, out: b.tanh_tile(out, 3.0, -0.5))
    both(tile, lambda b, out: b.square_tile(tile, out))
    both(tile, lambda b, out: b.center_tile(tile, rows.astype(float), columns.astype(float), out))
    both(tile.T, lambda b, out: b.mirror_tile(tile, out))
    for degree in (0, 1, 5):
        both(tile, lambda b, out, degree=degree: b.power_tile(out, 0.5, 1.0, degree))


@pytest.mark.parametrize("offset", [0.0, 1.0])
def test_exponential_has_relative_accuracy(dtype, offset):
    exponents = -np.geomspace(1e-20, 75, 20_000).astype(dtype)
    out = exponents[None].copy()
    CPU.exp_tile(out, 1.0, np.zeros(1, dtype), np.zeros_like(exponents), offset)
    exact = (np.expm1 if offset else np.exp)(exponents.astype(np.longdouble))
    # An exponent's own rounding is worth |x| eps / 2.
    assert (np.abs(out[0] / exact - 1) <= (3 - exponents / 2) * np.finfo(dtype).eps).all()


def test_exponential_flushes_to_zero_and_keeps_nan(dtype):
    out = np.array([[0, -800, -1e30, -np.inf, np.nan]], dtype)
    CPU.exp_tile(out, 1.0, np.zeros(1, dtype), np.zeros(5, dtype), 0.0)
    np.testing.assert_array_equal(out[0], [1, 0, 0, 0, np.nan])


@pytest.mark.parametrize("register_bytes", [32, 64])
@pytest.mark.parametrize("width", [8, 16, 56])
def test_products(tile, rng, monkeypatch, width, register_bytes):
    monkeypatch.setattr("lowdim.backends.cpu.product_kernels.WIDEST_BYTES", register_bytes)
    left, right = (rng.standard_normal((size, width)).astype(tile.dtype) for size in tile.shape)
    both(left, lambda b, out: b.add_product(tile, right, out))
    both(left, lambda b, out: b.add_products(tile, right, out, left, right.copy()))
    both(right, lambda b, out: b.add_products(tile, right, left.copy(), left, out))


def test_reductions(tile, rng):
    opposite = rng.standard_normal(tile.T.shape).astype(tile.dtype)
    np.testing.assert_array_equal(*(b.survey_tile(tile, opposite) for b in (CPU, PORTABLE)))
    assert_close(np.hstack(CPU.tile_sums(tile)), np.hstack(PORTABLE.tile_sums(tile)), 1e-13)
    for bad in (np.nan, np.inf):
        opposite[-1, -1] = bad
        assert not np.isfinite(sum(CPU.survey_tile(tile, opposite)))
        assert not np.isfinite(sum(CPU.survey_tile(opposite, None)))


@pytest.mark.parametrize("layout", ["C", "F", "strided"])
def test_row_kernels(tile, rng, layout):
    block = {
        "C": tile,
        "F": np.asfortranarray(tile),
        "strided": np.tile(tile, 2)[:, : tile.shape[1]],
    }[layout]
    origin, dtype = rng.standard_normal(tile.shape[1]), tile.dtype.name
    vectors = rng.standard_normal((tile.shape[1], 11)).astype(dtype)
    both(tile @ vectors, lambda b, out: b.shifted_product(block, origin, vectors, out))
    for name, *arguments in [("shift", dtype), ("shifted_scatter", dtype), ("shifted_sums",)]:
        results = (getattr(b, name)(block, origin, *arguments) for b in (CPU, PORTABLE))
        assert_close(*results, 64 * np.finfo(dtype).eps)
    block[0, 0] = np.nan
    assert_close(*(np.array(b.column_moments(block, None)) + 1 for b in (CPU, PORTABLE)), 1e-13)


@pytest.mark.parametrize("count", [1, 2, 7, 9])
def test_group_kernels(tile, rng, count):
    centres, weights = rng.standard_normal((count, tile.shape[1])), rng.random(len(tile))
    (labels, squares), twin = (b.nearest(tile, centres.astype(tile.dtype)) for b in (CPU, PORTABLE))
    np.testing.assert_array_equal(labels, twin[0])
    assert_close(squares, twin[1], 16 * np.finfo(tile.dtype).eps)
    for origins, shares in [(centres, None), (centres[:1], weights)]:
        assert_close(
            *(b.group_sums(tile, labels, origins, shares, count) for b in (CPU, PORTABLE)), 1e-13
        )
    np.testing.assert_array_equal(
        *(b.shift_groups(tile, labels, centres, tile.dtype.name) for b in (CPU, PORTABLE))
    )


@pytest.mark.parametrize("transposed", [False, True])
def test_sparse_product(rng, transposed):
    block = scipy.sparse.random(23, 41, 0.1, "csr", random_state=rng)
    vectors = rng.standard_normal((23 if transposed else 41, 7))
    assert_close(*(b.sparse_product(block, vectors, transposed) for b in (CPU, PORTABLE)), 1e-15)


def test_condensed_tile(dtype, rng):
    condensed = pdist(rng.random((30, 2))).astype(dtype)
    for backend in (CPU, PORTABLE):
        tile = backend.condensed_tile(condensed, 30, slice(3, 30), slice(0, 21))
        np.testing.assert_array_equal(tile, squareform(condensed)[3:, :21])


@pytest.mark.parametrize("count", [2, 3, 4, 5, 6, 7])
def test_two_least(tile, rng, count):
    centres = rng.standard_normal((count, tile.shape[1])).astype(tile.dtype)
    ours, twin = (np.array(b.two_least(tile, centres)) for b in (CPU, PORTABLE))
    assert_close(ours, twin, 16 * np.finfo(tile.dtype).eps)


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("shape", [(1031, 37), (7, 2500), (9000, 301)], ids=str)
def test_thin_products(rng, dtype, shape, width):
    tall = rng.standard_normal((shape[0], shape[1] + 3)).astype(dtype)[:, 1:-2]
    left, right = (rng.standard_normal((size, width)).astype(dtype) for size in shape)
    exact, tol = tall.astype(float), 32 * np.finfo(dtype).eps
    assert_close(CPU.matmul(tall, right), exact @ right, tol)
    assert_close(CPU.inner(tall, left), exact.T @ left, tol)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(3, 2), (4096, 3), (4099, 1), (200, 41)], ids=str)
def test_rescaling_and_moments_with_gaps(rng, dtype, shape, order):
    block = np.array(1e3 + rng.standard_normal(shape), dtype, order=order)
    block[::2, 0], terms = np.nan, rng.standard_normal((4, shape[1]))
    for fills in (False, True):
        outs = np.empty((2, *shape), dtype)
        flags = [b.rescale(block, terms, fills, outs[n]) for n, b in enumerate((CPU, PORTABLE))]
        assert flags == [fills, fills]
        np.testing.assert_array_equal(*outs)
    count, origin, offset, squares = CPU.column_moments(block, None)
    assert_close(origin + offset, np.nanmean(block, axis=0, dtype=float), 1e-14)
    assert_close(squares / count, np.nanvar(block.astype(float), axis=0), 1e-10)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_sparse_scatter_product(rng, is_weighted):
    block = scipy.sparse.random(23, 41, 0.1, "csr", random_state=rng)
    parts = rng.standard_normal((41, 7)), rng.random(7), rng.random(23) if is_weighted else None
    assert_close(*(b.sparse_scatter_product(block, *parts) for b in (CPU, PORTABLE)), 1e-15)


def test_sparse_nearest(rng):
    block, centres = scipy.sparse.random(230, 41, 0.1, "csr", random_state=rng), rng.random((5, 41))
    found, twin = CPU.nearest(block, centres), PORTABLE.nearest(block.toarray(), centres)
    np.testing.assert_array_equal(found[0], twin[0])
    assert_close(found[1], twin[1], 1e-14)


@pytest.mark.parametrize("threads", [2, 3, 5])
@pytest.mark.parametrize("order", ["C", "F"])
def test_scatter_in_tiles(rng, dtype, order, threads):
    block = np.array(rng.standard_normal((700, 401)), dtype, order=order)
    with CPU.parallel(threads):
        scatter = CPU.scatter(block)
    assert_close(scatter, block.T.astype(float) @ block, 32 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(scatter, scatter.T)


def test_wide_row_squares(tile):
    assert_close(CPU.wide_row_squares(tile), (tile.astype(float) ** 2).sum(axis=1), 1e-14)


@pytest.mark.parametrize("count", [1, 2, 7, 8, 9, 17, 32])
@pytest.mark.parametrize("shape", [(5, 4), (4096, 1), (4098, 2), (4098, 3), (4099, 3), (199, 33)])
def test_narrow_products_with_centred_rows(rng, dtype, shape, count):
    block, origin = rng.standard_normal(shape).astype(dtype), rng.standard_normal(shape[1])
    vectors, centred = rng.standard_normal((shape[1], count)).astype(dtype), block - origin
    frame, tol = np.full((len(block) + 16, count), GUARD, dtype), 32 * np.finfo(dtype).eps
    assert CPU.shifted_product(block, origin, vectors, frame[:-16])
    assert_close(frame[:-16], centred @ vectors, tol)
    assert (frame[-16:] == GUARD).all()
    assert_close(CPU.shifted_scatter(block, origin, dtype), centred.T @ centred, tol)
