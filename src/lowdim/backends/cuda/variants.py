"""The forms in which the CUDA kernels are compiled, and the shapes of their thread blocks."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from lowdim.backends.formulas import Distance
from lowdim.backends.precision import ITEMSIZE, Precision

#: Threads in a block of the kernels that keep whole rows in registers.
THREADS = 128
#: Threads in a block of the kernels that only stream through memory.
STREAM_THREADS = 256
#: Reads that such a thread starts before it uses the first, which keeps the memory busy.
BATCH = 8
#: A block of `distance_tile`: threads across and down, and each one's entries across and down.
TILE_THREADS = (32, 8)
TILE_ENTRIES = (4, 8)
#: What a thread of the product kernels may hold in registers. Smaller sizes are padded.
FEATURES = (4, 8, 16, 32)
VECTORS: dict[Precision, tuple[int, ...]] = {"float32": (8, 16, 32), "float64": (8, 16)}
#: Rows that a block of `compare_rows` takes: two a thread share each read of a centre.
BLOCK_ROWS = 2 * THREADS
#: Groups whose sums a block of `group_sums` keeps in shared memory: 32 kB in all.
BLOCK_GROUPS = 16
#: A thread of `shifted_scatter` sums a square of this many entries a side, in registers.
PATCH = 8
#: Entries in one wide read of shared memory.
QUAD = 4
#: Grid points under the widest window of the non-uniform Fourier sums, along one axis.
WIDEST_WINDOW = 16
#: Points that a block of their kernels takes.
WINDOW_POINTS = 16

#: The formulas of `map_tile` with terms in float64 for each column, and the others.
BY_COLUMN = ("shift", "groups", "rescale", "fill")
ENTRYWISE = ("expanded", "sigmoid", "power", "square", "centre", *BY_COLUMN)

# An argument's dtype, where "real" is the variant's, and after it the rank of an array.
_ARGUMENTS = {
    "distance_tile": "real:2 real:2 real:1 real:1 real:2 real",
    "distance_product": "real:2 real:2 real:2 real:3 real",
    "map_tile": "real:2 real:2 real:2 real:2 real real int64",
    "compare_rows": "real:2 float64:1 real:2 int32:2 real:2",
    "column_sums": "real:2 float64:1 float64:1 float64:3",
    "group_sums": "real:2 int32:1 float64:2 float64:1 float64:3",
    "shifted_scatter": "real:2 float64:1 real:4",
    "spread": "float64:2 int64:3 int64 float64 float64",
    "interpolate": "float64:2 int64:1 float64:4 float64:2 int64 float64",
}
_BY_COLUMN_ARGUMENTS = "real:2 int32:2 float64:2 real:2 real real int64"


class Argument(NamedTuple):
    """The type of a kernel's argument. A number has rank 0."""

    dtype: str
    rank: int

    def __str__(self) -> str:
        """As in a Numba signature."""
        return f"{self.dtype}[{', '.join(':' * self.rank)}]" if self.rank else self.dtype


class Variant(NamedTuple):
    """One compiled form of a kernel."""

    kernel: str
    dtype: Precision
    #: The last step of the formula.
    finish: str = ""
    absolute: bool = False
    features: int = 0
    vectors: int = 0

    def __str__(self) -> str:
        parts = [*self[:3], "absolute" * self.absolute, self.features, self.vectors]
        return "_".join(str(part) for part in parts if part)

    @classmethod
    def of(cls, kernel: str, dtype: Precision, distance: Distance) -> "Variant":
        finish = "square" if distance.squared else "plain"
        if distance.gamma is not None:
            finish = "expm1" if distance.offset else "exp"
        return cls(kernel, dtype, finish, distance.absolute)

    def for_product(self, features: int, width: int) -> "Variant":
        """Wide blocks of vectors go in several groups, and each makes the entries again."""
        padded = min(size for size in FEATURES if size >= features)
        entry = 2 * padded + 6  # in instructions
        vectors = min(VECTORS[self.dtype], key=lambda size: -(-width // size) * (entry + size))
        return self._replace(features=padded, vectors=vectors)

    def for_centres(self, count: int) -> "Variant":
        """The least form that takes all centres at once, or else the widest."""
        sizes = VECTORS[self.dtype]
        return self._replace(vectors=next((size for size in sizes if size >= count), sizes[-1]))

    @property
    def arguments(self) -> tuple[Argument, ...]:
        listed = _BY_COLUMN_ARGUMENTS if self.finish in BY_COLUMN else _ARGUMENTS[self.kernel]
        words = (word.partition(":") for word in listed.replace("real", self.dtype).split())
        return tuple(Argument(dtype, int(rank or 0)) for dtype, _, rank in words)

    @property
    def run(self) -> int:
        """Columns that `distance_product` holds in shared memory, and sums apart."""
        return 512 // ITEMSIZE[self.dtype]

    @property
    def line(self) -> int:
        """Entries in a cache line, which is what the kernels on rows stage at once."""
        return 128 // ITEMSIZE[self.dtype]

    @property
    def rows_per_thread(self) -> int:
        """Several rows share each read of shared memory, as far as the registers hold them."""
        row_bytes = ITEMSIZE[self.dtype] * (self.features + 2 * self.vectors)
        return max(1, min(4, 512 // max(row_bytes, 1)))


def all_variants(dtype: Precision) -> list[Variant]:
    both = (False, True)
    finishes = ("exp", "expm1", "square")
    choices: dict[str, Iterable[Any]] = {
        "map_tile": product(ENTRYWISE),
        "distance_tile": product(("plain", *finishes), both),
        "distance_product": product(finishes, both, FEATURES, VECTORS[dtype]),
        "compare_rows": product(("nearest", "distances", "scores"), [False], [0], VECTORS[dtype]),
        "column_sums": product(("sums", "moments")),
        "group_sums": [()],
        "shifted_scatter": [()],
    }
    if dtype == "float64":
        choices |= {"spread": [()], "interpolate": [()]}
    return [Variant(kernel, dtype, *rest) for kernel, forms in choices.items() for rest in forms]
