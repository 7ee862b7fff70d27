"""What fitting and transforming share: checks before the work, the table, and the outputs."""

import json
import math
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

import numpy as np

from lowdim.cli.messages import printable
from lowdim.files.atomic import Outputs
from lowdim.files.metadata import Metadata
from lowdim.files.roles import Choice
from lowdim.files.source import Reading, listed
from lowdim.files.spool import NumberSpool, Scratch
from lowdim.files.table import PARQUET, Table, files_in, read_table
from lowdim.files.writers import Part, write_array, writer_for

_PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
_MOST_PLOTTED = 2_000_000


#: Given some rows: their results, by the name of each column.
type Results = Callable[[Any], dict[str, np.ndarray]]


def batch_for(flags: Namespace, model_is_input: bool) -> "Batch":
    if flags.scheduler is None:
        return Batch(flags, model_is_input)
    if find_spec("distributed") is None:
        raise ValueError('--scheduler needs Dask. In a clone of lowdim, run pip install ".[dask]".')
    from lowdim.cli.cluster import ClusterBatch

    return ClusterBatch(flags, model_is_input)


class Batch(ExitStack):
    """One command's files. `open` fails if any output could not be written."""

    table: Table

    def __init__(self, flags: Namespace, model_is_input: bool) -> None:
        super().__init__()
        self.flags, self._start, self._model_is_input = flags, time.perf_counter(), model_is_input
        self.summary: dict[str, Any] = {"command": flags.command}
        self.joined: dict[str, Any] = {}

    def open(self) -> None:
        flags = self.flags
        self._writer, self._files = writer_for(flags.output), files_in(flags.inputs)
        self.input_bytes = sum(file.stat().st_size for file in self._files)
        if flags.plot and flags.plot.suffix.lower() not in _PICTURES:
            raise ValueError(
                f"cannot tell the format of {flags.plot}. End its name in .png, .svg or .pdf."
            )
        if flags.color and not flags.plot:
            raise ValueError("--color colours the picture, so it needs --plot FILE.")
        target = flags.output.resolve()
        if target.suffix.lower() in PARQUET and any(
            target.is_relative_to(path.resolve()) for path in flags.inputs if path.is_dir()
        ):
            raise ValueError(
                f"{flags.output} would become a part of the input folder. Put it elsewhere."
            )
        inputs = [*self._files, flags.metadata, flags.model if self._model_is_input else None]
        outputs = self.enter_context(Outputs(filter(None, inputs)))
        self._open_output(outputs)
        names = ["plot", "report", *([] if self._model_is_input else ["model"])]
        self.files = {name: outputs.open(path) for name in names if (path := getattr(flags, name))}
        self.scratch = self.enter_context(Scratch(target.parent))

    def _open_output(self, outputs: Outputs) -> None:
        self._output = outputs.open(self.flags.output)

    def check_model(self, model: Any) -> None:
        model._check_parameters()

    def has_gpu(self, device: str) -> bool:
        from lowdim.backends.choice import has_gpu

        return has_gpu(device)

    def _read_table(self, reading: Reading, choice: Choice, allow_missing: bool) -> Table:
        return read_table(
            self.scratch, self._files, reading, choice, self.flags.dtype, allow_missing
        )

    def read(self, allow_missing: bool, expected: list[str] | None = None) -> None:
        flags = self.flags
        metadata = Metadata(flags.metadata, flags.encoding) if flags.metadata else None
        self._in_metadata = {
            flag: metadata.source.name(metadata.source.column(word, flag))
            for flag, word in (("--label", flags.label), ("--color", flags.color))
            if metadata and word and metadata.has(word)
        }
        label = None if "--label" in self._in_metadata else flags.label
        kept = (
            (("--color", flags.color),)
            if flags.color and "--color" not in self._in_metadata
            else ()
        )
        choice = Choice(flags.columns, tuple(flags.exclude), flags.id, label, kept, expected)
        reading = Reading(
            flags.header,
            flags.delimiter,
            flags.decimal,
            max(flags.skip_rows, 0),
            tuple(flags.na),
            flags.encoding,
        )
        self.table = table = self._read_table(reading, choice, allow_missing)
        self.joined = metadata.joined(table) if metadata else {}
        self.count, width = table.values.shape
        carried = [*table.carried.names, *self.joined]
        self.summary |= {
            "rows": self.count,
            "features": width,
            "columns": table.names,
            "carried": carried,
            "left_out": table.left_out,
        }
        self.say(
            f"{self.count:,} rows; used {width:,} columns"
            + (f": {listed(table.names)}" if table.names else "")
        )
        holds = ", which a .npy file does not hold" if self._writer is write_array else ""
        for words, names in (
            (f"carried along{holds}", carried),
            ("left out", table.left_out),
            ("skipped", table.skipped),
        ):
            if names:
                self.say(f"{words}: {listed(names)}")

    def column(self, flag: str) -> np.ndarray | None:
        """The whole column that --label or --color names."""
        if flag in self._in_metadata:
            cells = self.joined[self._in_metadata[flag]]
        elif flag in self.table.flagged:
            cells = self.table.carried.column(self.table.flagged[flag]).combine_chunks()
        else:
            return None
        return as_array(cells)

    def labels(self) -> Any:
        labels = self.column("--label")
        assert labels is not None
        return checked_labels(labels, self.flags.label)

    def _spans(self, rows: int) -> list[slice]:
        return [slice(start, min(start + rows, self.count)) for start in range(0, self.count, rows)]

    def transformed(self, step: Any) -> Any:
        """The table's numbers after a fitted `step` that keeps their width."""
        values, spool = self.table.values, NumberSpool(self.scratch, step.mean_.dtype)
        for span in self._spans(1 + 2**20 // values.shape[1]):
            spool.add(step.transform(values[span]))
        return spool.array()

    @property
    def stride(self) -> int:
        """Between the rows that the picture shows; 0 without a picture."""
        return -(-self.count // _MOST_PLOTTED) if self.flags.plot else 0

    @staticmethod
    def shown(results: dict[str, np.ndarray], start: int, stride: int) -> dict[str, np.ndarray]:
        names = list(results)[:3] if stride else []
        return {name: results[name][-start % stride :: stride].copy() for name in names}

    @staticmethod
    def _stacked(shown: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        return {name: np.concatenate([part[name] for part in shown]) for name in shown[0]}

    def write(self, values: Any, results_of: Results, batch_rows: int) -> dict[str, np.ndarray]:
        """Returns the first results of the rows that a picture can show, if one is wanted."""
        carried, spans, shown = self.table.carried, self._spans(batch_rows), []

        def parts() -> Iterator[Part]:
            sizes = [span.stop - span.start for span in spans]
            for span, columns in zip(spans, carried.in_step(sizes), strict=True):
                results = results_of(values[span])
                shown.append(self.shown(results, span.start, self.stride))
                joined = {name: cells[span] for name, cells in self.joined.items()}
                yield with_metadata(dict(zip(carried.names, columns, strict=True)), joined), results

        self._writer(self._output, self.count, parts(), True)
        return self._stacked(shown)

    def finish(self) -> None:
        self.summary["seconds"] = round(time.perf_counter() - self._start, 3)
        if "report" in self.files:
            self.files["report"].write(json.dumps(_finite(self.summary), indent=2).encode() + b"\n")
        self.close()
        self.say(f"wrote {self.flags.output} after {self.summary['seconds']:.1f} s")

    def say(self, text: str) -> None:
        if not self.flags.quiet:
            print(printable(text), file=sys.stderr)


def as_array(cells: Any) -> np.ndarray:
    """Of an Arrow column. Equal labels share one object."""
    coded = cells.dictionary_encode(null_encoding="encode")
    return coded.dictionary.to_numpy(zero_copy_only=False)[coded.indices.to_numpy()]


def checked_labels(labels: np.ndarray, column: str, start: int = 0) -> np.ndarray:
    if labels.dtype.kind == "O" and (missing := {"", "NA", None}.intersection(labels.tolist())):
        row = start + min(labels.tolist().index(label) for label in missing)
        raise ValueError(
            f"--label {column} is missing in row {row + 1}. Label that row, or drop it."
        )
    return labels


def with_metadata(own: dict[str, Any], joined: dict[str, Any]) -> dict[str, Any]:
    return own | {f"{name}_metadata" if name in own else name: joined[name] for name in joined}


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
