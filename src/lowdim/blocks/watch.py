"""Checks inside a loop that do not make it wait for a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from lowdim.backends import Array, Backend


@contextmanager
def watching(
    backend: Backend, refuse: Callable[[Any], object]
) -> Iterator[Callable[[Array, Any], None]]:
    """Gives `require(flag, place)`. The place of the first false flag goes to `refuse`.

    That happens at once on the host. Flags on a device are read together, at the end.
    """
    flags, places = [], []

    def require(flag: Array, place: Any) -> None:
        if backend.is_asynchronous:
            flags.append(flag)
            places.append(place)
        elif not flag:
            refuse(place)

    yield require
    if flags and not backend.xp.all(stacked := backend.xp.stack(flags)):
        refuse(places[int(backend.xp.nonzero(~stacked)[0][0])])
