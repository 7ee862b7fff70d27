"""What every estimator does with odd and with bad input."""

import pickle

import libraries
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from oracles import assert_close
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from lowdim import PCA, ClassicalMDS, Isomap, KernelPCA, KMeans, SelfOrganizingMap, Standardizer

pytestmark = pytest.mark.filterwarnings("ignore:.*negative eigenvalues")
MODELS = [
    PCA(2),
    KernelPCA(2),
    KernelPCA(2, kernel="rbf", gamma="variance"),
    KernelPCA(2, kernel="cosine", method="streamed"),
    ClassicalMDS(),
    ClassicalMDS(metric="cityblock"),
    Standardizer(),
    Isomap(n_neighbors=8),
    KMeans(3, random_state=0),
    SelfOrganizingMap((3, 4), n_epochs=3),
    KernelPCA(2, kernel="rbf", gamma="variance", n_landmarks=30),
]


@pytest.fixture(params=MODELS, ids=str)
def model(request):
    return clone(request.param)


@pytest.fixture
def X(rng):
    return rng.integers(0, 200, (64, 4)).astype(float)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), offset=1).reshape(X.shape)


FORMS = {
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "negative strides": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "big-endian": lambda X: X.astype(">f8"),
    "unaligned": unaligned,
    "uint8": lambda X: X.astype("uint8"),
    "float16": lambda X: X.astype("float16"),
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "unmasked": np.ma.array,
    "nullable columns": lambda X: pd.DataFrame(X).astype("Int64"),
    "sparse": scipy.sparse.csc_matrix,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_input_does_not_matter(model, X, form):
    expected, given = clone(model).fit_transform(X), FORMS[form](X)
    for result in (model.fit_transform(given), model.transform(given)):
        assert type(result) is np.ndarray
        assert result.dtype == np.float64
        assert_close(result, expected, 1e-7)


def test_big_endian_float32_stays_float32(model, X):
    assert model.fit_transform(X.astype(">f4")).dtype == np.float32


def test_a_model_owns_what_it_needs(model, library, X):
    given = library.put(X.copy())
    expected = library.get(model.fit(given).transform(given))
    np.testing.assert_array_equal(library.get(given), X)
    given[...] = 0.0
    np.testing.assert_array_equal(library.get(model.transform(library.put(X))), expected)


def test_pickle(model, X):
    expected = model.fit(X).transform(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), expected)


def with_entry(X, value):
    X = X.astype(object if isinstance(value, str) else float)
    X[41, 2] = value
    return X


BAD = {
    "NaN": (lambda X: with_entry(X, np.nan), "NaN at row 41, column 2"),
    "inf": (lambda X: with_entry(X, -np.inf), r"infinity \(-inf\) at row 41, column 2"),
    "sparse NaN": (lambda X: scipy.sparse.csr_array(with_entry(0 * X, np.nan)), "row 41, column 2"),
    "masked": (lambda X: np.ma.masked_equal(with_entry(X, -9), -9), "NaN at row 41, column 2"),
    "None": (lambda X: [*X[:9].tolist(), [1, None, 1, 1]], "NaN at row 9, column 1"),
    "no rows": (lambda X: X[:0], "0 sample"),
    "no columns": (lambda X: X[:, :0], "0 feature"),
    "one dimension": (lambda X: X[0], "2 dimensions"),
    "three dimensions": (lambda X: X[None], "2 dimensions"),
    "complex": (lambda X: X + 1j, "Complex"),
    "text": (lambda X: X.astype(str), "strings"),
    "a word": (lambda X: with_entry(X, "many"), "'many'"),
    "a date column": (
        lambda X: pd.DataFrame(X).astype({2: "int64"}).astype({2: "datetime64[s]"}),
        "Column 2 of X has dtype datetime64",
    ),
    "dates": (lambda X: X.astype(int).astype("datetime64[D]"), "datetime64"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_is_named_and_changes_nothing(model, X, case):
    spoil, message = BAD[case]
    before = pickle.dumps(model.fit(X))
    for method in ("fit", "fit_transform", "transform", "partial_fit"):
        if hasattr(model, method):
            with pytest.raises(ValueError, match=message):
                getattr(model, method)(spoil(X))
    assert pickle.dumps(model) == before


def test_bad_values_on_a_device_are_located(model, library, X):
    with pytest.raises(ValueError, match="NaN at row 41, column 2"):
        model.fit(library.put(with_entry(X, np.nan)))
    with pytest.raises(ValueError, match=r"[Cc]omplex"):
        model.fit(library.put(X + 1j))


def test_a_failed_fit_of_another_width_leaves_the_model(model, X):
    expected = model.fit(X).transform(X)
    for bad, message in [
        (X[:1, :3], "1 sample"),
        (X[:, :3] * 1e200, "too large"),
        (X[:, :3] * 1e-200, "too small"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(bad)
    with pytest.raises(ValueError, match=r"3 features, but .* is expecting 4"):
        model.transform(X[:, :3])
    np.testing.assert_array_equal(model.transform(X), expected)


def test_a_failed_first_fit_leaves_no_trace(model, X):
    with pytest.raises(ValueError, match="NaN"):
        model.fit(with_entry(X, np.nan))
    with pytest.raises(NotFittedError):
        model.transform(X)


def test_a_model_takes_arrays_of_its_own_library(model, X):
    with pytest.raises(ValueError, match="same namespace and device"):
        model.fit(X).transform(libraries.strict().put(X))


@pytest.mark.parametrize(
    ("unfit", "message"),
    [
        (PCA(5), r"n_components=5 .* min\(n_samples, n_features\)=4"),
        (PCA(1.5), "n_components=1.5"),
        (PCA(True), "n_components=True"),
        (KernelPCA(65), "n_components=65 is more than the 64 rows"),
        (KernelPCA(0), "n_components=0"),
        (ClassicalMDS(65), "n_components=65"),
        (KernelPCA(gamma=np.nan), "gamma=nan"),
        (KernelPCA(method="fast"), "method='fast'"),
        (KernelPCA(kernel=lambda x, y: x[0] * y[1]), "must be symmetric"),
        (ClassicalMDS(metric=lambda x, y: max(x - y)), "must be symmetric"),
        (PCA(tol=-1), "tol=-1"),
        (PCA(device="gpu"), "device='gpu'"),
        (Standardizer(memory_limit="lots"), "memory_limit='lots'"),
    ],
)
def test_bad_parameters(X, unfit, message):
    with pytest.raises(ValueError, match=message):
        unfit.fit(X)


def test_progress_bars(model, X, capsys):
    model.fit(X)
    assert capsys.readouterr() == ("", "")
    model.set_params(verbose=True).fit(X)
    out, err = capsys.readouterr()
    assert not out
    assert "100%" in err
