"""The regions of a plane that a classifier gives to each class."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lowdim.backends import backend_of, move
from lowdim.plot.common import axes_or_new, class_colors, on_host, points_of
from lowdim.plot.scatter import embedding


def decision_regions(
    classifier: Any, X: Any, y: Any = None, *, ax: Axes | None = None, resolution: int = 300
) -> Axes:
    """Colour the plane by `classifier.predict`, and draw the rows on it.

    Parameters
    ----------
    classifier : fitted classifier, clusterer or pipeline of two features
    X : array of shape (n_samples, 2), of the kind that it was fitted to
    y : array of shape (n_samples,), default: the predicted classes
    ax : matplotlib Axes, default: those of a new figure
    resolution : int, default 300
        Predictions along each side.

    Returns
    -------
    matplotlib Axes
    """
    points = points_of(X, "X", 3)
    if points.shape[1] != 2:
        raise ValueError(
            "X must have 2 columns to be drawn as a plane. Reduce it first, and fit to that."
        )
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.05 * np.where(high > low, high - low, 1)
    across, up = np.linspace(low - margin, high + margin, resolution).T
    plane = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2).astype(points.dtype)
    if hasattr(X, "columns"):
        queries = type(X)(dict(zip(X.columns, plane.T, strict=True)))
    else:
        queries = move(plane, backend_of(X))
    predicted = on_host(classifier.predict(queries))
    labels = on_host(classifier.predict(X) if y is None else y)
    if "O" in (labels.dtype.kind, predicted.dtype.kind):
        labels, predicted = labels.astype(str), predicted.astype(str)

    drawn = np.unique(labels)
    colors, places = (
        class_colors(len(drawn)),
        np.minimum(np.searchsorted(drawn, predicted), len(drawn) - 1),
    )
    image = np.where((drawn[places] == predicted)[:, None], colors[places], 0.6)  # grey: no rows
    image[:, 3] = 0.25
    axes = axes_or_new(ax)
    extent = across[0], across[-1], up[0], up[-1]
    axes.imshow(
        image.reshape(resolution, resolution, 4), origin="lower", extent=extent, aspect="auto"
    )
    return embedding(points, labels, ax=axes, classes=True)
