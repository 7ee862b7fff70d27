"""What all pictures share: arrays on the host, the Axes, and the colours of classes."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from lowdim.backends import CPU, Array, backend_of, move
from lowdim.blocks.rows import as_rows


def on_host(values: Any) -> Array:
    return np.asarray(values) if backend_of(values) is CPU else move(values, CPU)


def points_of(data: Any, name: str, most: int) -> Array:
    """The first columns, up to `most`."""
    rows = as_rows(
        data[:, None] if getattr(data, "ndim", 2) == 1 and not hasattr(data, "iloc") else data, name
    ).on(CPU)
    rows.refuse_non_finite()
    return rows.block(slice(0, rows.count), columns=slice(0, min(most, rows.width)))


def axes_or_new(ax: Axes | None, **options: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(layout="constrained").add_subplot(**options)


def class_colors(count: int) -> Array:
    if count <= 10:
        return colormaps["tab10"](np.arange(count))
    if count <= 20:  # the strong colours first
        return colormaps["tab20"](np.r_[0:20:2, 1:20:2][:count])
    return colormaps["turbo"](np.arange(count) * 0.618 % 1)


def as_text(label: Any) -> str:
    """Matplotlib would read $...$ as a formula."""
    return str(label).replace("$", r"\$")
