"""Process-wide settings that a call changes, and must put back."""

import threading
from collections.abc import Callable
from typing import Any


class Setting:
    """Holds a process-wide setting at `value`. The last user to leave restores it."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object], value: Any) -> None:
        self._read, self._write, self._value = read, write, value
        self._lock, self._users, self._saved = threading.Lock(), 0, value

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users == 1:
                self._saved = self._read()
                self._write(self._value)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._write(self._saved)
