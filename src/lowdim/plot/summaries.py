"""Pictures of a fitted model as a whole."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lowdim.plot.common import axes_or_new, on_host


def scree(model: Any, *, ax: Axes | None = None) -> Axes:
    """Bars of each component's share of the variance, under a line of their running sum.

    Parameters
    ----------
    model : fitted estimator with `explained_variance_ratio_`, or those ratios
        For LDA, they are shares of the discriminability.
    ax : matplotlib Axes, default: those of a new figure

    Returns
    -------
    matplotlib Axes
    """
    ratios = on_host(getattr(model, "explained_variance_ratio_", model))
    if ratios.ndim != 1 or ratios.dtype.kind not in "fiu":
        raise ValueError(
            "scree needs a fitted model with explained_variance_ratio_, or such ratios."
        )
    axes, numbers = axes_or_new(ax), np.arange(1, len(ratios) + 1)
    axes.bar(numbers, ratios, label="each")
    axes.stairs(
        np.cumsum(ratios),
        np.arange(len(ratios) + 1) + 0.5,
        baseline=None,
        color="C1",
        lw=2,
        label="cumulative",
    )
    what = "discriminability" if hasattr(model, "scalings_") else "explained variance"
    axes.set(xlabel="component", ylabel=what, xlim=(0.4, len(ratios) + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="center right")
    return axes


def u_matrix(model: Any, *, ax: Axes | None = None) -> Axes:
    """A map's nodes, darker the farther they are from their neighbours. Ridges part clusters.

    Parameters
    ----------
    model : fitted SelfOrganizingMap
    ax : matplotlib Axes, default: those of a new figure

    Returns
    -------
    matplotlib Axes
    """
    if not hasattr(model, "u_matrix_"):
        raise ValueError("u_matrix needs a fitted SelfOrganizingMap.")
    sides = 6 if model.topology == "hexagonal" else 4
    angles = (2 * np.arange(sides) + 1) * np.pi / sides
    corners = np.column_stack([np.cos(angles), np.sin(angles)]) / (2 * np.cos(np.pi / sides))
    outlines = on_host(model.positions_)[:, None, ::-1] + corners
    cells = PolyCollection(
        outlines, array=on_host(model.u_matrix_).ravel(), cmap="bone_r", edgecolors="face"
    )
    axes = axes_or_new(ax)
    axes.add_collection(cells)
    (left, top), (right, bottom) = outlines.min(axis=(0, 1)), outlines.max(axis=(0, 1))
    axes.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", xticks=[], yticks=[])
    axes.figure.colorbar(cells, ax=axes, label="mean distance to the neighbours", shrink=0.8)
    return axes
