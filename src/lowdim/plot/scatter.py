"""Scatter plots of scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from lowdim.backends import Array
from lowdim.plot.common import as_text, axes_or_new, class_colors, on_host, points_of

# By dimension: cells along an axis, of which a crowded picture shows one point each.
_CELLS = {2: 400, 3: 80}
_CROWD = 30_000
_MOST_IN_LEGEND = 20


def embedding(
    scores: Any,
    color: Any = None,
    *,
    ax: Axes | None = None,
    dimensions: int | None = None,
    classes: bool | None = None,
    ratios: Any = None,
) -> Axes:
    """Draw the rows at their first one, two or three scores.

    Of points that would hide each other in a crowded picture, one is drawn, chosen at random.

    Parameters
    ----------
    scores : array of shape (n_samples, n_components)
    color : array of shape (n_samples,), optional
        A class or a value for each point.
    ax : matplotlib Axes, default: those of a new figure
    dimensions : 1, 2 or 3, default: 3 on 3-d Axes or a new figure, 2 on others, or all there are
    classes : bool, default: True for text, truth values, and whole numbers of up to 20 kinds
        Whether `color` holds classes.
    ratios : array, optional
        The components' shares of the variance, for the axes' labels.

    Returns
    -------
    matplotlib Axes
    """
    is_flat = ax is not None and ax.name != "3d"
    points = points_of(scores, "scores", dimensions or (2 if is_flat else 3))
    count, shown = points.shape
    if shown > 3 or shown != (dimensions or shown) or (ax is not None and is_flat != (shown < 3)):
        raise ValueError(
            f"Cannot draw {dimensions or shown} dimensions of these scores here. 3 need 3 columns "
            'and Axes with projection="3d"; 1 and 2 need plain Axes.'
        )
    values, names = _colouring(color, count, classes)
    axes = axes_or_new(ax, projection="3d" if shown == 3 else None)
    if shown == 1:  # a strip for each class
        strips = np.zeros(count) if names is None else values
        points = np.column_stack(
            [points, strips + np.random.default_rng(0).uniform(-0.3, 0.3, count)]
        )
        labelled = [] if names is None or len(names) > _MOST_IN_LEGEND else names
        axes.set_yticks(range(len(labelled)), labelled)
    kept = _thinned(points)
    style = {"s": float(np.clip(40_000 / count, 1.5, 25)), "linewidths": 0, "rasterized": True}
    if names is None:
        drawn = axes.scatter(*points[kept].T, c=None if values is None else values[kept], **style)
        if values is not None:
            axes.figure.colorbar(drawn, ax=axes, shrink=0.8, pad=0.04 * shown)
    else:
        colors = class_colors(len(names))
        axes.scatter(*points[kept].T, c=colors[values[kept]], **style)
        if shown > 1 and len(names) <= _MOST_IN_LEGEND:
            _legend(axes, names, colors)
    shares = [] if ratios is None else on_host(ratios)
    for number, axis in enumerate("xyz"[:shown]):
        share = f" ({shares[number]:.1%})" if number < len(shares) else ""
        axes.set(**{f"{axis}label": f"component {number + 1}{share}"})
    return axes


def _colouring(color: Any, count: int, classes: bool | None) -> tuple[Array, list[str] | None]:
    """Values; or the classes' numbers, and their names."""
    if color is None:
        return None, None
    values = on_host(color)
    if values.shape != (count,):
        raise ValueError(
            f"color has shape {values.shape}, but needs one entry for each point: ({count},)."
        )
    kind = values.dtype.kind
    if classes is False or (classes is None and kind == "f"):
        return values.astype(float), None
    found, codes = np.unique(values.astype(str) if kind == "O" else values, return_inverse=True)
    if classes is None and kind in "iu" and len(found) > _MOST_IN_LEGEND:
        return values, None
    return codes, [as_text(label) for label in found]


def _thinned(points: Array) -> Array | slice:
    if len(points) <= _CROWD:
        return slice(None)
    cells, keys = _CELLS[points.shape[1]], np.zeros(len(points), np.intp)
    for axis in points.T.astype(float):
        keys = keys * (cells + 1) + ((axis - axis.min()) / (np.ptp(axis) or 1.0) * cells).astype(
            np.intp
        )
    order, chosen = (
        np.random.default_rng(0).permutation(len(points)),
        np.full((cells + 1) ** points.shape[1], -1),
    )
    chosen[keys[order]] = np.arange(len(points))
    return order[np.sort(chosen[chosen >= 0])]


def _legend(ax: Axes, names: Sequence[str], colors: Array) -> None:
    marks = [Line2D([], [], marker="o", linestyle="", color=color) for color in colors]
    legend = ax.legend(
        marks,
        ["."] * len(names),
        loc="upper left",
        bbox_to_anchor=(-0.1, 1.05) if ax.name == "3d" else (1.01, 1),
        frameon=False,
        handletextpad=0.2,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):  # it would drop "_a"
        text.set_text(name)
