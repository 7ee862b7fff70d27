"""A file of results: one machine, its versions, and a record for each benchmark that it was given.

A record has a `table`, a `work`, and either `not_run` with a reason, or `contenders`. Each of
those has `seconds`, `MB` and `error`, or `not_run`. lowdim comes first. On a GPU, a contender
also has `first_seconds`, which includes compiling, and the record lists lowdim's CUDA `kernels`.
"""

import json
import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path

import psutil

FOLDER = Path(__file__).parent / "results"
PACKAGES = "lowdim numpy scipy numba scikit-learn torch cupy-cuda12x cupy-cuda13x numba-cuda dask"
PEERS = "pykeops scikit-bio minisom dask-ml cuml-cu12 cuml-cu13"


@cache
def machine():
    from lowdim.backends import CPU, choice

    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text() if details.exists() else "")
    found = (
        next(iter(metadata.distributions(name=name)), None)
        for name in f"{PACKAGES} {PEERS}".split()
    )
    return {
        "processor": named[1] if named else platform.processor(),
        "threads": CPU.thread_count(),
        "GB": round(psutil.virtual_memory().total / 1e9),
        "GPU": choice.cupy_gpu().runtime.name() if choice.has_gpu("cuda") else None,
        "versions": {"Python": platform.python_version()}
        | {each.name: each.version for each in found if each},
    }


def default_file():
    found = machine()
    words = f"{found['processor']} {found['threads']} threads {found['GPU'] or ''}"
    return FOLDER / f"{'-'.join(re.findall('[a-z0-9]+', words.lower()))}.json"


def read(path):
    return json.loads(Path(path).read_text("utf-8"))


def add(path, added):
    """A benchmark that was skipped this time keeps its earlier figures."""
    earlier = read(path)["records"] if path.exists() else {}
    kept = {
        name: each for name, each in added.items() if "not_run" not in each or name not in earlier
    }
    lines = (
        f"{json.dumps(name)}: {json.dumps(_rounded(each))}"
        for name, each in (earlier | kept).items()
    )
    body = ",\n".join(lines)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'{{"machine": {json.dumps(machine())},\n"records": {{\n{body}\n}}}}\n', "utf-8"
    )


def _rounded(value):
    if isinstance(value, dict):
        return {name: _rounded(part) for name, part in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value


def best_peer(record):
    """Its name and figures, or None."""
    peers = list(record.get("contenders", {}).items())[1:]
    ran = [(name, found) for name, found in peers if "seconds" in found]
    return min(ran, key=lambda peer: peer[1]["seconds"], default=None)


def ratio(record):
    """How many times as fast lowdim is as the best peer."""
    peer = best_peer(record)
    return peer and peer[1]["seconds"] / record["contenders"]["lowdim"]["seconds"]


def in_a_line(record):
    parts = [
        f"{name} {found['seconds']:.3g} s {found['MB']:.0f} MB {found.get('error', 0):.0e}"
        for name, found in record.get("contenders", {}).items()
        if "seconds" in found
    ]
    has_ratio = "lowdim" in record.get("contenders", {}) and ratio(record)
    return f"{f'{has_ratio:.2f}x' if has_ratio else '':>8} {record['work']}: {'; '.join(parts)}"
