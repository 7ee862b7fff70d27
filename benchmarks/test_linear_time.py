"""The Fourier and landmark routes, and the choice of route. Errors are as in test_spectral."""

import itertools
import timeit

import numpy as np
import pytest
from measures import arpack, rbf_residual
from sklearn import decomposition
from sklearn.kernel_approximation import Nystroem

import lowdim
from lowdim.datasets import swiss_roll


def roll(rows, **options):
    return swiss_roll(rows, noise=0.05, random_state=0, **options)[0]


def kernel_pca(count=2, gamma=1 / 3, **options):
    return lowdim.KernelPCA(count, kernel="rbf", gamma=gamma, **options)


@pytest.mark.parametrize(
    ("rows", "peer_rows"), [(20_000, 20_000), (10**6, 10_000), (10**7, 20_000)], ids=str
)
def test_fourier(compare, rows, peer_rows):
    X = roll(rows)
    peer = {f"scikit-learn, {peer_rows:,} rows": lambda: arpack(X[:peer_rows], 2, kernel="rbf")}
    compare(lambda: kernel_pca().fit_transform(X), peer, rbf_residual(X, 1 / 3, 100))


def test_fourier_of_100_million_rows_from_disk(compare, tmp_path):
    np.save(tmp_path / "roll.npy", roll(10**8, dtype="float32"))
    X, model = np.load(tmp_path / "roll.npy", mmap_mode="r"), kernel_pca(memory_limit="2GB")
    peer = {"lowdim, a tenth": lambda: model.fit_transform(X[: 10**7])}
    records = compare(lambda: model.fit_transform(X), peer, rbf_residual(X, 1 / 3, 20), rounds=1)
    (tmp_path / "roll.npy").unlink()
    assert records["lowdim"]["peak_mb"] < 2000 + 800  # the result is apart from the limit


def compare_landmarks(compare, X, gamma, landmarks, rounds=3):
    def peer():
        features = Nystroem(gamma=gamma, n_components=landmarks, random_state=0).fit_transform(X)
        return decomposition.PCA(10, random_state=0).fit_transform(features)

    model, error = kernel_pca(10, gamma, n_landmarks=landmarks), rbf_residual(X, gamma, 1000)
    compare(lambda: model.fit_transform(X), {"scikit-learn": peer}, error, rounds)


def test_landmarks_roll_in_32(compare):
    compare_landmarks(compare, roll(10**6, n_features=32, dtype="float32"), None, 1000, rounds=1)


@pytest.mark.parametrize("landmarks", [100, 500, 2000])
def test_landmarks_fashion(compare, fashion, landmarks):
    compare_landmarks(compare, fashion, 1 / 68, landmarks)


@pytest.mark.parametrize("rows", [2000, 6000, 15_000])
def test_auto_against_the_best_forced_route(note, rows):
    ratios = {}
    for features, gamma, count in itertools.product((1, 2, 3), (0.005, 0.06, 0.4), (3, 16)):
        X, seconds = roll(rows)[:, 3 - features :], {}
        for method in ("auto", "fourier", "stored", "streamed"):
            fit = kernel_pca(count, gamma, method=method).fit
            seconds[method] = timeit.timeit(lambda: fit(X), number=1)  # noqa: B023
            if seconds[method] < min(0.3, 2 * seconds["auto"]):
                seconds[method] = min(timeit.repeat(lambda: fit(X), number=1, repeat=3))  # noqa: B023
        ratios[features, gamma, count] = seconds.pop("auto") / min(seconds.values())
    worst = max(ratios, key=ratios.get)
    note(median=np.median(list(ratios.values())), worst=ratios[worst], at=str(worst))
