"""Numba kernels on CSR matrices, given as their values, sorted columns and row starts."""

from lowdim.backends.cpu.gram_kernels import BLOCK_BYTES
from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import add_to, entry, lane_count, load, zeros
from lowdim.backends.precision import Array


@kernel("in1 in1:i4 in1:i8 in2 out2 bool")
def product(
    values: Array, columns: Array, starts: Array, vectors: Array, out: Array, transposed: bool
) -> None:
    """out += matrix @ vectors, or its transpose's. The vectors come in whole multiples."""
    zero = zeros(out, BLOCK_BYTES)
    step, width = lane_count(zero), out.shape[1]
    for i in range(starts.size - 1):
        for c in range(0, width, step):
            if transposed:
                u = load(zero, vectors, i, c, step)
                for k in range(starts[i], starts[i + 1]):
                    add_to(u * entry(values, 0, k), out, entry(columns, 0, k), c, True)
            else:
                total = zero
                for k in range(starts[i], starts[i + 1]):
                    u = load(zero, vectors, entry(columns, 0, k), c, step)
                    total = total + u * entry(values, 0, k)
                add_to(total, out, i, c, True)


@kernel("in1 in1:i4 in1:i8 in1 in1:i4 in1:i8 bool out2")
def distance_tile(
    left: Array,
    left_columns: Array,
    left_starts: Array,
    right: Array,
    right_columns: Array,
    right_starts: Array,
    absolute: bool,
    out: Array,
) -> None:
    """Sums of absolute or squared differences between rows."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            a, a_end = left_starts[i], left_starts[i + 1]
            b, b_end = right_starts[j], right_starts[j + 1]
            total = 0.0
            while a < a_end or b < b_end:
                from_left = b == b_end or (a < a_end and left_columns[a] <= right_columns[b])
                from_right = a == a_end or (b < b_end and right_columns[b] <= left_columns[a])
                gap = (left[a] if from_left else 0.0) - (right[b] if from_right else 0.0)
                total += abs(gap) if absolute else gap * gap
                a += from_left
                b += from_right
            out[i, j] = total


@kernel("in1 in1:i4 in1:i8 in1:i4 in1:f8 out2:f8")
def group_sums(
    values: Array, columns: Array, starts: Array, labels: Array, weights: Array, out: Array
) -> None:
    for i in range(labels.size):
        weight = weights[i] if weights.size else 1.0
        for k in range(starts[i], starts[i + 1]):
            out[labels[i], columns[k]] += weight * values[k]
