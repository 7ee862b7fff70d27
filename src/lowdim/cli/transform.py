"""`lowdim transform`: a saved model on new rows."""

from argparse import Namespace
from typing import Any

import numpy as np

from lowdim.cli import results
from lowdim.cli.batch import Batch
from lowdim.files.models import load, steps_of


def run(flags: Namespace) -> None:
    with Batch(flags, model_is_input=True) as batch:
        batch.open()
        steps, shared = steps_of(load(flags.model)), results.placement(flags) | {"verbose": False}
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
        values, gaps = batch.table.values, []
        if values.shape[1] != first.n_features_in_:
            raise ValueError(
                f"The model takes {first.n_features_in_:,} columns, and the input has "
                f"{values.shape[1]:,} of numbers. Choose them with --columns or --exclude."
            )

        def prepared(span: slice) -> Any:
            rows = values[span]
            for step in steps[:-1]:
                rows = step.transform(rows)
            return rows

        def results_of(span: slice) -> dict[str, np.ndarray]:
            if imputes:
                gaps.append(
                    int(
                        np.isnan(
                            values[span] if isinstance(values, np.ndarray) else values[span].data
                        ).sum()
                    )
                )
            rows = prepared(span)
            found = results.results(model, rows, batch.table.names if len(steps) == 1 else None)
            if flags.diagnostics:
                found |= {
                    "hotelling_t2": model.hotelling_t2(rows),
                    "reconstruction_error": model.reconstruction_error(rows),
                }
            return found | ({"predicted": model.predict(rows)} if flags.predict else {})

        shown = batch.write(results.spans_for(batch, model, len(steps) > 1 or imputes), results_of)
        if imputes:
            batch.summary["imputed"] = sum(gaps)
            batch.say(f"imputed {sum(gaps):,} cells")
        if flags.plot:
            results.draw(batch, model, shown, prepared)
        batch.finish()
