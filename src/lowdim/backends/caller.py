"""Warnings that point at the caller's line, however deep in the library they arise."""

import inspect
import warnings
from types import FrameType

# Between the caller and us there may be `set_output`, a pipeline, a search or a decorator.
_GO_BETWEENS = ("lowdim", "sklearn", "joblib", "contextlib", "functools")


def _is_go_between(frame: FrameType) -> bool:
    module = frame.f_globals.get("__name__", "")
    return module.partition(".")[0] in _GO_BETWEENS


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning in the name of the nearest frame that belongs to the user's program."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_back and _is_go_between(frame):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
