"""Sample weights: sums that leave no divisor, and the memory that converting them takes."""

import numpy as np
import pandas as pd
import pytest
from oracles import assert_close, peak_bytes

from lowdim import PCA, KMeans
from lowdim import LinearDiscriminantAnalysis as LDA

SHARES = {
    "1 + 2e-16": np.full(20, 1 / 20),
    "float32": np.full(20, 1 / 20, "float32"),
    "six decimals": np.r_[np.full(19, 0.05), 0.050001],
    "two decimals": np.r_[np.full(17, 0.05), 0.06, 0.06, 0.06],
}


@pytest.mark.parametrize("shares", SHARES)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_pca_refuses_shares_that_add_up_to_about_one(rng, shares, method):
    with pytest.raises(ValueError, match=r"sample_weight adds up to 1.*scale them"):
        getattr(PCA(), method)(rng.random((20, 3)), sample_weight=SHARES[shares])


def test_weights_of_a_row_and_a_half_still_count_as_repeats(rng):
    X = rng.random((20, 3))
    model = PCA().fit(X, sample_weight=1.5 / 20)
    assert_close(model.get_covariance(), np.cov(X.T, ddof=0) * 1.5 / 0.5, 1e-12)


@pytest.mark.parametrize("features", [3, 100], ids=["tall", "wide"])
@pytest.mark.parametrize("options", [{"within": "balanced"}, {"shrinkage": "auto"}], ids=str)
@pytest.mark.parametrize("shares", [*SHARES.values(), np.full(20, 1 / 40)], ids=[*SHARES, "half"])
def test_lda_refuses_a_class_that_weighs_about_one_row(rng, shares, options, features):
    X = rng.random((40, features))
    with pytest.raises(ValueError, match="sample_weight of the class b adds up to"):
        LDA(**options).fit(X, np.repeat(["a", "b"], 20), np.r_[np.ones(20), shares])


@pytest.mark.parametrize("features", [3, 100], ids=["tall", "wide"])
def test_a_class_of_one_light_row_adds_no_covariance(library, rng, features):
    X = rng.random((22, features))
    weights = np.r_[np.ones(20), 0, 0.3]
    model = LDA(within="balanced").fit(library.put(X), np.arange(22) // 20, weights)
    assert_close(library.get(model.covariance_), np.cov(X[:20].T) / 2, 1e-12)


@pytest.mark.parametrize("shares", SHARES)
def test_a_light_class_between_batches_divides_by_its_weight(rng, shares):
    X = rng.random((40, 3))
    model = LDA(within="balanced").partial_fit(
        X, np.arange(40) // 20, sample_weight=np.r_[np.ones(20), SHARES[shares]]
    )
    expected = np.cov(X[:20].T) + np.cov(X[20:].T, aweights=SHARES[shares], ddof=0)
    assert_close(model.covariance_, expected / 2, 1e-12)


def test_pooled_lda_takes_shares(rng):
    X = rng.random((20, 3))
    y = np.arange(20) % 2
    assert_close(LDA().fit(X, y, SHARES["1 + 2e-16"]).coef_, LDA().fit(X, y).coef_, 1e-10)


def test_a_far_row_without_weight_costs_its_class_no_digits(rng):
    X = rng.random((41, 3))
    X[0] = 1e15
    y = np.arange(41) % 2
    assert_close(LDA().fit(X, y, np.arange(41) > 0).coef_, LDA().fit(X[1:], y[1:]).coef_, 1e-10)


@pytest.mark.host_only
@pytest.mark.parametrize("form", [np.asarray, pd.Series])
def test_float64_weights_are_not_copied(rng, form):
    X = rng.random((500_000, 2))
    weights = form(rng.random(len(X)))
    model = PCA(memory_limit="1MB")
    assert peak_bytes(lambda: model.fit(X, sample_weight=weights)) < 1e6


@pytest.mark.host_only
@pytest.mark.parametrize("model", [PCA(), KMeans(2), LDA()], ids=str)
@pytest.mark.parametrize("weights", [2, np.ones(500_000, int), [1.5] * 500_000], ids=type)
def test_a_copy_of_the_weights_counts_towards_the_limit(rng, model, weights):
    X = rng.random((500_000, 2))
    with pytest.raises(MemoryError, match=r"copy of sample_weight takes 4\.\d+ ?MB"):
        model.set_params(memory_limit="3MB").fit(X, np.arange(len(X)) % 2, weights)
