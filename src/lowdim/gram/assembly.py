"""A kernel matrix written out in full, centred or not."""

from lowdim.backends import Array, Precision
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.blocks.watch import watching
from lowdim.gram.kernel import Kernel, KernelMatrix
from lowdim.gram.strips import Strip
from lowdim.gram.tiling import Place, Tiling, nowhere


def _place_in(out: Array, tiling: Tiling) -> Place:
    """Tiles are made in the result itself, unless they have more digits than it keeps."""
    if tiling.backend.precision_of(out) != tiling.kernel.dtype:
        return nowhere
    return lambda _, down, across: out[down, across]


def means(tiling: Tiling, place: Place = nowhere) -> tuple[Array, Array]:
    """Row means and column means, in float64. Entries that are not finite are refused."""
    backend, (height, width) = tiling.backend, tiling.matrix.shape
    row_sums = backend.zeros(height)
    column_sums = row_sums if tiling.triangle else backend.zeros(width)

    def work(strip: Strip) -> list[tuple[slice, slice, Array, Array]]:
        down = tiling.row_spans[strip.row]
        return [
            (down, across, *backend.tile_sums(tile)) for across, tile in tiling.tiles(strip, place)
        ]

    def collect(results: list[tuple[slice, slice, Array, Array]]) -> None:
        for down, across, by_row, by_column in results:
            backend.accumulate(row_sums[down], by_row)
            if not (tiling.triangle and down == across):
                backend.accumulate(column_sums[across], by_column)

    tiling.map("summing", work, collect)
    if not backend.all_finite(row_sums):
        tiling.matrix.refuse_undefined()
    return row_sums / width, column_sums / height


def assemble(
    tiling: Tiling,
    dtype: Precision,
    *,
    center: bool = False,
    column_means: Array | None = None,
    out: Array | None = None,
) -> Array:
    """The matrix. Centring takes its own row means, and its own column means unless given."""
    backend = tiling.backend
    is_new = out is None
    result = backend.empty(tiling.matrix.shape, dtype) if out is None else out
    place = _place_in(result, tiling) if is_new else nowhere
    if center:
        row_means, own_column_means = means(tiling, place)
        column_means = own_column_means if column_means is None else column_means
        half = backend.xp.mean(column_means) / 2  # on each side, which keeps symmetry exact
        row_terms, column_terms = row_means - half, column_means - half

    def work(strip: Strip) -> None:
        down = tiling.row_spans[strip.row]
        for across, tile in tiling.tiles(strip, place, is_filled=center):
            target = result[down, across] if place is nowhere else tile
            if center:
                backend.center_tile(tile, row_terms[down], column_terms[across], target)
            elif target is not tile:
                target[...] = backend.narrow(tile, dtype)
            if not center or target is not tile:
                require(backend.finiteness(target), None)
            if tiling.triangle and across != down:
                backend.mirror_tile(target, result[across, down])

    with watching(backend, tiling.matrix.refuse_undefined) as require:
        tiling.map("writing", work)
    return result


def assemble_kernel(job: Job, kernel: Kernel, rows: Rows) -> Array:
    """The symmetric matrix of a kernel on its training rows."""
    job.check_output(rows.count**2, rows.dtype, "do without the full matrix")
    return assemble(Tiling(job, KernelMatrix.of(job, kernel, rows), triangle=True), rows.dtype)
