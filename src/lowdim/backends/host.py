"""Work that exists only on the host: memory maps, sparse matrices, SciPy's metrics."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.spatial.distance import cdist

from lowdim.backends import close_rows
from lowdim.backends.pages import map_of
from lowdim.backends.precision import Array, Precision

# Metrics that scikit-learn defines on truth values.
_BOOLEAN_METRICS = frozenset(
    {"dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"}
)


def is_sparse(array: Array) -> bool:
    return scipy.sparse.issparse(array)


def is_mapped(array: Array) -> bool:
    """Whether `array` is a view of a memory-mapped file."""
    return map_of(array) is not None


def sparse_rows(matrix: Array, rows: slice) -> Array:
    """matrix[rows] of a CSR matrix, without SciPy's scans and copies of the entries."""
    starts = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    block = scipy.sparse.csr_array((len(starts) - 1, matrix.shape[1]))
    block.data, block.indices = matrix.data[entries], matrix.indices[entries]
    block.indptr = starts - starts[0]
    return block


def compressed_arrays(matrix: Array) -> tuple[Array, Array, Array]:
    """The values, indices and starts of a CSR or CSC matrix, in the types that kernels take."""
    indices = np.ascontiguousarray(matrix.indices, np.int32)
    return np.ascontiguousarray(matrix.data), indices, np.asarray(matrix.indptr, np.int64)


def sparse_row_squares(block: Array) -> Array:
    squares = scipy.sparse.csr_array((block.data**2, block.indices, block.indptr), block.shape)
    return squares @ np.ones(block.shape[1], block.dtype)


def as_sparse(block: Array, dtype: Precision) -> Array:
    is_ready = isinstance(block, scipy.sparse.csr_array) and block.dtype == dtype
    return block if is_ready else scipy.sparse.csr_array(block, dtype=dtype)


def shift_columns(block: Array, columns: Array, origins: Array) -> Array:
    """A CSR block with `origins` taken from these `columns`, which become full."""
    height = block.shape[0]
    starts = len(columns) * np.arange(height + 1)
    entries = (np.tile(origins, height), np.tile(columns, height), starts)
    return block - scipy.sparse.csr_array(entries, block.shape)


def sparse_column_moments(block: Array, weights: Array | None) -> tuple[Array, ...]:
    """`Backend.column_moments` of a CSR block with no missing values."""
    rows, width = block.shape
    total = rows if weights is None else weights.sum()
    each = np.ones(block.nnz) if weights is None else np.repeat(weights, np.diff(block.indptr))
    columns, values = block.indices, block.data.astype(np.float64)
    with np.errstate(all="ignore"):  # callers report values that are not finite
        mean = np.bincount(columns, each * values, width) / (total or 1)
        filled = np.bincount(columns, each, width)
        squares = np.bincount(columns, each * (values - mean[columns]) ** 2, width)
        squares = squares + np.maximum(total - filled, 0) * mean**2
    return np.full(width, float(total)), mean, np.zeros(width), squares


def metric_tile(
    left: Array, right: Array, metric: str | Callable[..., float], options: dict[str, Any]
) -> Array:
    """`metric` between each row of `left` and each of `right`."""
    if isinstance(metric, str) and metric in close_rows.METRICS:
        return close_rows.METRICS[metric](left, right, **options)
    if metric == "haversine":
        from sklearn.metrics import pairwise_distances

        return pairwise_distances(left, right, metric=metric, **options)
    if isinstance(metric, str) and metric in _BOOLEAN_METRICS:
        left, right = left != 0, right != 0
    if is_sparse(left):
        right_rows = [right[[j]] for j in range(right.shape[0])]
        assert callable(metric)
        return np.array(
            [
                [metric(row, other, **options) for other in right_rows]
                for row in (left[[i]] for i in range(left.shape[0]))
            ],
            dtype=np.float64,
        )
    return cdist(left, right, metric, **options)


def cholesky_pivots(matrix: Array, count: int) -> Array:
    """Up to `count` rows that best span a positive semidefinite matrix, chosen greedily."""
    factorise = scipy.linalg.get_lapack_funcs("pstrf", (matrix,))
    _, pivots, rank, _ = factorise(matrix.T)
    return pivots[: min(count, max(rank + 1, 2))].astype(np.int64) - 1


def independent_rows(matrix: Array, noise: float) -> tuple[Array, Array]:
    """The rows of a positive semidefinite matrix that rise above `noise`, and L^-1 among them."""
    root, pivots, rank, _ = scipy.linalg.lapack.dpstrf(matrix, tol=noise, lower=True)
    inverse = scipy.linalg.solve_triangular(root[:rank, :rank], np.eye(rank), lower=True)
    return pivots[:rank].astype(np.int64) - 1, inverse


def train_online(
    block: Array, nodes: Array, positions: Array, rates: Array, radii: Array, unit: bool
) -> None:
    """The online rule of a self-organizing map, on `nodes` in place."""
    from lowdim.backends.cpu import group_kernels

    group_kernels.train_online(nodes.dtype)(
        np.ascontiguousarray(block), nodes, positions, rates, radii, unit
    )
