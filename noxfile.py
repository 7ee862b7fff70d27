"""`nox` runs the linters and the tests; `nox -s bench` runs the benchmarks."""

from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
PROJECT = nox.project.load_toml("pyproject.toml")


@nox.session
def lint(session):
    """ruff on all code, mypy on the source, and the direction of imports between layers."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(python=["3.11", "3.12"])
def tests(session):
    session.install(".[test]")
    session.run("pytest", "-q", *session.posargs)


@nox.session(python="3.12")
def cuda(session):
    """With no GPU: compile every CUDA kernel for sm_90, and run them in the simulator."""
    session.install(".[test]", "numpy>=2.5", "pytest-xdist", "numba-cuda[cu13]>=0.30")
    session.run("pytest", "-q", "-n", "auto", "tests/gpu/test_compilation.py")
    session.run("pytest", "-q", "tests/gpu/test_simulation.py", env={"NUMBA_ENABLE_CUDASIM": "1"})


@nox.session(python="3.11")
def torch(session):
    """Tensors through the Numba kernels, and through PyTorch's own functions as on a GPU."""
    session.install(".[test]", "torch==2.13.0")
    session.run("pytest", "-q", "tests/test_devices.py", "-k", "tensors")
    on_tensors = ["pytest", "-q", "-rfE", "--library=torch", "-k", "torch"]
    session.run(*on_tensors, "--ignore=tests/test_contract.py")
    session.run(*on_tensors, env={"LOWDIM_KERNELS": "portable"})


@nox.session
def wheel(session):
    """A plain install of the wheel runs the demo outside the checkout."""
    folder = Path(session.create_tmp()).resolve()
    session.run("python", "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ".")
    session.install(max(folder.glob("lowdim-*.whl"), key=lambda file: file.stat().st_mtime))
    with session.chdir(folder):
        session.run("lowdim", "demo", "--rows", "3000")


@nox.session
def bench(session):
    session.install(".[test,bench]")
    session.run("pytest", "benchmarks", "-q", "--benchmark-quiet", *session.posargs)
