"""Every warning names the line of the user's call."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import lowdim
from lowdim import ClassicalMDS, Isomap, KernelPCA, KMeans, LinearDiscriminantAnalysis

pytestmark = pytest.mark.host_only

X = np.random.default_rng(0).standard_normal((60, 3))
LABELS = np.arange(60) % 2
MANY = np.random.default_rng(0).standard_normal((5000, 5))

# By a part of the message: the model and its input.
CASES = {
    "not positive semidefinite": (KernelPCA(50, kernel="sigmoid"), X, None),
    "is too large": (KernelPCA(2, kernel="rbf", gamma=1e6), X, None),
    "not Euclidean": (ClassicalMDS(40, metric="cityblock"), X, None),
    "2 pieces": (Isomap(n_neighbors=20), X + 100 * LABELS[:, None], None),
    "clusters have rows": (KMeans(3), np.outer(LABELS, [1.0, 2.0]), None),
    "priors do not sum": (LinearDiscriminantAnalysis(priors=[1, 1]), X, LABELS),
    "column-vector y": (LinearDiscriminantAnalysis(), X, LABELS[:, None]),
}
CALLS = {
    "fit": lambda model, X, y: model.fit(X, y),
    "fit_transform": lambda model, X, y: model.fit_transform(X, y),
    "pipeline": lambda model, X, y: make_pipeline(model, "passthrough").fit(X, y),
    "transform": lambda model, X, y: model.transform(X),
    "partial_fit": lambda model, X, y: model.partial_fit(X, y),
}


def assert_points_at_the_call(message, call, *arguments):
    with pytest.warns(Warning, match=message) as caught:
        call(*arguments)
    places = {(warning.filename, warning.lineno) for warning in caught}
    assert places == {(__file__, inspect.getsourcelines(call)[1])}


@pytest.mark.parametrize("call", ["fit", "fit_transform", "pipeline"])
@pytest.mark.parametrize("message", CASES)
def test_a_warning_about_the_data(message, call):
    model, X, y = CASES[message]
    assert_points_at_the_call(message, CALLS[call], clone(model), X, y)


@pytest.mark.parametrize("message", ["priors do not sum", "column-vector y"])
def test_a_warning_about_a_batch(message):
    model, X, y = CASES[message]
    assert_points_at_the_call(message, CALLS["partial_fit"], clone(model), X, y)


@pytest.mark.parametrize("call", ["fit", "fit_transform"])
def test_a_warning_of_the_eigensolver(call, monkeypatch):
    monkeypatch.setattr("lowdim.solvers.spectrum.Spectrum.meets", lambda *_: False)
    model = KernelPCA(2, kernel="rbf")
    assert_points_at_the_call("eigensolver stopped", CALLS[call], model, X, None)


@pytest.mark.parametrize("call", ["fit", "fit_transform"])
def test_a_warning_of_the_inverse_transform(call, monkeypatch):
    monkeypatch.setattr("lowdim.solvers.ridge._MOST_PASSES", 1)
    model = KernelPCA(2, kernel="rbf", fit_inverse_transform=True, memory_limit="50MB")
    assert_points_at_the_call("inverse transform", CALLS[call], model, MANY, None)


@pytest.mark.parametrize("message", ["X has feature names", "X does not have valid feature names"])
def test_a_warning_about_column_names(message):
    frame = pd.DataFrame(X, columns=[*"abc"])
    training, new = (X, frame) if message.startswith("X has") else (frame, X)
    model = lowdim.PCA(2).fit(training)
    assert_points_at_the_call(message, CALLS["transform"], model, new, None)
    assert hasattr(model, "feature_names_in_") == (training is frame)


def test_no_module_counts_its_own_frames():
    files = Path(lowdim.__file__).parent.rglob("*.py")
    warners = [file.name for file in files if "warnings.warn(" in file.read_text("utf-8")]
    assert warners == ["caller.py"]
