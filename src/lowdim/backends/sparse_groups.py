"""Sparse rows against dense centres, with the digits that a large column would cancel.

|x|^2 - 2 x.c + |c|^2 is fast, but its rounding goes with |c|^2 however near x is to c. So the
squares that are small beside |c|^2 are taken again, from differences.
"""

import numpy as np
import scipy.sparse

from lowdim.backends import host
from lowdim.backends.precision import Array

#: An expanded square below this share of |c|^2 has under 11 digits left.
CANCELLED = 1e-5
#: Of |c|^2: more than the rounding of two expanded squares, for thousands of entries in a row.
ROUNDING = 1e-11


def retake_squares(block: Array, centres: Array, is_doubtful: Array, squares: Array) -> None:
    """Replace the doubtful `squares`, which are rows by centres."""
    arrays = host.compressed_arrays(block)
    for number in np.flatnonzero(is_doubtful.any(axis=0)):
        from lowdim.backends.cpu import sparse_kernels

        rows = np.flatnonzero(is_doubtful[:, number])
        retake = sparse_kernels.squared_differences(block.dtype)
        centre = centres[number]
        columns = np.flatnonzero(centre != 0)
        order = columns[np.argsort(abs(centre[columns]))]
        retake(*arrays, centre, order, rows, squares[:, number])


def shifted_sums(
    block: Array, labels: Array, origins: Array, weights: Array | None, count: int
) -> tuple[Array, Array]:
    """For each group and column, over the stored entries: the sum less the origin; the weight."""
    groups = np.minimum(np.repeat(labels, np.diff(block.indptr)), len(origins) - 1)
    shares = np.ones(len(labels)) if weights is None else weights
    members = scipy.sparse.csr_array(
        (shares, (labels, np.arange(len(labels)))), (count, len(labels))
    )

    def sums_of(values: Array) -> Array:
        entries = scipy.sparse.csr_array((values, block.indices, block.indptr), block.shape)
        return (members @ entries).toarray()

    return sums_of(block.data - origins[groups, block.indices]), sums_of(np.ones(block.nnz))
