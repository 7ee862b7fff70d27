"""The forms in which the CUDA kernels are compiled, and the shapes of their thread blocks."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from lowdim.backends.formulas import Distance
from lowdim.backends.precision import ITEMSIZE, Precision

#: Threads in a block of the product kernels.
THREADS = 128
#: Columns of a stored tile in shared memory at once: a warp's width.
RUN = 32
#: A block of `distance_tile`: threads across and down, and each one's entries across and down.
TILE_THREADS, TILE_ENTRIES = (32, 8), (4, 8)
#: What a thread of the product kernels may hold in registers. Smaller sizes are padded.
FEATURES = (4, 8, 16, 32)
VECTORS: dict[Precision, tuple[int, ...]] = {"float32": (8, 16, 32), "float64": (8, 16)}

ENTRYWISE = ("expanded", "sigmoid", "power", "square", "centre", "shift")


class Variant(NamedTuple):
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
        padded = min(size for size in FEATURES if size >= features) if features else 0
        entry = 2 * padded + 6 if features else 24  # in instructions
        vectors = min(VECTORS[self.dtype], key=lambda size: -(-width // size) * (entry + size))
        return self._replace(features=padded, vectors=vectors)

    @property
    def run(self) -> int:
        """Columns that a product kernel holds in shared memory, and sums apart."""
        return 512 // ITEMSIZE[self.dtype] if self.kernel == "distance_product" else RUN

    @property
    def rows_per_thread(self) -> int:
        """Several rows share each read of shared memory, as far as the registers hold them."""
        if self.kernel != "distance_product":
            return 1
        row_bytes = ITEMSIZE[self.dtype] * (self.features + 2 * self.vectors)
        return max(1, min(4, 512 // row_bytes))


def all_variants(dtype: Precision) -> list[Variant]:
    both, finishes = (False, True), ("exp", "expm1", "square")
    choices: dict[str, Iterable[Any]] = {
        "map_tile": product(ENTRYWISE if dtype == "float32" else ENTRYWISE[:-1]),
        "tile_product": product([""], [False], [0], VECTORS[dtype]),
        "distance_tile": product(("plain", *finishes), both),
        "distance_product": product(finishes, both, FEATURES, VECTORS[dtype]),
    }
    return [Variant(kernel, dtype, *rest) for kernel, forms in choices.items() for rest in forms]
