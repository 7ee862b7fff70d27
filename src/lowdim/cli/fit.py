"""`lowdim pca`, and the other commands that fit a model to a table."""

import os
import sys
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np

import lowdim
from lowdim.cli.batch import Batch, batch_for
from lowdim.cli.flags import METHODS
from lowdim.files.source import listed

_ESTIMATORS = {
    "pca": "PCA",
    "kpca": "KernelPCA",
    "mds": "ClassicalMDS",
    "isomap": "Isomap",
    "lda": "LinearDiscriminantAnalysis",
    "som": "SelfOrganizingMap",
    "kmeans": "KMeans",
}
# Below this, loading Numba's kernels takes longer than all the work.
_TINY_BYTES = 5_000_000


def run(flags: Namespace) -> None:
    is_given = "precomputed" in (getattr(flags, "metric", None), getattr(flags, "kernel", None))
    if is_given and (flags.standardize or flags.impute):
        raise ValueError(
            "--standardize and --impute are for rows of features, not a precomputed matrix."
        )
    if flags.command == "lda" and not flags.label:
        raise ValueError("lda needs the classes. Name their column with --label.")
    with batch_for(flags, model_is_input=False) as batch:
        batch.open()
        is_tiny = flags.command in ("pca", "lda") and batch.input_bytes < _TINY_BYTES
        if is_tiny and flags.device == "cpu" and "lowdim.backends" not in sys.modules:
            _spare_numba(batch)
        model = _estimator(batch)
        from lowdim.cli import results

        batch.read(allow_missing=flags.impute or getattr(flags, "metric", None) == "nan_euclidean")
        values, steps = _given_matrix(batch) if is_given else batch.table.values, [model]
        if flags.standardize or flags.impute:
            standardizer, values = _standardized(batch, model)
            steps.insert(0, standardizer)
        scores = _fit(batch, model, values)
        results.describe(batch, model)
        batch_rows = results.batch_rows(batch, model.set_params(verbose=False))
        if scores is None:
            shown = batch.write(values, partial(results.results, model), batch_rows)
        else:
            shown = batch.write(scores, partial(results.named, type(model).__name__), batch_rows)
        if flags.plot:
            results.draw(batch, model, shown, values.__getitem__)
        if flags.model:
            _save(batch, steps)
        batch.finish()


def _spare_numba(batch: Batch) -> None:
    from lowdim.backends.choice import PORTABLE_CPU

    if not os.environ.get("LOWDIM_KERNELS"):
        batch.enter_context(PORTABLE_CPU)


def _estimator(batch: Batch) -> Any:
    from lowdim.cli.results import placement

    flags = batch.flags
    names = [flag[2:].replace("-", "_") for flag in METHODS[flags.command][1]]
    options = {
        name: value
        for name in (*names, "random_state")
        if (value := getattr(flags, name, None)) is not None
    }
    if flags.command == "isomap" and "radius" in options:
        options.setdefault("n_neighbors", None)
    if flags.command == "kmeans":
        options["n_clusters"] = 2 if flags.k is None else flags.k
    elif flags.command not in ("som", "lda"):
        options["n_components"] = flags.k if flags.command == "pca" and flags.k else 2
    model = getattr(lowdim, _ESTIMATORS[flags.command])(**options, **placement(batch))
    batch.check_model(model)
    return model


def _given_matrix(batch: Batch) -> Any:
    table = batch.table
    if table.values.shape[1] == 1 and table.names is None and batch.flags.command == "mds":
        batch.count = int((1 + (1 + 8 * batch.count) ** 0.5) / 2)  # a condensed one
        return table.values[:, 0]
    if table.names and table.carried.names:
        rows = [
            str(name).strip() for name in table.carried.column(table.carried.names[0]).to_pylist()
        ]
        for number, (row, column) in enumerate(zip(rows, table.names, strict=False), 1):
            if row != column:
                raise ValueError(
                    f"The matrix's row and column names must match, but row {number} is {row!r} "
                    f"and column {number} is {column!r}. Put them in one order."
                )
    return table.values


def _standardized(batch: Batch, model: Any) -> tuple[Any, Any]:
    flags, values = batch.flags, batch.table.values
    shared = {name: getattr(model, name) for name in ("device", "memory_limit", "verbose")}
    standardizer = lowdim.Standardizer(
        center=flags.standardize, scale=flags.standardize, impute=flags.impute, **shared
    )
    standardizer.fit(values).set_params(verbose=False)
    if flags.impute:
        from lowdim.cli.results import count_imputed

        seen = count_imputed(batch, standardizer)
        if empty := [
            (batch.table.names or range(1, len(seen) + 1))[n] for n in np.flatnonzero(seen == 0)
        ]:
            batch.say(f"no values, and so zeros, in: {listed(list(map(str, empty)))}")
    return standardizer, batch.transformed(standardizer)


def _fit(batch: Batch, model: Any, values: Any) -> np.ndarray | None:
    """Returns the scores, if they come with the fit and are small enough to hold."""
    command, wanted = batch.flags.command, getattr(batch.flags, "k", None)
    if command in ("pca", "kmeans", "som"):
        if command == "pca" and wanted is None:
            model.set_params(n_components=min(2, *values.shape))
        model.fit(values)
        return None
    if command == "lda":
        labels = batch.labels()
        model.set_params(n_components=wanted if isinstance(wanted, int) else None).fit(
            values, labels
        )
        if not isinstance(wanted, int):
            model._keep(2 if wanted is None else _count_for(model, wanted))
        return None
    count = wanted if isinstance(wanted, int) else 2
    if isinstance(wanted, float):
        most = min(batch.count, (model.n_landmarks or batch.count + 1) - 1)
        while count < most:
            ratios = (
                model.set_params(n_components=(count := min(4 * count, most)))
                .fit(values)
                .explained_variance_ratio_
            )
            if ratios.sum() > wanted or not ratios[-1]:
                break
        count = _count_for(model, wanted) if hasattr(model, "eigenvalues_") else count
    model.set_params(n_components=count)
    if (
        command != "isomap"
        and not batch.flags.scheduler
        and values.ndim == 2
        and 8 * count * batch.count > (model.memory_limit or 2**32) / 8
    ):
        model.fit(values)
        if model.method_ not in ("stored", "streamed"):
            return None
        return (
            model.embedding_
            if command == "mds"
            else model.eigenvectors_ * np.sqrt(model.eigenvalues_)
        )
    return model.fit_transform(values)


def _count_for(model: Any, share: float) -> int:
    ratios = model.explained_variance_ratio_
    return max(
        1,
        min(
            int(np.searchsorted(np.cumsum(ratios), share, "right")) + 1,
            int(np.count_nonzero(ratios)),
        ),
    )


def _save(batch: Batch, steps: list[Any]) -> None:
    from sklearn.pipeline import make_pipeline

    from lowdim.files.models import write_model

    for step in steps:
        step.set_params(memory_limit=None)
    if batch.table.names:
        steps[0].feature_names_in_ = np.array(batch.table.names, object)
    write_model(make_pipeline(*steps) if len(steps) > 1 else steps[0], batch.files["model"])
