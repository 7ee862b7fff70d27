"""`lowdim demo`: four reductions of a swiss roll, timed, measured, clustered and drawn."""

import os
import time
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lowdim import plot
from lowdim.backends import Array, nufft
from lowdim.backends.memory import format_size
from lowdim.datasets import swiss_roll
from lowdim.estimators.classical_mds import ClassicalMDS
from lowdim.estimators.isomap import Isomap
from lowdim.estimators.kernel_pca import KernelPCA
from lowdim.estimators.kmeans import KMeans
from lowdim.estimators.pca import PCA

# Enough to take the routes of a large fit, so that no compilation is timed.
_WARM_UP_ROWS = 3000
_CLUSTERS = 9
# Without FINUFFT, exact kernel PCA takes a time that grows with the square of the rows.
_ROWS = 10**6
_ROWS_WITHOUT_FINUFFT = 30_000


def run(flags: Namespace) -> None:
    rows = flags.rows or (_ROWS if nufft.is_available() else _ROWS_WITHOUT_FINUFFT)
    output = flags.output
    if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
        raise OSError(f"cannot write {output}. Name another file with --output.")
    if not nufft.is_available():
        print(f"Kernel PCA is slower without FINUFFT. {nufft.HOW_TO_INSTALL} to get it.")
    X, _ = swiss_roll(rows, noise=0.05, random_state=0)
    models = {
        "PCA": PCA(2),
        "classical MDS": ClassicalMDS(2),
        "kernel PCA": KernelPCA(2, kernel="rbf", gamma=1 / 3),
        "Isomap": Isomap(n_neighbors=10, n_landmarks=50),
    }
    print(
        f"A swiss roll of {rows:,} rows. Its kernel matrix would take {format_size(8 * rows**2)}."
    )
    print(f"Loading the kernels, which the first run compiles: {_warm_up(models, X):.1f} s\n")

    figure = Figure(figsize=(16, 7.5), layout="constrained")
    print(f"{'method':<15}{'time':>10}{'error':>10}{'k-means':>11}  route")
    for panel, (name, model) in enumerate(models.items(), 1):
        start = time.perf_counter()
        scores = model.fit_transform(X)
        middle = time.perf_counter()
        clusters = KMeans(_CLUSTERS, random_state=0).fit_predict(scores)
        seconds, clustering = middle - start, time.perf_counter() - middle
        error, route = _measure(model, X)
        print(f"{name:<15}{seconds:>8.3f} s{error:>10.1e}{clustering:>9.3f} s  {route}")
        flat = _draw(scores, clusters, figure.add_subplot(2, 4, panel))
        flat.set_title(f"{name}: {seconds:.2f} s")
        roll = _draw(X, clusters, figure.add_subplot(2, 4, 4 + panel, projection="3d"))
        roll.view_init(elev=12, azim=-75)
        roll.set_axis_off()
        roll.set_box_aspect(None, zoom=1.35)
    figure.suptitle(
        f"{_CLUSTERS} k-means clusters of each embedding of {rows:,} rows, and on the roll"
    )
    figure.savefig(output, dpi=90, format=None if output.suffix else "png")
    print(f"\nThe error is the largest |A v - l v| / l of the eigenpairs. Wrote {output}.")


def _warm_up(models: dict[str, Any], X: Array) -> float:
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for model in models.values():
            KMeans(2).fit(model.fit_transform(X[:_WARM_UP_ROWS]))
        if nufft.is_available():
            KernelPCA(2, kernel="rbf", gamma=0.01, method="fourier").fit(X[:100])
    return time.perf_counter() - start


def _measure(model: Any, X: Array) -> tuple[float, str]:
    if not isinstance(model, PCA):
        return float(model.residuals_.max()), model.method_
    axes, variances = model.components_.T, model.explained_variance_
    residuals = np.linalg.norm(np.cov(X.T) @ axes - axes * variances, axis=0)
    return float((residuals / variances).max()), "scatter matrix"


def _draw(points: Array, clusters: Array, ax: Any) -> Any:
    plot.embedding(points, clusters, ax=ax)
    ax.get_legend().remove()
    return ax
