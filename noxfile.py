"""`nox` runs the linters and the tests; `nox -s bench` runs the benchmarks."""

from pathlib import Path

import nox

nox.options.sessions = ["lint", "tests"]
PROJECT = nox.project.load_toml("pyproject.toml")
TORCH = "torch==2.16.0"


@nox.session
def lint(session):
    """ruff on all code, mypy on the source, and the direction of imports between layers."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session(python=["3.14", "3.15"])
def tests(session):
    session.install(".[test]")
    session.run("pytest", "-q", *session.posargs)


@nox.session(python="3.14")
def cuda(session):
    """With no GPU: compile every CUDA kernel for sm_90, and run them in the simulator."""
    session.install(".[test]", "pytest-xdist", "numba-cuda[cu13]>=0.30")
    session.run("pytest", "-q", "-n", "auto", "tests/gpu/test_compilation.py")
    session.run("pytest", "-q", "tests/gpu/test_simulation.py", env={"NUMBA_ENABLE_CUDASIM": "1"})


@nox.session
def torch(session):
    """Tensors through the Numba kernels, and through PyTorch's own functions as on a GPU."""
    session.install(".[test]", TORCH)
    session.run("pytest", "-q", "tests/test_devices.py", "-k", "tensors")
    on_tensors = ["pytest", "-q", "-rfE", "--library=torch", "-k", "torch"]
    session.run(*on_tensors, "--ignore=tests/test_contract.py")
    session.run(*on_tensors, env={"LOWDIM_KERNELS": "portable"})


@nox.session(python="3.15")
def wheel(session):
    """A plain install of the wheel runs the demo outside the checkout, also without FINUFFT."""
    folder = Path(session.create_tmp()).resolve()
    session.run("python", "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", folder, ".")
    session.install(max(folder.glob("lowdim-*.whl"), key=lambda file: file.stat().st_mtime))
    with session.chdir(folder):
        session.run("lowdim", "demo", "--rows", "3000")
        session.run("python", "-m", "pip", "uninstall", "--quiet", "--yes", "finufft")
        session.run("lowdim", "demo", "--rows", "3000")


@nox.session(python="3.14")
def bench(session):
    """Takes `-- --quick`, `-- --tiny`, `-- --results FILE` and pytest's options."""
    session.install(".[test,bench]", TORCH)
    session.run("python", "benchmarks/run.py", *session.posargs)


@nox.session
def report(session):
    """The docs' tables and plots, from the saved results. `-- --check` only compares."""
    session.install("matplotlib", "psutil")
    session.run("python", "benchmarks/report.py", *session.posargs)
