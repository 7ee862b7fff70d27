"""Platforms for which FINUFFT has no wheel."""

import sys
import tomllib
from pathlib import Path

import numpy as np
import oracles
import pytest
from oracles import assert_close, centre
from packaging.requirements import Requirement

import lowdim
from lowdim.backends import nufft
from lowdim.cli.main import main

pytestmark = pytest.mark.host_only

HERE = Path(__file__).parent


@pytest.fixture
def remove_finufft(monkeypatch):
    def remove():
        monkeypatch.setitem(sys.modules, "finufft", None)
        nufft.is_available.cache_clear()

    yield remove
    nufft.is_available.cache_clear()


@pytest.mark.parametrize(
    ("system", "machine", "release", "has_wheel"),
    [
        ("linux", "x86_64", "6.8.0-22.generic", True),
        ("linux", "aarch64", "5.10.0+", True),
        ("linux", "ppc64le", "5.14.0-427.el9.ppc64le", False),
        ("darwin", "arm64", "23.0.0", True),
        ("darwin", "x86_64", "24.6.0", True),
        ("darwin", "arm64", "22.6.0", False),
        ("darwin", "x86_64", "21.6.0", False),
        ("win32", "AMD64", "10", True),
        ("win32", "ARM64", "11", False),
        ("freebsd14", "amd64", "14.1-RELEASE", False),
    ],
)
def test_it_is_required_only_where_it_has_a_wheel(system, machine, release, has_wheel):
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text("utf-8"))["project"]
    platform = {"sys_platform": system, "platform_machine": machine, "platform_release": release}
    required = [
        each.name
        for each in map(Requirement, project["dependencies"])
        if not each.marker or each.marker.evaluate(platform)
    ]
    assert required.count("finufft") == has_wheel


def test_another_route_serves(remove_finufft, monkeypatch, rng):
    monkeypatch.setattr("lowdim.gram.costs.fourier_seconds", lambda *_: 0.0)
    monkeypatch.setattr("lowdim.gram.costs.tiled_seconds", lambda *_: 1.0)
    X = rng.random((900, 2))
    model = lowdim.KernelPCA(2, kernel="rbf", gamma=1.0)
    assert model.fit(X).method_ == "fourier"
    remove_finufft()
    assert model.fit(X).method_ == "stored"
    exact = oracles.eigenvalues(centre(oracles.kernel(X, gamma=1.0)), 2)
    assert_close(model.eigenvalues_, exact, 1e-8)
    with pytest.raises(ValueError, match=r"needs FINUFFT.*\[fourier\]"):
        model.set_params(method="fourier").fit(X)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_saved_fourier_model_still_transforms(remove_finufft, tmp_path, rng, width):
    X = rng.random((1500, width))
    model = lowdim.KernelPCA(3, kernel="rbf", gamma=2.0, method="fourier").fit(X)
    lowdim.save(model, tmp_path / "model")
    remove_finufft()
    scores = lowdim.load(tmp_path / "model").transform(X)
    values = model.eigenvalues_
    matrix = centre(oracles.kernel(X, gamma=2.0))
    assert oracles.residuals(matrix, values, scores / np.sqrt(values)).max() < 1e-8
    assert_close((scores**2).sum(axis=0), values, 1e-8)


def test_the_demo_takes_fewer_rows(remove_finufft, monkeypatch, tmp_path, capsys):
    remove_finufft()
    monkeypatch.setattr("lowdim.cli.demo._ROWS_WITHOUT_FINUFFT", 1500)
    assert main(["demo", "--output", str(tmp_path / "demo.png")]) == 0
    output = capsys.readouterr().out
    assert "without FINUFFT" in output
    assert "1,500 rows" in output
