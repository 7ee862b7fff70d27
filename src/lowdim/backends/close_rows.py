"""Metrics whose usual formulas cancel between close rows, as all are beside a large offset."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from lowdim.backends.precision import Array
from lowdim.backends.selections import spans

# A sum that is a smaller share of its terms keeps under 12 digits, and is made again.
_CANCELLED = 2.0**-12
# Rows enough for a rough middle.
_ORIGIN_SAMPLE = 9
# Of the rows that are measured again, copied at a time, unless a block has far more.
_GATHERED_ENTRIES = 2**11


def nan_euclidean(
    left: Array,
    right: Array,
    *,
    squared: bool = False,
    missing_values: float = np.nan,
    copy: bool = True,
) -> Array:
    """The Euclidean distance over the columns that both rows have, scaled up to all columns.

    The options are scikit-learn's. Rows are never changed, whatever `copy` says.
    """
    if not np.isnan(missing_values):
        left, right = (np.where(rows == missing_values, np.nan, rows) for rows in (left, right))
    origin = _middle(right)
    x, has_x = _filled(left - origin)
    y, has_y = _filled(right - origin)
    sizes = (x * x) @ has_y.T
    sizes += has_x @ (y * y).T
    tile = (-2 * x) @ y.T
    tile += sizes
    sizes *= _CANCELLED
    is_cancelled = tile < sizes
    del sizes
    _measure_again(tile, is_cancelled, left, right, lambda x, y: np.nansum((x - y) ** 2, axis=1))
    shared = has_x @ has_y.T
    shared[shared == 0] = np.nan
    tile /= shared
    tile *= left.shape[1]
    return tile if squared else np.sqrt(tile, out=tile)


def _middle(rows: Array) -> Array:
    """Each column's median among a few rows, gaps apart."""
    sample = np.sort(rows[:: 1 + len(rows) // _ORIGIN_SAMPLE], axis=0)  # NaN goes last
    places = np.count_nonzero(~np.isnan(sample), axis=0) // 2
    return np.nan_to_num(sample[places, np.arange(rows.shape[1])])


def _filled(rows: Array) -> tuple[Array, Array]:
    """The rows with zeros in their gaps, and ones where they have none."""
    is_gap = np.isnan(rows)
    return np.where(is_gap, 0.0, rows), 1.0 - is_gap


def _angular(left: Array, right: Array, *, centred: bool, w: Array | None = None) -> Array:
    """1 - cos(x, y), as |x - y|^2 / 2 between unit rows. `w` has SciPy's weights of the columns."""
    if w is not None:
        cdist(left[:1], right[:1], "sqeuclidean", w=w)  # refuses weights that make no sense

    def unit_rows(rows: Array) -> Array:
        if centred:
            rows = rows - np.average(rows, axis=1, weights=w, keepdims=True)
        if w is not None:
            rows = rows * np.sqrt(w)
        with np.errstate(invalid="ignore"):
            return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    tile = cdist(unit_rows(left), unit_rows(right), "sqeuclidean")
    tile /= 2
    if not centred:  # a row of zeros is at distance 1 from all
        tile[~left.any(axis=1), :] = 1.0
        tile[:, ~right.any(axis=1)] = 1.0
    return tile


def jensen_shannon(left: Array, right: Array) -> Array:
    """SciPy's distance between rows that are taken as distributions."""
    tile = cdist(left, right, "jensenshannon")
    # NaN too, which may be the root of a sum that rounding has made negative.
    _measure_again(tile, ~(tile > _CANCELLED**0.5), left, right, _paired_jensen_shannon)
    return tile


def _paired_jensen_shannon(left: Array, right: Array) -> Array:
    """With t = (p - q) / (p + q), a column adds (p + q) (log(1 - t^2) + 2 t artanh t) / 4."""
    with np.errstate(all="ignore"):
        p, q = (rows / rows.sum(axis=1, keepdims=True) for rows in (left, right))
        t = (p - q) / (p + q)
        terms = np.log1p(-t) + np.log1p(t)
        terms = np.where(abs(t) < 0.5, np.log1p(-t * t), terms) + 2 * t * np.arctanh(t)
        terms[(abs(t) == 1) | (p + q == 0)] = np.log(4)  # the limit, where one of them is zero
        return np.sqrt(((p + q) * terms).sum(axis=1) / 4)


def _measure_again(
    tile: Array, where: Array, left: Array, right: Array, paired: Callable[[Array, Array], Array]
) -> None:
    """Overwrite some entries of `tile` by `paired`, which takes two blocks row by row."""
    places = np.flatnonzero(where)
    step = max(len(left), _GATHERED_ENTRIES // left.shape[1])
    for span in spans(len(places), step):
        starts, ends = np.divmod(places[span], tile.shape[1])
        tile[starts, ends] = paired(left[starts], right[ends])


#: By their names in SciPy and scikit-learn.
METRICS: dict[str, Callable[..., Array]] = {
    "nan_euclidean": nan_euclidean,
    **dict.fromkeys(("cosine", "cos"), partial(_angular, centred=False)),
    **dict.fromkeys(("correlation", "co"), partial(_angular, centred=True)),
    "jensenshannon": jensen_shannon,
    "js": jensen_shannon,
}
