"""The public names, the data set and the demo."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread
from oracles import assert_close
from scipy.spatial.distance import pdist

import lowdim
from lowdim.cli.main import main
from lowdim.datasets import swiss_roll


def test_public_names():
    assert [
        getattr(lowdim, name).__name__.split(".")[-1] for name in lowdim.__all__
    ] == lowdim.__all__
    assert set(lowdim.__all__) <= set(dir(lowdim))
    assert not hasattr(lowdim, "Unknown")
    assert (Path(lowdim.__file__).parent / "py.typed").exists()


def test_the_roll_has_its_shape(dtype):
    X, t = swiss_roll(2000, dtype=dtype, random_state=0)
    assert X.dtype == t.dtype == dtype
    assert_close(X[:, [0, 2]], np.column_stack([t * np.cos(t), t * np.sin(t)]), 1e-6)
    assert_close(
        [t.min(), t.max(), X[:, 1].min(), X[:, 1].max()], [1.5 * np.pi, 4.5 * np.pi, 0, 21], 0.01
    )


def test_more_features_rotate_the_roll_and_all_get_noise():
    flat, rotated, noisy = (
        swiss_roll(1000, n_features=features, noise=noise, random_state=3)[0]
        for features, noise in [(3, 0), (9, 0), (9, 0.5)]
    )
    assert_close(pdist(rotated), pdist(flat), 1e-12)
    assert rotated.std(axis=0).min() > 0.1
    assert_close((noisy - rotated).std(axis=0), np.full(9, 0.5), 0.1)


@pytest.mark.parametrize("options", [{"n_features": 2}, {"noise": -1}, {"dtype": int}], ids=str)
def test_bad_roll_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        swiss_roll(10, **options)


def test_demo(tmp_path):
    command = [sys.executable, "-m", "lowdim", "demo", "--rows", "2,000"]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    errors = dict(re.findall(r"^(.+?) +[\d.]+ s +(\S+e-\d+)", output, re.MULTILINE))
    assert list(errors) == ["PCA", "classical MDS", "kernel PCA", "Isomap"]
    assert float(errors.pop("Isomap")) < 0.2  # from landmarks
    assert max(map(float, errors.values())) <= 1e-8
    assert imread(tmp_path / "lowdim-demo.png").std() > 0.05


def test_demo_mistakes_are_one_line(tmp_path, capsys):
    assert main(["demo", "--output", str(tmp_path / "missing" / "demo.png")]) == 1
    assert re.fullmatch("lowdim: cannot write .*\n", capsys.readouterr().err)
    for rows in ("1", "many", "2.5", "inf"):
        with pytest.raises(SystemExit, match="2"):
            main(["demo", "--rows", rows])
        assert "not a whole number" in capsys.readouterr().err
