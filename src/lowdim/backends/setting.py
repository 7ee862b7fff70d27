"""Settings of the process that a call changes, and must put back."""

import threading
from collections.abc import Callable
from typing import Any


class Setting:
    """A setting that is held at `value` while it has users, on any threads.

    The last one to leave restores it, unless the program has changed it in the meantime.
    """

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object], value: Any) -> None:
        self._read = read
        self._write = write
        self._value = value
        self._saved = value
        self._users = 0
        self._lock = threading.Lock()

    def original(self) -> Any:
        """The value that the program chose."""
        with self._lock:
            return self._saved if self._users else self._read()

    def __enter__(self) -> None:
        with self._lock:
            current = self._read()
            if not self._users or current != self._value:
                self._saved = current
            self._users += 1
            if current != self._value:
                self._write(self._value)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore()

    def abandon(self) -> None:
        """Restore it in the child of a fork, where its users and the lock's holder are gone."""
        if self._users:
            self._restore()

    def _restore(self) -> None:
        if self._saved != self._value and self._read() == self._value:
            self._write(self._saved)
