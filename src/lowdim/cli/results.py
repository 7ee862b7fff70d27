"""What a fitted model gives the command line: named columns, a summary and a picture."""

import sys
from typing import Any

import numpy as np
import psutil

from lowdim.backends import CPU, backend_for
from lowdim.backends.memory import parse_size
from lowdim.blocks import parameters as rule
from lowdim.cli.batch import Batch

_PREFIXES = {
    "PCA": "pc",
    "KernelPCA": "kpc",
    "ClassicalMDS": "mds",
    "Isomap": "isomap",
    "LinearDiscriminantAnalysis": "ld",
}
# The libraries, with their buffers and the compiled kernels.
_PROGRAM_BYTES = 350e6


def placement(batch: Batch) -> dict[str, Any]:
    """The estimators' shared parameters. On the host, the limit covers the program itself too."""
    flags = batch.flags
    device = "cuda" if flags.device == "auto" else flags.device
    rule.DEVICE.check("--device", device)
    if device != "cpu" and not batch.has_gpu(device):
        if flags.device == "auto":
            device = "cpu"
        elif flags.scheduler:
            raise ValueError(f"--device {device}: a worker has no such GPU, or no CuPy.")
        else:
            backend_for(CPU, device)  # says what is missing
    limit = flags.memory_limit and parse_size(flags.memory_limit)
    if limit and device == "cpu" and not flags.scheduler:
        used = max(psutil.Process().memory_info().rss, _PROGRAM_BYTES)
        limit = int(max(0.8 * (limit - used), limit / 2 if limit < 2 * used else 0))
    return {
        "device": device,
        "memory_limit": limit,
        "verbose": sys.stderr.isatty() and not flags.quiet,
    }


def batch_rows(batch: Batch, model: Any, copies_rows: bool = False) -> int:
    """How many to transform at once. On the Fourier route each batch pays for an FFT."""
    budget = 2**28 if getattr(model, "method_", "") == "fourier" else 2**24
    budget = min(budget, (model.memory_limit or 8 * budget) // 8)
    width = getattr(model, "_n_features_out", batch.table.values.shape[1])
    return max(1, budget // (16 * (width + 2 + batch.table.values.shape[1] * copies_rows)))


def named(kind: str, scores: np.ndarray, names: list[str] | None = None) -> dict[str, np.ndarray]:
    prefix = _PREFIXES.get(kind, "column")
    names = names if prefix == "column" else None
    return {
        names[number] if names else f"{prefix}{number + 1}": column
        for number, column in enumerate(scores.T)
    }


def results(model: Any, rows: Any, names: list[str] | None = None) -> dict[str, np.ndarray]:
    if hasattr(model, "cluster_centers_"):
        return {"cluster": model.predict(rows)}
    if hasattr(model, "u_matrix_"):
        nodes = model.predict(rows)
        return dict(
            zip(
                ("node", "row", "column"),
                (nodes, *np.divmod(nodes, model.weights_.shape[1])),
                strict=True,
            )
        )
    return named(type(model).__name__, model.transform(rows), names)


def count_imputed(batch: Batch, standardizer: Any) -> np.ndarray:
    """For one that was fitted to the table. Returns the number of values in each column."""
    seen = standardizer._moments.mean.weight
    batch.summary["imputed"] = int(batch.count * len(seen) - seen.sum())
    batch.say(f"imputed {batch.summary['imputed']:,} cells")
    return seen


def describe(batch: Batch, model: Any) -> None:
    found = {"route": getattr(model, "method_", None), "device": model.device}
    for name in (
        "explained_variance_ratio",
        "residuals",
        "eigenvalues",
        "gamma",
        "inertia",
        "n_iter",
        "n_passes",
    ):
        found[name] = np.asarray(getattr(model, f"{name}_", None)).tolist()
    batch.summary |= {name: value for name, value in found.items() if value is not None}
    parts = [f"route {found['route']}"] if found["route"] else []
    if (ratios := found["explained_variance_ratio"]) is not None:
        each = ", ".join(f"{ratio:.1%}" for ratio in ratios[:5]) + ", ..." * (len(ratios) > 5)
        parts.append(f"{len(ratios)} components hold {sum(ratios):.1%} of the variance ({each})")
    if found["residuals"]:
        parts.append(f"largest residual {max(found['residuals']):.1e}")
    if found["inertia"] is not None:
        parts.append(f"inertia {found['inertia']:.6g} after {found['n_iter']} iterations")
    if parts:
        batch.say("; ".join(parts))


def draw(batch: Batch, model: Any, shown: dict[str, np.ndarray], rows_at: Any) -> None:
    """`rows_at` gives the model's input for a slice of the rows."""
    from matplotlib.figure import Figure

    from lowdim import PCA, plot

    figure = Figure(figsize=(7.5, 5.5), layout="constrained")
    ax, colors, classes = figure.subplots(), batch.column("--color"), None
    if colors is None:
        colors, classes = batch.column("--label"), True
    colors = None if colors is None else _as_values(colors[:: batch.stride], classes)
    if hasattr(model, "u_matrix_"):
        plot.u_matrix(model, ax=ax)
    elif "cluster" in shown:  # on the first two principal axes of some of the rows
        step = batch.stride * -(-len(shown["cluster"]) * model.n_features_in_ // 10**7)
        axes = PCA(min(2, model.n_features_in_))
        rows, every = rows_at(slice(None, None, step)), step // batch.stride
        scores = np.asarray(axes.fit_transform(rows))
        if colors is None or not batch.flags.color:
            colors, classes = shown["cluster"], True
        plot.embedding(
            scores, colors[::every], ax=ax, classes=classes, ratios=axes.explained_variance_ratio_
        )
    else:
        scores, ratios = (
            np.column_stack(list(shown.values())[:2]),
            getattr(model, "explained_variance_ratio_", None),
        )
        plot.embedding(scores, colors, ax=ax, classes=classes, ratios=ratios)
    figure.savefig(batch.files["plot"], format=batch.flags.plot.suffix[1:].lower(), dpi=130)


def _as_values(colors: np.ndarray, classes: bool | None) -> np.ndarray:
    """Text that is numbers of many kinds is a scale."""
    if classes or colors.dtype.kind != "O" or len(set(colors.tolist())) <= 12:
        return colors
    try:
        return np.where(np.isin(colors, ["", "NA"]), "nan", colors).astype(float)
    except (TypeError, ValueError):
        return colors
