"""Running the command line in this process, on a small table with known scores."""

import numpy as np
import oracles
import pandas as pd
import pytest

from lowdim.cli.main import main

VALUES = np.round(np.random.default_rng(0).standard_normal((30, 3)) * [30, 2, 1] + [0, 9, 1], 2)
SCORES = oracles.centred_rows(VALUES) @ oracles.principal_axes(VALUES, 2)[1].T
ROWS = [",".join(map(str, row)) for row in VALUES]
CLEAN = "a,b,c\n" + "\n".join(ROWS) + "\n"


class Shell:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys

    def write(self, content, name="in.csv"):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)

    def run(self, command, output="out.csv"):
        """The output as text cells, if it is CSV. What was said is then in `said`."""
        code = main([*command.split(), "-o", output])
        self.said = self._capsys.readouterr().err
        assert code == 0, self.said
        return (
            pd.read_csv(output, dtype=str, keep_default_na=False)
            if output.endswith(".csv")
            else None
        )

    def refuses(self, command, output="out.csv"):
        """The one line of the error. No file may have changed."""
        before = {file: file.read_bytes() for file in self.folder.rglob("*") if file.is_file()}
        try:
            code = main([*command.split(), "-q", "-o", output])
        except SystemExit as stop:
            code = stop.code
        (line,) = self._capsys.readouterr().err.splitlines()
        assert code
        assert {
            file: file.read_bytes() for file in self.folder.rglob("*") if file.is_file()
        } == before
        return line


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Shell(tmp_path, capsys)


def numbers(table, count=2):
    return table.iloc[:, -count:].to_numpy(float)
