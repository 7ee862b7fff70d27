"""A table whose pieces Dask's workers read, and then hold."""

from dataclasses import dataclass
from operator import getitem
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.task_spec import Task, TaskRef

from lowdim.blocks.cluster.workers import Workers, unique
from lowdim.blocks.job import spans
from lowdim.files import pieces
from lowdim.files.binary import ArraySource
from lowdim.files.roles import Roles
from lowdim.files.source import Piece, Reading, Source
from lowdim.files.table import Inputs, Table, checked_values, open_source
from lowdim.files.text import TextSource

# Bytes of a file.
SMALLEST_PIECE, _LARGEST_PIECE = 2**20, 2**26


@dataclass(frozen=True)
class SpreadColumns:
    """The carried columns."""

    names: list[str]
    #: For each chunk of the table, a future of its numbers and of an Arrow table of these columns.
    held: list[Any]
    #: The first chunk's, which later ones take.
    schema: Any = None

    def column(self, name: str) -> Any:
        client = self.held[0].client
        parts = [client.submit(cells_of, self.schema, name, piece) for piece in self.held]
        return pa.chunked_array(client.gather(parts))


def cells_of(schema: Any, name: str, piece: tuple[Any, Any]) -> Any:
    return piece[1][name].cast(schema.field(name).type).combine_chunks()


def read_spread_table(workers: Workers, inputs: Inputs, allow_missing: bool) -> Table:
    total = sum(source.path.stat().st_size for source, _ in inputs.sources)
    size = min(max(-(-total // (2 * workers.slots)), SMALLEST_PIECE), _LARGEST_PIECE)
    size, name, graph = min(size, workers.largest_part // 2), unique("numbers"), {}
    if (array := inputs.ready_array) is not None:  # read again in each pass, and never held
        source = inputs.sources[0][0]
        found = _pieces(workers, source, size)
        for number, piece in enumerate(found):
            key = (name, number, 0)
            graph[key] = Task(key, _mapped, source.path.resolve(), piece)
        sizes, dtype = [piece.stop - piece.start for piece in found], array.dtype.newbyteorder("=")
        carried = SpreadColumns([], [])
    else:
        sizes, carried = _read_pieces(workers, inputs, size, allow_missing)
        for number, future in enumerate(carried.held):
            key = (name, number, 0)
            graph |= {future.key: future, key: Task(key, getitem, TaskRef(future.key), 0)}
        dtype = np.dtype(inputs.dtype)
    chunks = tuple(sizes), (len(inputs.sources[0][1].used),)
    return inputs.table(da.Array(graph, name, chunks, meta=np.empty((0, 0), dtype)), carried)


def _pieces(workers: Workers, source: Source, size: int) -> list[Any]:
    length, client = source.path.stat().st_size, workers.client
    if not isinstance(source, TextSource):
        return source.pieces(-(-length // size))
    if length <= size or not pieces.can_be_cut(source.path, source.encoding):
        return [None]
    cuts, path = spans(length, size), source.path.resolve()
    surveys = client.map(pieces.survey, [path] * len(cuts), cuts, key=unique("survey"))
    return pieces.join(client.gather(surveys), source.header_lines)


def _read_pieces(
    workers: Workers, inputs: Inputs, size: int, allow_missing: bool
) -> tuple[list[int], SpreadColumns]:
    client, name, names = workers.client, unique("read"), inputs.carried_names
    shared = inputs.reading, names, inputs.dtype, allow_missing
    places = [
        (source.path.resolve(), roles, piece)
        for source, roles in inputs.sources
        for piece in _pieces(workers, source, size)
    ]
    held = [
        client.submit(_read, *place, *shared, key=(name, number))
        for number, place in enumerate(places)
    ]
    shapes = [future.result() for future in client.map(_shape, held)]  # the first fault first
    kept = [(*shape, future) for shape, future in zip(shapes, held, strict=True) if shape[0]]
    if not kept:
        raise ValueError(f"{inputs.sources[0][0].path} has no rows.")
    sizes, schemas, futures = map(list, zip(*kept, strict=True))
    return sizes, SpreadColumns(names, futures, schemas[0])


def _mapped(path: Path, piece: Piece) -> np.ndarray:
    block = np.asarray(ArraySource(path).array[piece.start : piece.stop])
    return block.astype(block.dtype.newbyteorder("="), copy=False)


def _read(
    path: Path,
    roles: Roles,
    piece: Piece | None,
    reading: Reading,
    names: list[str],
    dtype: str,
    allow_missing: bool,
) -> tuple[np.ndarray, Any]:
    source, blocks, carried = (
        open_source(path, reading),
        [np.empty((0, len(roles.used)), dtype)],
        [],
    )
    for batch in source.batches(roles.used, roles.carried, piece):
        blocks.append(checked_values(source, roles, batch, dtype, allow_missing))
        carried.append(pa.record_batch(batch.carried, names=names))
    return np.concatenate(blocks), pa.Table.from_batches(carried) if carried else pa.table({})


def _shape(piece: tuple[np.ndarray, Any]) -> tuple[int, Any]:
    return len(piece[0]), piece[1].schema
