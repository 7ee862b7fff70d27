"""What larger clusters would do, by arithmetic on the rates that two workers reached."""

import math

from layout import duration, figure, table

MACHINES, GPUS = 100, 8
# Assumed, and not measured.
LINK_BYTES, ROUND_TRIP_SECONDS = 1.25e9, 0.1
GPU_OPERATIONS, GPU_MEMORY_BYTES, GPU_LINK_BYTES = 2e13, 1e12, 1e10
_MERGED_AT_ONCE = 6


def _transfers(workers, sent, returned, link):
    """One source sends to all, and the results come back through a tree of merges."""
    merges = (_MERGED_AT_ONCE - 1) * math.ceil(math.log(workers, _MERGED_AT_ONCE)) + 1
    return ROUND_TRIP_SECONDS + (workers * sent + merges * returned) / link


def _seconds(record):
    return record["contenders"]["lowdim"]["seconds"]


def _pca(record):
    rows, width = 10**9, 100
    alone = _seconds(record) * rows * width / record["entries"]
    on_a_gpu = 2 * rows * width**2 / GPU_OPERATIONS + 4 * 4 * rows * width / GPU_MEMORY_BYTES
    return [
        f"PCA, {rows:,} x {width}",
        duration(alone),
        duration(alone / MACHINES + _transfers(MACHINES, 0, 8 * width**2, LINK_BYTES)),
        duration(on_a_gpu / GPUS + _transfers(GPUS, 0, 8 * width**2, GPU_LINK_BYTES)),
    ]


def _fourier(record):
    rows, grid, passes = 10**10, 2e7, 5
    alone = _seconds(record) * rows / record["rows"]
    return [
        f"Fourier kernel PCA, {rows:,} x 3",
        duration(alone),
        duration(alone / MACHINES + passes * _transfers(MACHINES, grid / 4, grid, LINK_BYTES)),
        "No gain: its transforms run on the host",
    ]


def _streamed(record):
    rows, width, vectors, passes = 5 * 10**6, 32, 16, record["figures"]["passes"]
    alone = _seconds(record) * (rows / record["rows"]) ** 2
    on_a_gpu = passes * rows**2 * (3 * width + 2 * vectors + 10) / GPU_OPERATIONS

    def moving(workers, link):
        each_pass = _transfers(workers, 4 * rows * vectors, 8 * rows * vectors, link)
        return _transfers(workers, 4 * rows * width, 0, link) + passes * each_pass

    return [
        f"Streamed kernel PCA, {rows:,} x {width}, {passes} passes",
        duration(alone),
        duration(alone / MACHINES + moving(MACHINES, LINK_BYTES)),
        duration(on_a_gpu / GPUS + moving(GPUS, GPU_LINK_BYTES)),
    ]


_SOURCES = {
    "cluster_pca[dask-ml-3]": _pca,
    "cluster_a_billion_rows_that_are_never_held": _fourier,
    "cluster_kernel_pca[streamed-60000-32-float32-options1]": _streamed,
}


def estimates(records):
    rows = [
        estimate(records[name])
        for name, estimate in _SOURCES.items()
        if "contenders" in records.get(name, {})
    ]
    header = ["Estimate, in float32", "The measured machine", f"{MACHINES} of it", f"{GPUS} GPUs"]
    assumptions = (
        f"Assumed: links of {figure(8e-9 * LINK_BYTES)} Gbit/s, {ROUND_TRIP_SECONDS} s of "
        f"scheduling for each pass, and GPUs that sustain {figure(GPU_OPERATIONS / 1e12)} "
        f"TFLOP/s,\nread {figure(GPU_MEMORY_BYTES / 1e12)} TB/s and exchange "
        f"{figure(GPU_LINK_BYTES / 1e9)} GB/s with the host."
    )
    return f"{table(header, rows)}\n\n{assumptions}" if rows else "Not run."
