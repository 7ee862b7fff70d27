"""Scratch arrays that Dask's tasks reuse."""

import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from oracles import assert_close, peak_bytes
from spies import calls_of

from lowdim import LinearDiscriminantAnalysis as LDA
from lowdim.backends import buffers

pytestmark = pytest.mark.host_only

SHAPE = (1000, 50)


def test_memory_is_reused_only_after_its_last_view_has_died():
    with buffers.reusing():
        view = buffers.empty(SHAPE, "float64").T[3:, ::2]
        memory = weakref.ref(buffers._local.buffers[0].memory)
        other = buffers.empty(SHAPE, "float64")
        assert not np.shares_memory(other, memory())
        del view
        assert np.shares_memory(buffers.empty((900, 100), "float32"), memory())
    assert memory() is None


def test_idle_buffers_are_bounded():
    def allocate():
        with buffers.reusing():
            for size in np.geomspace(2**17, 2**24, 20):
                buffers.empty(int(size), "uint8")

    assert peak_bytes(allocate) < 1.01 * 2**25


@pytest.mark.parametrize("limit", [None, "20MB"])
def test_tasks_reuse_buffers_unless_a_limit_is_given(rng, monkeypatch, limit):
    X, y = rng.standard_normal((60_000, 20)), np.arange(60_000) % 3
    taken = calls_of(monkeypatch, buffers, "_take")
    with dask.config.set(scheduler="sync"):
        model = LDA(memory_limit=limit).fit(da.from_array(X, (30_000, -1)), y)
    assert bool(taken) == (limit is None)
    assert not buffers.is_reusing()
    residuals = X - np.array([X[y == label].mean(axis=0) for label in range(3)])[y]
    assert_close(model.covariance_, residuals.T @ residuals / len(X), 1e-12)
