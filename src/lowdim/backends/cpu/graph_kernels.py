"""Numba kernels for shortest paths in a CSR graph, given as its lengths, ends and row starts."""

import math

import numpy as np
from numba.extending import register_jitable

from lowdim.backends.cpu.jit import kernel
from lowdim.backends.cpu.lanes import row_of
from lowdim.backends.precision import Array


@register_jitable
def _workspace(size: int) -> tuple[Array, Array, Array]:
    return np.empty(size + 4), np.empty(size + 4, np.uint32), np.empty(size, np.uint32)


@register_jitable(forceinline=True)
def _lower(heap: tuple[Array, ...], size: int, found: Array, node: int, distance: float) -> int:
    """Put `node` at that distance in a heap of four branches. Returns the heap's new size."""
    keys, nodes, places = heap
    is_new = found[node] == math.inf
    place = np.uint64(size) if is_new else np.uint64(places[node])
    found[node] = distance
    while place > 0:
        parent = np.uint64((place - np.uint64(1)) >> np.uint64(2))
        if keys[parent] <= distance:
            break
        keys[place], nodes[place] = keys[parent], nodes[parent]
        places[nodes[place]] = place
        place = parent
    keys[place], nodes[place], places[node] = distance, node, place
    return size + is_new


@register_jitable
def _settle(
    graph: tuple[Array, ...], heap: tuple[Array, ...], size: int, found: Array, least: int
) -> None:
    """Dijkstra's algorithm from what the heap holds, on the nodes from `least` on."""
    (lengths, ends, starts), (keys, nodes, places) = graph, heap
    one = np.uint64(1)
    while size:
        node, distance = nodes[0], keys[0]
        size -= 1
        key, moved, place = keys[size], nodes[size], np.uint64(0)
        keys[size] = keys[size + 1] = keys[size + 2] = keys[size + 3] = math.inf
        while True:
            first = np.uint64(4) * place + one
            if first >= size:
                break
            third = first + np.uint64(2)
            left = first + np.uint64(keys[first + one] < keys[first])
            right = third + np.uint64(keys[third + one] < keys[third])
            child = left + (right - left) * np.uint64(keys[right] < keys[left])
            if keys[child] >= key:
                break
            keys[place], nodes[place] = keys[child], nodes[child]
            places[nodes[place]] = place
            place = child
        keys[place], nodes[place], places[moved] = key, moved, place
        for edge in range(np.uint64(starts[node]), np.uint64(starts[node + one])):
            end, through = np.uint32(ends[edge]), distance + lengths[edge]
            if through < found[end] and end >= least:
                size = _lower(heap, size, found, end, through)


@register_jitable
def _contiguous(lengths: Array, ends: Array, starts: Array) -> tuple[Array, ...]:
    return (
        row_of(lengths, 0, lengths.size),
        row_of(ends, 0, ends.size),
        row_of(starts, 0, starts.size),
    )


@kernel("in1:f8 in1:i4 in1:i8 in1:f8 in1:i4 in1:i8 out2")
def paths_from(
    lengths: Array,
    ends: Array,
    starts: Array,
    steps: Array,
    entries: Array,
    firsts: Array,
    out: Array,
) -> None:
    """Row i: the distances from a point whose edges into the graph are row i of a second one."""
    graph, size = _contiguous(lengths, ends, starts), starts.size - 1
    heap, found = _workspace(size), np.empty(size)
    for i in range(out.shape[0]):
        found[:], count = math.inf, 0
        for edge in range(firsts[i], firsts[i + 1]):
            if steps[edge] < found[entries[edge]]:
                count = _lower(heap, count, found, entries[edge], steps[edge])
        _settle(graph, heap, count, found, 0)
        for node in range(size):
            out[i, node] = found[node]


@kernel("in1:i4 in1:i8 int int out1:i8")
def find_cells(ends: Array, starts: Array, cell_size: int, most_gates: int, cells: Array) -> None:
    """Number cells that touch only gates, which get -1. Each grows outwards from one node."""
    size = starts.size - 1
    queue, seen_by = np.empty(size, np.int64), np.full(size, -1)
    cells[:], count = -2, 0
    for seed in range(size):
        if cells[seed] != -2:
            continue
        queue[0], seen_by[seed], head, tail, gates = seed, seed, 0, 1, 0
        while head < min(tail, cell_size):
            for edge in range(starts[queue[head]], starts[queue[head] + 1]):
                end = ends[edge]
                if seen_by[end] != seed:
                    seen_by[end] = seed
                    if cells[end] == -1:
                        gates += 1
                    else:
                        queue[tail], tail = end, tail + 1
            head += 1
        pays = gates + tail - head <= most_gates
        for place in range(tail if pays else head):
            cells[queue[place]] = count if pays and place < head else -1
        count += pays


@register_jitable
def _tail(condensed: Array, size: int, row: int, first: int) -> Array:
    """Columns `first` and beyond of a row of the upper triangle."""
    return row_of(condensed, row * (2 * size - row - 3) // 2 - 1 + first, size - first)


@kernel("in1:f8 in1:i4 in1:i8 int int in1:i8 int int out1")
def fill_triangle(
    lengths: Array,
    ends: Array,
    starts: Array,
    first: int,
    stop: int,
    gates: Array,
    cell_start: int,
    cell_stop: int,
    condensed: Array,
) -> None:
    """Rows `first` to `stop`, which lie in one cell. Its gates come before it, and are done.

    A shortest path either stays in the cell or goes through one of those gates.
    """
    graph, size = _contiguous(lengths, ends, starts), starts.size - 1
    heap, found = _workspace(size), np.full(size, math.inf)
    for row in range(first, stop):
        found[cell_start:cell_stop] = math.inf
        _settle(graph, heap, _lower(heap, 0, found, row, 0.0), found, cell_start)
        out = _tail(condensed, size, row, row + 1)
        for j in range(out.size):
            out[j] = found[np.uint64(row + 1 + j)]
    # In stretches of columns, so that the gates' rows stay in the cache.
    for column in range(first + 1, size, 512):
        for row in range(first, stop):
            start, end = max(column, row + 1), min(column + 512, size)
            out = _tail(condensed, size, row, start)
            for gate in gates:
                onward, step = (
                    _tail(condensed, size, gate, start),
                    _tail(condensed, size, gate, row)[0],
                )
                for j in range(end - start):
                    through = step + onward[j]
                    out[j] = through if through < out[j] else out[j]


@kernel("in1:f8 in1:i4 in1:i8 in2 out2:f8")
def paths_over(lengths: Array, ends: Array, starts: Array, known: Array, out: Array) -> None:
    """For each point, the least over its edges of the length plus the end's `known` row."""
    size = out.shape[1]
    for i in range(out.shape[0]):
        best = row_of(out, i, size)
        best[:] = math.inf
        for edge in range(starts[i], starts[i + 1]):
            row, length = row_of(known, ends[edge], size), lengths[edge]
            for j in range(size):
                through = length + row[j]
                best[j] = through if through < best[j] else best[j]


@kernel("in1:f8 in1:i4 in1:i8 in2 out2:f8")
def paths_through(lengths: Array, ends: Array, starts: Array, table: Array, out: Array) -> None:
    """`paths_over`, where the nodes are the columns of `table`."""
    for source in range(out.shape[1]):
        for i in range(out.shape[0]):
            best = math.inf
            for edge in range(starts[i], starts[i + 1]):
                best = min(best, lengths[edge] + table[source, ends[edge]])
            out[i, source] = best
