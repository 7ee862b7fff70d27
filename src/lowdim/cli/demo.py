"""`lowdim demo`: three reductions of a swiss roll, timed, measured and drawn."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from lowdim import plot
from lowdim.backends import Array
from lowdim.backends.memory import format_size
from lowdim.datasets import swiss_roll
from lowdim.estimators.classical_mds import ClassicalMDS
from lowdim.estimators.kernel_pca import KernelPCA
from lowdim.estimators.pca import PCA

# Enough to take the route of a large fit, so that no compilation is timed.
_WARM_UP_ROWS = 3000


def run(rows: int, output: Path) -> None:
    if output.is_dir() or not os.access(output if output.exists() else output.parent, os.W_OK):
        raise OSError(f"cannot write {output}. Name another file with --output.")
    X, position = swiss_roll(rows, noise=0.05, random_state=0)
    models = {
        "PCA": PCA(2),
        "classical MDS": ClassicalMDS(2),
        "kernel PCA": KernelPCA(2, kernel="rbf", gamma="variance"),
    }
    print(
        f"A swiss roll of {rows:,} rows. Its kernel matrix would take {format_size(8 * rows**2)}."
    )
    start = time.perf_counter()
    for model in models.values():
        model.fit_transform(X[:_WARM_UP_ROWS])
    print(
        f"Loading the kernels, which the first run compiles: {time.perf_counter() - start:.1f} s\n"
    )
    models["kernel PCA"].set_params(verbose=sys.stderr.isatty())

    figure = Figure(figsize=(15, 4), layout="constrained")
    _draw_roll(figure.add_subplot(1, 4, 1, projection="3d"), X, position)
    print(f"{'method':<15}{'time':>10}{'error':>10}  route")
    for panel, (name, model) in enumerate(models.items(), 2):
        start = time.perf_counter()
        scores = model.fit_transform(X)
        seconds = time.perf_counter() - start
        error, route = _measure(model, X)
        print(f"{name:<15}{seconds:>8.3f} s{error:>10.1e}  {route}")
        ax = plot.embedding(scores, position, ax=figure.add_subplot(1, 4, panel))
        ax.set_title(f"{name}: {seconds:.3f} s")
    figure.savefig(output, dpi=110, format=None if output.suffix else "png")
    print(f"\nThe error is the largest |A v - l v| / l of the eigenpairs. Wrote {output}.")


def _measure(model: Any, X: Array) -> tuple[float, str]:
    if not isinstance(model, PCA):
        return float(model.residuals_.max()), f"{model.method_}, passes: {model.n_passes_}"
    axes, variances = model.components_.T, model.explained_variance_
    residuals = np.linalg.norm(np.cov(X.T) @ axes - axes * variances, axis=0)
    return float((residuals / variances).max()), "scatter matrix"


def _draw_roll(ax: Any, X: Array, position: Array) -> None:
    shown = slice(0, 10_000)  # depth sorting is slow, and more points would only hide the inside
    ax.scatter(*X[shown].T, c=position[shown], s=2, linewidths=0)
    ax.view_init(elev=10, azim=-75)
    ax.set_yticks([0, 20])
    ax.set_title(f"swiss roll, {len(X):,} rows")
