"""Compiled kernels on disk: upgrades, other processors, damaged files and read-only installs."""

import ast
import shutil
from pathlib import Path

import numba
import numpy as np
import pytest
from processes import posix_only, python

import lowdim
from lowdim.backends.cpu import jit
from lowdim.backends.kernel_cache import SHARED_MODULES

pytestmark = pytest.mark.host_only

PACKAGE = Path(lowdim.__file__).parent


def double(values, out):
    out[0] = 2 * values[0]


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Compiles a small kernel as a new process would. Returns whether it came from the disk."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def compile_and_run():
        kernel = jit.kernel("in1 out1")(double)(np.dtype("f8"))
        out = np.zeros(1)
        kernel(np.array([21.0]), out)
        assert out[0] == 42
        return bool(kernel.stats.cache_hits)

    return compile_and_run


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "a hole": lambda data: (
        data[: len(data) // 4].ljust(len(data) // 2, b"\0") + data[len(data) // 2 :]
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("suffix", ["nbi", "nbc", "checksum"])
def test_a_damaged_file_is_replaced(compiled, tmp_path, suffix, damage):
    assert not compiled()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert not compiled()
    assert compiled()


@pytest.mark.parametrize("part", ["name", "setting"])
def test_two_processors_share_no_file(compiled, tmp_path, monkeypatch, part):
    monkeypatch.setattr(jit, "_target", jit._target.__wrapped__)
    compiled()
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.nb?")}
    if part == "name":
        monkeypatch.setattr(jit.binding, "get_host_cpu_name", lambda: "another")
    else:
        monkeypatch.setattr(numba.config, "CPU_FEATURES", "+another")
    assert not compiled()
    assert len(list(tmp_path.rglob("*.nb?"))) == 2 * len(before) == 4
    assert all(file.read_bytes() == data for file, data in before.items())


@pytest.mark.parametrize("package", ["cpu", "cuda"])
def test_kernels_inline_only_modules_that_the_cache_watches(package):
    watched = (
        f"lowdim.backends.{package}.",
        *(f"lowdim.backends.{n[:-2]}" for n in SHARED_MODULES),
    )
    imported = [
        f"{node.module}.{name.name}."
        for file in (PACKAGE / "backends" / package).glob("*kernels.py")
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("lowdim")
        for name in node.names
    ]
    assert imported
    assert [name for name in imported if not name.startswith(watched)] == []


@pytest.fixture
def private_copy(tmp_path):
    """Runs code on a copy of the package, where no folder outside it can take a cache."""
    package = tmp_path / "lowdim"
    shutil.copytree(PACKAGE, package, ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "file").touch()
    nowhere = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "file" / "x")
    )
    code = "import lowdim; print(lowdim.__file__, lowdim.gram_matrix([[0.0], [1.0]])[0, 1])"

    def run():
        output = python(code, nowhere | {"NUMBA_DEBUG_CACHE": "1"}, cwd=tmp_path)
        assert str(package / "__init__.py") in output
        return float(output.split()[-1]), output

    return package, run


@posix_only
def test_a_read_only_install(private_copy):
    package, run = private_copy
    # A file in the cache folder's place stops even the superuser, which permissions would not.
    for folder in [path for path in package.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    assert run()[0] == pytest.approx(np.exp(-1))
    assert not list(package.parent.rglob("*.nbi"))


def test_kernels_are_cached_until_a_module_that_they_inline_changes(private_copy):
    package, run = private_copy
    assert "data saved" in run()[1]
    value, again = run()
    assert value == pytest.approx(np.exp(-1))
    assert "data loaded" in again
    assert "data saved" not in again
    formulas = package / "backends" / "formulas.py"
    formulas.write_text(formulas.read_text().replace("total * rate", "total * rate * real(2)"))
    assert run()[0] == pytest.approx(np.exp(-2))
