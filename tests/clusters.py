"""A real cluster of two worker processes on loopback, shared by the tests that ask for it."""

import logging
import os
import warnings
from unittest import mock

import pytest
from distributed import Client, LocalCluster


def start_cluster(**options):
    """Dask sets thread counts in this process's environment, which other tests must not get."""
    with mock.patch.dict(os.environ):
        return LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            **options,
        )


@pytest.fixture(scope="module")
def cluster():
    """It ends with the module, because its scheduler would show in measurements of memory."""
    with warnings.catch_warnings(action="ignore"):
        started = start_cluster()
    yield started
    with warnings.catch_warnings(action="ignore"):
        started.close()


@pytest.fixture
def client(cluster):
    with Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected
