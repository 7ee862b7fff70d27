"""`lowdim transform`: a saved model on new rows."""

from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from lowdim.cli import results
from lowdim.cli.batch import batch_for
from lowdim.files.models import load, steps_of


def run(flags: Namespace) -> None:
    with batch_for(flags, model_is_input=True) as batch:
        batch.open()
        steps, shared = steps_of(load(flags.model)), results.placement(batch) | {"verbose": False}
        first, model = steps[0], steps[-1]
        for flag, needed, kind in (
            ("diagnostics", "hotelling_t2", "PCA"),
            ("predict", "classes_", "LDA"),
        ):
            if getattr(flags, flag) and not hasattr(model, needed):
                raise ValueError(
                    f"--{flag} needs a model of {kind}, not of {type(model).__name__}."
                )
        names = vars(first).get("feature_names_in_")
        for step in steps:  # the columns are matched here, and come as plain arrays
            vars(step.set_params(**shared).set_output(transform="default")).pop(
                "feature_names_in_", None
            )
        imputes = getattr(first, "impute", False)
        batch.read(
            imputes or getattr(first, "metric", "") == "nan_euclidean",
            None if names is None else list(names),
        )
        values = batch.table.values
        if values.shape[1] != first.n_features_in_:
            raise ValueError(
                f"The model takes {first.n_features_in_:,} columns, and the input has "
                f"{values.shape[1]:,} of numbers. Choose them with --columns or --exclude."
            )
        if imputes:
            results.count_imputed(batch, clone(first).set_params(scale=False).partial_fit(values))
        names = batch.table.names if len(steps) == 1 else None
        results_of = partial(_results, steps, names, flags.diagnostics, flags.predict)
        batch_rows = results.batch_rows(batch, model, len(steps) > 1 or imputes)
        shown = batch.write(values, results_of, batch_rows)
        if flags.plot:
            results.draw(batch, model, shown, lambda span: _prepared(steps, values[span]))
        batch.finish()


def _prepared(steps: list[Any], rows: Any) -> Any:
    for step in steps[:-1]:
        rows = step.transform(rows)
    return rows


def _results(
    steps: list[Any], names: list[str] | None, diagnostics: bool, predict: bool, rows: Any
) -> dict[str, np.ndarray]:
    rows, model = _prepared(steps, rows), steps[-1]
    found = results.results(model, rows, names)
    if diagnostics:
        found["hotelling_t2"] = model.hotelling_t2(rows)
        found["reconstruction_error"] = model.reconstruction_error(rows)
    return found | ({"predicted": model.predict(rows)} if predict else {})
