"""The manual: its snippets run, its links lead somewhere, and its reference is current."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import VALUES
from scipy.spatial.distance import cdist

from lowdim.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# CI itself runs the first, and the others install, serve, or need a GPU.
OTHER_PROGRAMS = ("python3 -m venv ", "pip install ", "dask ", "python benchmarks/on_gpu.py ")


def snippets(page, language):
    return "".join(re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


def pages_with(language):
    found = [page for page in PAGES if snippets(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pages_with("python")
def test_python_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(snippets(page, "python"), names := {})
    assert {"lowdim", "KernelPCA"} & set(names)


@pytest.mark.host_only
@pages_with("sh")
def test_shell_snippets(page, shell, cluster, rng):
    ids, sites = [f"s{n}" for n in range(30)], ["gut", "skin", "soil"] * 10
    pd.DataFrame(cdist(VALUES, VALUES), ids, ids).to_csv("distances.tsv", sep="\t")
    pd.DataFrame({"#SampleID": ids, "site": sites}).to_csv("samples.tsv", sep="\t", index=False)
    for name in ("sensors.csv", "today.csv", "measurements.csv"):
        pd.DataFrame(VALUES, columns=["a", "b", "c"]).to_csv(name, index=False)
    np.save("images.npy", rng.integers(256, size=(90, 8, 8), dtype="uint8"))
    for line in snippets(page, "sh").splitlines():
        if line.startswith(OTHER_PROGRAMS):
            continue
        line = line.partition(" #")[0].replace("tcp://HOST:8786", cluster.scheduler_address)
        program, *words = line.split()
        assert (program, main(words)) == ("lowdim", 0)
        assert "-o" not in words or Path(words[words.index("-o") + 1]).stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.is_file()
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    writer = runpy.run_path(str(ROOT / "docs/write_api.py"))
    assert writer["PAGE"].read_text("utf-8") == writer["page"](), "Run docs/write_api.py."
