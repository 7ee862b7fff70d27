"""What the `test_wide` files share. They time every public method on many shapes of input.

Errors are residuals for fits, and otherwise gaps from scikit-learn's float64 result on a few rows.
"""

from functools import partial

import measures
import numpy as np
import pandas as pd
import pytest
from measures import gap, normal, shape, wide

M = 10**6


def cases(names, *values):
    return pytest.mark.parametrize(names, values)


@pytest.fixture
def data(size, tmp_path):
    """data(rows, features, kind) gives the table, and words for it."""

    def make(rows, features, kind="float64"):
        rows, features = size(rows), size(features, 400)
        if kind == "sparse":
            X = measures.sparse(rows, features, max(min(0.02, 20 / features), 0.001))
        else:
            X = normal(rows, features, "float32" if kind == "float32" else "float64")
        if kind == "memory map":
            np.save(tmp_path / "X.npy", X)
        convert = {
            "integers": lambda X: (100 * X).astype("int16"),
            "Fortran order": np.asfortranarray,
            "data frame": pd.DataFrame,
            "memory map": lambda _: np.load(tmp_path / "X.npy", mmap_mode="r"),
        }
        X = convert.get(kind, lambda X: X)(X)
        return X, shape(X) + (f", {kind}" if kind[0] != "f" and kind != "integers" else "")

    return make


def head(X, count=200):
    return X.iloc[:count] if hasattr(X, "iloc") else X[:count]


def compare_method(compare, work, ours, theirs, oracle, method, X):
    """Of fitted models. Signs may differ."""
    exact = getattr(oracle, method)(wide(head(X)))

    def error(result):
        if method == "predict":
            return np.mean(result[:200] != exact)
        return gap(np.abs(result[:200]), np.abs(exact))

    calls = (partial(getattr(model, method), X) for model in (ours, theirs))
    compare(work, next(calls), {"scikit-learn": next(calls)}, error)
