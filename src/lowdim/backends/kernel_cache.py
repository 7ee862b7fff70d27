"""Numba's cache on disk, made safe against upgrades, shared disks and damaged files.

Numba checks only a kernel's own source file. Processes that add to one index can mix up its
entries, and a file that was cut short is an error from then on. So each compiled form has files of
its own, named for everything that its code depends on, and they are read only under a checksum.
"""

import hashlib
import sys
from collections.abc import Callable, Iterable
from importlib import resources
from pathlib import Path
from types import FunctionType
from typing import Any

from lowdim.backends.forks import lock_against_forks

# Beside the modules of its own package, a kernel may take code and constants only from these.
SHARED_MODULES = ("formulas.py", "precision.py")

# A fork waits for a compilation, since the child would inherit Numba's lock without its holder.
_compiling = lock_against_forks()


def _digest(parts: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(part).digest())
    return total.hexdigest()[:16]


def source_digest(package: str) -> str:
    """Of all that the kernels in `package`, "cpu" or "cuda", can inline.

    Take it on import: after that, an upgrade may replace the files under the running program.
    """
    root = resources.files("lowdim.backends")
    folder = root / package
    files = [*(folder.iterdir() if folder.is_dir() else []), *map(root.joinpath, SHARED_MODULES)]
    sources = [file for file in files if file.name.endswith(".py") and file.is_file()]
    return _digest(sorted(file.read_bytes() for file in sources))


def compile_cached(
    jit: Callable[..., Any], function: FunctionType, signature: Any, key: object, **options: Any
) -> Any:
    """`jit(signature, **options)(function)`, from the disk if it is there.

    The `repr` of `key` must tell apart all sources, compilers and processors.
    """
    form = _digest([repr((key, signature, options, sys.version)).encode()])
    function.__qualname__ += f"_{form}"  # Numba names the files for it
    with _compiling:
        try:
            folder = Path(jit(cache=True)(function).stats.cache_path)
            is_whole = _is_whole(folder, form)
            if not is_whole:
                for file in _files(folder, form):
                    file.unlink(missing_ok=True)
            compiled = jit(signature, cache=True, **options)(function)
            if not is_whole:
                _checksum_file(folder, form).write_bytes(_checksum(folder, form))
        except (RuntimeError, OSError):  # nowhere to write the cache
            return jit(signature, **options)(function)
    return compiled


def _files(folder: Path, form: str) -> list[Path]:
    """Numba's index and its code."""
    return sorted(folder.glob(f"*_{form}-*.nb[ic]"))


def _checksum_file(folder: Path, form: str) -> Path:
    return folder / f"{form}.checksum"


def _checksum(folder: Path, form: str) -> bytes:
    return _digest(file.read_bytes() for file in _files(folder, form)).encode()


def _is_whole(folder: Path, form: str) -> bool:
    try:
        return _checksum_file(folder, form).read_bytes() == _checksum(folder, form)
    except OSError:
        return False
