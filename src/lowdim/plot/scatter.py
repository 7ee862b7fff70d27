"""Scatter plots of scores."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lowdim.backends import backend_of
from lowdim.blocks.rows import as_rows


def embedding(scores: Any, color: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the first two components.

    Parameters
    ----------
    scores : array of shape (n_samples, n_components), with two components or more
    color : array of shape (n_samples,), optional
        A number for each point, which sets its colour.
    ax : matplotlib Axes, default: those of a new figure

    Returns
    -------
    matplotlib Axes
    """
    rows = as_rows(scores, "scores", min_columns=2)
    x, y = rows.backend.to_host(rows.block(slice(0, rows.count), columns=slice(0, 2))).T
    if color is not None:
        backend = backend_of(color)
        color = backend.to_host(backend.adopt(color, "color"))
        if color.shape != (rows.count,):
            raise ValueError(
                f"color has shape {color.shape}, but needs one number for each point: "
                f"({rows.count},)."
            )
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots()
    area = float(np.clip(40_000 / rows.count, 1, 25))
    ax.scatter(x, y, c=color, s=area, linewidths=0, rasterized=True)
    ax.set(xlabel="component 1", ylabel="component 2")
    return ax
