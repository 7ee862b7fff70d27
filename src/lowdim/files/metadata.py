"""A second table about the same rows, as QIIME keeps one, joined on their ids."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lowdim.files.source import Reading
from lowdim.files.table import Table
from lowdim.files.text import TextSource


class Metadata:
    """All its columns are text. The first holds the ids, unless another has the id's name."""

    def __init__(self, path: Path, encoding: str) -> None:
        self.source = TextSource(path, Reading(encoding=encoding), all_text=True)
        self._columns = [column for column, kind in enumerate(self.source.kinds) if kind != "empty"]

    def has(self, word: str) -> bool:
        return self.source.find(word) is not None

    def joined(self, table: Table) -> dict[str, Any]:
        """Its columns by name, in the order of the table's rows. Without ids, row goes with row."""
        source, count = self.source, table.values.shape[0]
        batches = [batch.carried for batch in source.batches([], self._columns)]
        columns = dict(
            zip(self._columns, map(pa.concat_arrays, zip(*batches, strict=True)), strict=True)
        )
        own_id = table.id or next(iter(table.carried.names), None)
        key = (source.find(own_id) if own_id else None) or self._columns[0]
        is_row = pc.invert(
            pc.starts_with(columns[self._columns[0]], "#")
        )  # comments, and #q2:types
        columns = {column: cells.filter(is_row) for column, cells in columns.items()}
        if own_id is None:
            if table.names is not None or len(columns[key]) != count:
                raise ValueError("--metadata needs ids to join on. Name their column with --id.")
            return {source.name(column): cells for column, cells in columns.items()}

        ids, wanted = (
            pc.utf8_trim_whitespace(cells.cast(pa.string()))
            for cells in (columns.pop(key), table.carried.column(own_id))
        )
        counts = pc.value_counts(ids)
        if (twice := pc.index(pc.greater(counts.field("counts"), 1), True).as_py()) >= 0:
            repeated = counts.field("values")[twice].as_py()
            raise ValueError(f"{source.path} has the id {repeated!r} more than once. Keep one row.")
        places = pc.index_in(wanted, ids).combine_chunks()
        if places.null_count:
            example = wanted.filter(places.is_null())[0].as_py()
            raise ValueError(
                f"{source.path} lacks {places.null_count:,} of the ids in the column {own_id!r}, "
                f"such as {example!r}. Add them, or name the right column with --id."
            )
        return {source.name(column): cells.take(places) for column, cells in columns.items()}
