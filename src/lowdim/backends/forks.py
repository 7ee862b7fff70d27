"""Locks that a forked child never inherits in the hands of a thread that it does not have."""

import os
import threading
from contextlib import AbstractContextManager


def lock_against_forks() -> AbstractContextManager[object]:
    """A reentrant lock for which a fork waits. It lasts as long as the process."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock
