"""Exit codes and messages. A command's own module loads only when it runs."""

import argparse
import atexit
import gc
import signal
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module

from lowdim.cli.flags import METHODS, parser
from lowdim.cli.messages import complain

# New objects between collections. At Python's 700, the imports' objects cost a tenth of a run.
_COLLECTION_THRESHOLD = 100_000


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    earlier = gc.get_threshold()
    gc.set_threshold(earlier[0] and max(earlier[0], _COLLECTION_THRESHOLD))  # 0 means never
    try:
        yield
    finally:
        gc.set_threshold(*earlier)


def _run(flags: argparse.Namespace) -> None:
    name = "fit" if flags.command in METHODS else flags.command
    with _collecting_rarely(), warnings.catch_warnings(action="default", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
        import_module(f"lowdim.cli.{name}").run(flags)


def main(arguments: Sequence[str] | None = None) -> int:
    flags = parser().parse_args(arguments)
    can_handle = threading.current_thread() is threading.main_thread()
    # A scheduler's request to stop must clean up as Ctrl-C does.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler) if can_handle else None
    try:
        _run(flags)
    # The last is Arrow's, for a column type that an output cannot hold.
    except (ValueError, MemoryError, OSError, NotImplementedError) as error:
        complain(str(error) or "out of memory. Set --memory-limit.")
        return 1
    except KeyboardInterrupt:
        complain("interrupted")
        return 130
    finally:
        if can_handle:
            signal.signal(signal.SIGTERM, earlier)
    return 0


def program() -> int:
    """The `lowdim` executable. Its process is its own, and ends without a last collection."""
    atexit.register(gc.freeze)
    return main()
