"""What the default budget takes as free: containers, batch schedulers and `ulimit`."""

import pytest
from processes import linux_only, python

from lowdim.backends import blas, threads
from lowdim.backends.memory import cgroup_headroom

pytestmark = pytest.mark.host_only

NO_LIMIT = 9223372036854771712


def version_2(folder, most="max", high="max", used=0, stat=""):
    files = {"max": most, "high": high, "current": used, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


def version_1(folder, most=NO_LIMIT, used=0, stat=""):
    files = {"limit_in_bytes": most, "usage_in_bytes": used, "stat": stat}
    return {f"memory/{folder}/memory.{name}": text for name, text in files.items()}


# The process's groups, their files, and the bytes left under each limit.
CASES = {
    "page cache is free": (
        "0::/job",
        version_2("job", 800, used=790, stat="anon 30\nactive_file 700\ninactive_file 60"),
        [770],
    ),
    "shared memory is not": (
        "0::/job",
        version_2("job", 800, used=700, stat="file 700\nshmem 600\nactive_file 100"),
        [200],
    ),
    "the throttle alone": ("0::/job", version_2("job", high=500, used=100), [400]),
    "the lower of two": ("0::/job", version_2("job", 300, 500, used=100), [200]),
    "over the throttle": ("0::/job", version_2("job", high=500, used=510), [0]),
    "nested": (
        "0::/job/step/task",
        version_2("job", high=900, used=850) | version_2("job/step", 500, used=100),
        [400, 50],
    ),
    "no limit": ("0::/job\n4:memory:/job", version_2("job") | version_1("job"), []),
    "version 1's page cache": (
        "4:memory:/job",
        version_1("job", 800, 790, "active_file 1\ntotal_active_file 700\ntotal_inactive_file 60"),
        [770],
    ),
    "version 1 in a container, under a hidden limit": (
        "4:memory:/docker/abc",
        version_1(".", used=100, stat="hierarchical_memory_limit 600"),
        [500],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_headroom_in_a_container(tmp_path, name):
    groups, files, expected = CASES[name]
    for file, text in (files | {"groups": groups}).items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text(f"{text}\n" if text != "" else "")
    assert cgroup_headroom(tmp_path, tmp_path / "groups") == expected


@linux_only
@pytest.mark.parametrize(("limit", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_a_fit_keeps_within_ulimit(limit, usage):
    """The triangle of the kernel matrix would take 580 MB."""
    code = f"""
import resource, psutil, numpy as np, lowdim
X = np.random.default_rng(0).normal(size=(12_000, 40)) / np.arange(1, 41)
lowdim.KernelPCA(2, kernel="rbf").fit(X[:3500])
most = psutil.Process().memory_info().{usage} + 400 * 10**6
resource.setrlimit(resource.{limit}, (most, most))
print(lowdim.KernelPCA(2, kernel="rbf").fit(X).method_)
"""
    assert python(code) == "streamed"


@pytest.mark.parametrize(("room", "expected"), [([], 64), ([4 * 10**8], 1), ([2 * 10**9], 4)])
def test_threads_leave_address_space_for_the_work(monkeypatch, room, expected):
    monkeypatch.setattr(blas.Limits, "allowed", lambda _: 64)
    monkeypatch.setattr(threads, "address_space_headroom", lambda: room)
    assert threads.thread_count() == expected
