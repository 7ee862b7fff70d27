"""Sizes in bytes: parsing, printing, and what this process may still allocate."""

import math
import numbers
import re
import time
from functools import cache, lru_cache
from pathlib import Path

import psutil

_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)

# Folder under the cgroup root, limit, usage, and the reclaimable part of it: versions 2 and 1.
_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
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
    """Asking takes as long as a small call does, so an answer serves for a fiftieth of a second."""
    return _free_at(int(50 * time.monotonic()))


@lru_cache(1)
def _free_at(tick: int) -> int:
    return min([psutil.virtual_memory().available, *cgroup_headroom()])


def cgroup_headroom(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> list[int]:
    """What is left under each container or batch-scheduler limit that binds this process."""
    return [left for group in _limited_groups(root, membership) for left in _left_in(*group)]


@cache
def _limited_groups(root: Path, membership: Path) -> list[tuple[Path, str, str, str]]:
    if not membership.exists():
        return []
    groups = []
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        own = Path(group.lstrip("/"))
        for folder, limit, usage, reclaimable in _CGROUP_FILES:
            if folder in controllers.split(","):
                levels = (root / folder / level for level in (own, *own.parents))
                groups += [(level, limit, usage, reclaimable) for level in levels]
    return [group for group in groups if _left_in(*group)]


def _left_in(group: Path, limit_file: str, usage_file: str, reclaimable: str) -> list[int]:
    try:
        limit = int((group / limit_file).read_text())
        if limit >= 2**60:  # version 1's way to say "no limit"
            return []
        usage = int((group / usage_file).read_text())
        statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    except (OSError, ValueError):  # no such group, or a limit of "max"
        return []
    return [max(0, limit - usage + int(statistics.get(reclaimable, 0)))]
