import numpy as np
import oracles
import pytest
import scipy.sparse
from oracles import assert_close

from lowdim import Standardizer
from lowdim.blocks.rows import Rows


def test_columns_get_mean_zero_and_deviation_one(library, dtype, rng):
    X = (rng.standard_normal((300, 4)) * (1e-3, 1, 5, 1e20) + (0, 1e4, -3, 0)).astype(dtype)
    model, centred = Standardizer(), oracles.centred_rows(X)
    result = model.fit_transform(library.put(X))
    assert library.get(result).dtype == dtype
    assert_close(library.get(result), centred / centred.std(axis=0), oracles.TOL[dtype] / 10)
    restored = library.get(model.inverse_transform(result))
    assert (np.abs(restored - X).max(axis=0) <= 1e-6 * np.abs(X).max(axis=0)).all()


def test_without_scaling(library, rng):
    X = rng.random((20, 3))
    assert_close(
        library.get(Standardizer(scale=False).fit_transform(library.put(X))),
        X - X.mean(axis=0),
        1e-14,
    )


@pytest.mark.parametrize("batch", [1, 3, 5])
def test_gaps_constants_and_empty_columns(library, batch):
    nan = np.nan
    X = np.array([[nan, 0.1, nan], [1, 0.1, nan], [nan, nan, nan], [3, 0.1, nan], [nan, 0.1, nan]])
    model = Standardizer(impute=True)
    for start in range(0, 5, batch):
        model.partial_fit(library.put(X[start : start + batch]))
    result = library.get(model.transform(library.put(X)))
    assert_close(result[:, 0], np.array([0, -1, 0, 1, 0]) / np.sqrt(2 / 5), 1e-15)
    assert not result[:, 1:].any()
    assert not library.get(model.transform(library.put(np.array([[2, 0.1, 7]])))).any()


def test_rounding_is_not_scaled_up():
    assert np.abs(Standardizer().fit_transform([[0.3], [0.1 + 0.2], [0.3]])).max() < 1e-15


def test_a_column_too_small_to_square_is_not_taken_for_constant():
    with pytest.raises(ValueError, match="too small"):
        Standardizer().fit([[1, 1e-170], [2, 3e-170]])


def test_sparse_rows_come_out_dense(rng):
    X = scipy.sparse.random(900, 40, 0.02, random_state=rng)
    assert Rows(X).stays_sparse
    dense = X.toarray()
    assert_close(Standardizer().fit_transform(X), (dense - dense.mean(0)) / dense.std(0), 1e-13)


def test_imputing_does_not_excuse_infinity(library):
    good, bad = (library.put(np.array([[np.nan, 1], [2, last]])) for last in (3, np.inf))
    with pytest.raises(ValueError, match=r"infinity.* row 1, column 1"):
        Standardizer(impute=True).fit(bad)
    with pytest.raises(ValueError, match=r"infinity.* row 1, column 1"):
        Standardizer(impute=True).fit(good).transform(bad)
