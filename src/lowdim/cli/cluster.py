"""A command under --scheduler: workers read their parts of the input, and write their results."""

import asyncio
import io
import logging
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from operator import getitem
from pathlib import Path
from typing import Any

import dask.array as da
import distributed
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from lowdim.backends.choice import has_gpu
from lowdim.blocks.cluster.chunks import Chunks
from lowdim.blocks.cluster.workers import Workers, sending, unique
from lowdim.cli.batch import Batch, Results, as_array, checked_labels, with_metadata
from lowdim.files.atomic import Outputs, part_name
from lowdim.files.roles import Choice
from lowdim.files.source import Reading
from lowdim.files.spread_table import cells_of, read_spread_table
from lowdim.files.table import PARQUET, Inputs, Table
from lowdim.files.writers import Part, Writer

_CONNECT_SECONDS = 5


async def _greet(address: str) -> None:
    """Dask's own timeout does not cover a server that accepts the connection and stays silent."""
    arguments = distributed.Security().get_connection_args("client")
    async with distributed.rpc(address, connection_args=arguments) as server:
        if (kind := (await server.identity())["type"]) != "Scheduler":
            raise ValueError(f"it is a {kind}")


@contextmanager
def _connection(address: str) -> Iterator[Any]:
    """Its failures become one line each."""
    log = logging.getLogger("distributed")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        try:
            asyncio.run(asyncio.wait_for(_greet(address), _CONNECT_SECONDS))
        except Exception as error:  # whatever listens there may answer anything
            raise OSError(
                f"cannot reach a Dask scheduler at {address} ({str(error) or 'no answer'}). Give "
                "the address that `dask scheduler` prints, as in tcp://HOST:8786."
            ) from error
        with distributed.Client(address) as client:
            yield client
    except distributed.KilledWorker as error:
        raise MemoryError(
            "A step ended each worker that tried it, perhaps for lack of memory. Give the workers "
            "more, or lower memory_limit."
        ) from error
    except CancelledError as error:
        raise OSError(f"The scheduler at {address} went away, or cancelled the job.") from error
    except ImportError as error:
        raise OSError(f"{error}. Install this lowdim for the scheduler and the workers.") from error
    finally:
        log.setLevel(level)


class ClusterBatch(Batch):
    def open(self) -> None:
        super().open()
        self._client = self.enter_context(_connection(self.flags.scheduler))
        if not Workers.current().threads:
            self.say("waiting for the scheduler's first worker")
            self._client.wait_for_workers(1)
        for path in (self._files[0].resolve(), self._draft):
            seen = self._client.run(os.path.exists, path)
            if blind := [worker for worker, exists in seen.items() if not exists]:
                raise OSError(
                    f"The worker {blind[0]} does not see {path.parent}. With --scheduler, inputs "
                    "and the output must be on a file system that all machines share."
                )

    def _open_output(self, outputs: Outputs) -> None:
        if self.flags.output.suffix.lower() in PARQUET:
            self._draft = outputs.open_folder(self.flags.output)
        else:
            self._draft = Path(outputs.open(self.flags.output).name)

    def check_model(self, model: Any) -> None:
        super().check_model(model)
        model._check_distribution(da.zeros((2, 2)))

    def has_gpu(self, device: str) -> bool:
        return all(self._client.run(has_gpu, device).values())

    def _read_table(self, reading: Reading, choice: Choice, allow_missing: bool) -> Table:
        if any(file.suffix.lower() == ".npz" for file in self._files):
            raise ValueError("A sparse matrix cannot be distributed. Leave out --scheduler.")
        inputs = Inputs.of(self._files, reading, choice, self.flags.dtype)
        return read_spread_table(Workers.current(), inputs, allow_missing)

    def transformed(self, step: Any) -> Any:
        return step.transform(self.table.values)

    def labels(self) -> Any:
        """They stay on the workers, unless they come from the metadata."""
        if "--label" not in self.table.flagged:
            return super().labels()
        carried, column = self.table.carried, self.table.flagged["--label"]
        name, sizes, graph = unique("labels"), self.table.values.chunks[0], {}
        labels_of = partial(_labels, carried.schema, column, self.flags.label)
        for number, start in enumerate(np.cumsum([0, *sizes[:-1]]).tolist()):
            key = (name, number)
            graph[key] = Task(key, labels_of, start, TaskRef(carried.held[number].key))
        meta = as_array(carried.schema.empty_table()[column].combine_chunks())
        return da.Array(graph, name, (sizes,), meta=meta)

    def write(self, values: Any, results_of: Results, batch_rows: int) -> dict[str, np.ndarray]:
        """Workers make their parts' bytes. Once the sizes are known, each writes at its place."""
        chunks, carried, client = Chunks(values), self.table.carried, self._client
        name, model, is_folder = unique("results"), unique("model"), self._draft.is_dir()
        graph, keys = chunks.graph | {model: DataNode(model, results_of)}, []
        render = partial(_render, self._writer, self.count, self.stride, is_folder, carried.schema)
        for number, start in enumerate(chunks.starts[:-1]):
            span = slice(start, chunks.starts[number + 1])
            own = TaskRef(carried.held[number].key) if carried.names else None
            # A slice would travel with the whole column.
            joined = {label: cells.take(np.r_[span]) for label, cells in self.joined.items()}
            keys.append(key := (name, number))
            graph[key] = Task(key, render, TaskRef(model), start, chunks.node(number), own, joined)
        with sending():
            parts = client.get(graph, keys, sync=False)
        sizes = [future.result() for future in client.map(_size, parts)]
        places = [(self._draft, start) for start in np.cumsum([0, *sizes[:-1]]).tolist()]
        if is_folder:
            places = [(self._draft / part_name(number), 0) for number in range(len(parts))]
        client.gather(client.map(_put, places, parts, key=unique("write"), is_new=is_folder))
        return self._stacked(client.gather(client.map(getitem, parts, [1] * len(parts))))


def _labels(schema: Any, column: str, flag: str, start: int, piece: Any) -> np.ndarray:
    return checked_labels(as_array(cells_of(schema, column, piece)), flag, start)


def _render(
    writer: Writer,
    count: int,
    stride: int,
    is_own_file: bool,
    schema: Any,
    results_of: Results,
    start: int,
    rows: np.ndarray,
    piece: Any,
    joined: dict[str, Any],
) -> tuple[bytes, dict[str, np.ndarray]]:
    results, file = results_of(rows), io.BytesIO()
    own = {name: cells_of(schema, name, piece) for name in schema.names} if piece else {}
    part: Part = with_metadata(own, joined), results
    writer(file, count, [part], is_own_file or not start)
    return file.getvalue(), Batch.shown(results, start, stride)


def _size(part: tuple[bytes, Any]) -> int:
    return len(part[0])


def _put(place: tuple[Path, int], part: tuple[bytes, Any], is_new: bool) -> None:
    """A second run of this task writes the same bytes to the same place."""
    with open(os.open(place[0], os.O_WRONLY | os.O_CREAT * is_new, 0o666), "wb") as file:
        file.seek(place[1])
        file.write(part[0])
        file.flush()
        os.fsync(file.fileno())
