"""Sizes in bytes: parsing, printing, and what this process may still allocate."""

import math
import numbers
import re
import sys
import time
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import psutil

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)

# Version 1 of cgroups writes "no limit" as a number above this.
_NO_LIMIT = 2**60


class _CgroupVersion(NamedTuple):
    """The names that one version of cgroups has for things."""

    controller: str
    limit_files: tuple[str, ...]
    usage_file: str
    #: In memory.stat, the caches that the kernel drops before it throttles or kills.
    reclaimable: tuple[str, ...]


_CGROUP_VERSIONS = (
    _CgroupVersion(
        "",
        ("memory.max", "memory.high"),
        "memory.current",
        ("active_file", "inactive_file", "slab_reclaimable"),
    ),
    _CgroupVersion(
        "memory",
        ("memory.limit_in_bytes",),
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def parse_size(size: object) -> int:
    """Bytes in a number or in a text such as "4GB" (powers of 1000) or "4GiB" (of 1024)."""
    count = 0.0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        count = float(number) * (1024 if binary else 1000) ** power
    elif isinstance(size, numbers.Real) and not isinstance(size, bool):
        count = float(size)
    if not 1 <= count < math.inf:
        raise ValueError(
            f"memory_limit={size!r} is not a size. Give a positive number of bytes, "
            'or a text such as "4GB".'
        )
    return int(count)


def format_size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def free_host_memory() -> int:
    """Bytes that this process may still allocate, under all the limits that bind it."""
    return min([_free_at(int(50 * time.monotonic())), *address_space_headroom()])


@lru_cache(1)
def _free_at(tick: int) -> int:
    """Asking takes as long as a small call does, so an answer serves for a fiftieth of a second."""
    return min([psutil.virtual_memory().available, *cgroup_headroom()])


def address_space_headroom() -> list[int]:
    """What is left under `ulimit -v` and `ulimit -d`, which count pages that are never used too."""
    if sys.platform != "linux":
        return []
    import resource

    limits = {
        "vms": resource.getrlimit(resource.RLIMIT_AS)[0],
        "data": resource.getrlimit(resource.RLIMIT_DATA)[0],
    }
    return [
        max(0, limit - getattr(psutil.Process().memory_info(), usage))
        for usage, limit in limits.items()
        if limit != resource.RLIM_INFINITY
    ]


def cgroup_headroom(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> list[int]:
    """What is left under each container or batch-scheduler limit that binds this process."""
    headroom = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for version in _CGROUP_VERSIONS:
            if version.controller in controllers.split(","):
                for level in (own, *own.parents):
                    headroom += _left_in(root / version.controller / level, version)
    return headroom


def _left_in(group: Path, version: _CgroupVersion) -> list[int]:
    """Nothing if there is no such group, or if it has no limit."""
    words = [_read(group / name).strip() for name in version.limit_files]
    limits = [int(word) for word in words if word.isdecimal()]
    if not limits:
        return []
    lines = _read(group / "memory.stat").splitlines()
    statistics = {name: int(count) for name, count in map(str.split, lines)}
    # In version 1, that of the groups above, which a container cannot see.
    limit = min(*limits, statistics.get("hierarchical_memory_limit", _NO_LIMIT))
    if limit >= _NO_LIMIT:
        return []
    usage = int(_read(group / version.usage_file) or 0)
    caches = sum(statistics.get(name, 0) for name in version.reclaimable)
    return [max(0, limit - max(0, usage - caches))]


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
