"""The Fourier and landmark routes, and the choice of route. Errors are as in test_spectral."""

import itertools
import timeit
from functools import partial

import numpy as np
import pytest
from measures import arpack, kernel_residual, roll, shape
from sklearn import decomposition
from sklearn.kernel_approximation import Nystroem
from timing import race

import lowdim


def kernel_pca(count=2, gamma=1 / 3, **options):
    return lowdim.KernelPCA(count, kernel="rbf", gamma=gamma, **options)


@pytest.mark.parametrize(
    ("rows", "peer_rows", "target"), [(20_000, 20_000, 10), (10**6, 10_000, 1), (10**7, 20_000, 1)]
)
def test_fourier(compare, size, rows, peer_rows, target):
    X = roll(size(rows))
    name = "scikit-learn" + f" on {peer_rows:,} rows" * (peer_rows < len(X))
    compare(
        f"Exact kernel PCA, roll {shape(X)}, k = 2",
        lambda: kernel_pca().fit_transform(X),
        {name: lambda: arpack(X, 2, kernel="rbf").fit_transform(X[:peer_rows])},
        kernel_residual(X, 1 / 3, 50),
        target=target,
    )


def test_fourier_of_100_million_rows_from_disk(compare, size, tmp_path):
    np.save(tmp_path / "roll.npy", roll(size(10**8), dtype="float32"))
    X, model = np.load(tmp_path / "roll.npy", mmap_mode="r"), kernel_pca(memory_limit="2GB")
    record = compare(
        f"Exact kernel PCA, roll {shape(X)} from disk, within 2 GB",
        lambda: model.fit_transform(X),
        {"lowdim on a tenth": lambda: model.fit_transform(X[: len(X) // 10])},
        kernel_residual(X, 1 / 3, 12),
        target=1 / 12,
    )
    (tmp_path / "roll.npy").unlink()
    assert record["contenders"]["lowdim"]["MB"] < 2000 + 800  # the result is apart from the limit


def compare_landmarks(compare, name, X, gamma, landmarks, target):
    def peer():
        features = Nystroem(gamma=gamma, n_components=landmarks, random_state=0).fit_transform(X)
        return decomposition.PCA(10, random_state=0).fit_transform(features)

    compare(
        f"{landmarks:,} landmarks, {name} {shape(X)}, k = 10",
        lambda: kernel_pca(10, gamma, n_landmarks=landmarks).fit_transform(X),
        {"scikit-learn": peer},
        kernel_residual(X, gamma, 500),
        target=target,
    )


def test_landmarks_roll_in_32(compare, size):
    compare_landmarks(compare, "roll", roll(size(10**6), 32, "float32"), None, size(1000, 40), 3)


@pytest.mark.parametrize(("landmarks", "target"), [(100, 1), (500, 1), (2000, 2)])
def test_landmarks_fashion(compare, fashion, size, landmarks, target):
    compare_landmarks(compare, "Fashion-MNIST", fashion, 1 / 68, size(landmarks, 40), target)


@pytest.mark.parametrize("rows", [2000, 6000])
def test_auto_against_the_best_forced_route(record, size, tiny, rows):
    """Records the worst of many shapes."""
    cases, worst = list(itertools.product((1, 2, 3), (0.005, 0.06, 0.4), (3, 16))), (0,)
    for features, gamma, count in cases[: size(len(cases), 1)]:
        X, fits, seconds = roll(size(rows))[:, 3 - features :], {}, {}
        for method in ("auto", "fourier", "stored", "streamed"):
            fits[method] = partial(kernel_pca(count, gamma, method=method).fit_transform, X)
            seconds[method] = timeit.timeit(fits[method], number=1)
            if seconds[method] < min(0.3, 2 * seconds["auto"]):
                seconds[method] = min(timeit.repeat(fits[method], number=1, repeat=3))
        auto, best = seconds.pop("auto"), min(seconds, key=seconds.get)
        if auto / seconds[best] > worst[0]:
            calls = {"lowdim": fits["auto"], f'`method="{best}"`': fits[best]}
            worst = auto / seconds[best], calls, kernel_residual(X, gamma, 300)
    work = f'`method="auto"`, {size(rows):,} rows, the worst of {len(cases)} cases'
    record(work, contenders=race(None, *worst[1:], once=tiny), target=1 / 1.5)
