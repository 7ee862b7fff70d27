"""Running code in a process of its own."""

import os
import subprocess
import sys

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's accounts of memory")


def python(code, variables=None, **options):
    """What it prints. `variables` are added to its environment."""
    done = subprocess.run(
        [sys.executable, "-c", code],
        capture_output=True,
        text=True,
        env=os.environ | (variables or {}),
        **options,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr  # as of a thread
    return done.stdout.strip()
