"""The indexes of a Dask frame's partitions, by hashes, since entries may be tuples or text."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lowdim.backends import CPU, Array, move

# Indexes that count each partition's rows from 0 share their smallest hashes. With so many, that
# shows even in a sample of a tenth of the rows.
_SAMPLED_HASHES = 256
_MODULUS = 2**64


@dataclass(frozen=True)
class IndexSummary:
    """What it takes to compare the index of some partitions with that of others."""

    count: int
    #: Of each partition's hashes: they ignore the order within it.
    sums: tuple[int, ...]
    #: The sum of each hash times its row's number from 1: it ignores where the partitions are cut.
    checksum: int
    #: Whether an entry names one row, rather than a place in each partition or a tie in a sort.
    is_unique: bool
    has_range: bool
    smallest_hashes: Array

    @classmethod
    def of(cls, partition: Any) -> Self:
        hashes = _hashes(partition)
        in_order = np.sort(hashes)
        return cls(
            count=len(hashes),
            sums=(int(hashes.sum()),),
            checksum=int(hashes @ np.arange(1, len(hashes) + 1, dtype=np.uint64)),
            is_unique=bool(np.diff(in_order).all()),
            has_range=len(hashes) > 1 and type(partition.index).__name__ == "RangeIndex",
            smallest_hashes=in_order[:_SAMPLED_HASHES].copy(),
        )

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        count = checksum = 0
        for part in parts:
            checksum += part.checksum + count * sum(part.sums)
            count += part.count
        hashes = np.sort(np.concatenate([part.smallest_hashes for part in parts]))
        return cls(
            count=count,
            sums=tuple(total for part in parts for total in part.sums),
            checksum=checksum % _MODULUS,
            is_unique=all(part.is_unique for part in parts) and bool(np.diff(hashes).all()),
            has_range=any(part.has_range for part in parts),
            smallest_hashes=hashes[:_SAMPLED_HASHES],
        )


def shares_index(first: Any, second: Any) -> bool:
    """Whether two partitions have one index object, as the columns of one partition do."""
    return hasattr(first.index, "is_") and first.index.is_(second.index)


def in_order_of(values: Array, own: Any, other: Any) -> Array:
    """The values of the partition `own`, in the order that `other` has the same index in."""
    places = np.empty(len(own), np.intp)
    places[np.argsort(_hashes(other))] = np.argsort(_hashes(own))
    return values[places]


def _hashes(partition: Any) -> Array:
    from dask.dataframe.dispatch import hash_object_dispatch  # arrays do without pandas

    return move(hash_object_dispatch(partition.index, index=False).values, CPU)
