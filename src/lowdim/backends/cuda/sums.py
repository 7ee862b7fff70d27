"""Sums down the columns of a block of rows, by their CUDA kernels where those work."""

import math

from lowdim.backends.cuda.checked import ENOUGH_BLOCKS, CheckedKernels, blocks_for
from lowdim.backends.cuda.variants import BATCH, BLOCK_GROUPS, Variant
from lowdim.backends.precision import Array

# A share has this many rows for each of its partial sums, which so take little memory.
_ROWS_FOR_A_SUM = 32
# The libraries' own sums are as fast over a stack of up to this many parts.
_FEW_PARTS = 64


class SumKernels(CheckedKernels):
    def _summing(self, kernel: str, block: Array, finish: str = "") -> Variant | None:
        variant = Variant(kernel, self.precision_of(block), finish)
        is_suited = block.ndim == 2 and all(block.shape) and self.is_float(block)
        return variant if is_suited and self.works(variant) else None

    def _sum(
        self,
        variant: Variant,
        block: Array,
        arguments: tuple[Array, ...],
        weights: Array | None,
        shape: tuple[int, int],
    ) -> Array:
        """The kernel's sums, of that shape, over all shares of the rows."""
        count, width = shape
        across, down = self.stream_block(block, width)
        blocks = blocks_for(width, across) * blocks_for(count, BLOCK_GROUPS)
        least_rows = max(BATCH * down, _ROWS_FOR_A_SUM * count)
        shares = min(blocks_for(ENOUGH_BLOCKS, blocks), blocks_for(block.shape[0], least_rows))
        parts = self.empty((shares, *shape))
        weights = self.empty(0) if weights is None else self.cast(weights)
        self.launch(variant, (blocks, shares), (across, down), block, *arguments, weights, parts)
        return parts[0, ...] if shares == 1 else self.sum_parts(parts)

    def sum_parts(self, parts: Array) -> Array:
        if parts.shape[0] <= _FEW_PARTS:
            return super().sum_parts(parts)
        flat = self.xp.reshape(parts, (parts.shape[0], math.prod(parts.shape[1:])))
        return self.xp.reshape(self.shifted_sums(flat, self.zeros(flat.shape[1])), parts.shape[1:])

    def shifted_sums(self, block: Array, origin: Array) -> Array:
        if variant := self._summing("column_sums", block, "sums"):
            return self._sum(variant, block, (self.cast(origin),), None, (1, block.shape[1]))[0, :]
        return super().shifted_sums(block, origin)

    def column_moments(self, block: Array, weights: Array | None) -> tuple[Array, ...]:
        """The origin is the mean from the pass before, and is exact for a constant column."""
        variant = self._summing("column_sums", block, "moments")
        if variant is None:
            return super().column_moments(block, weights)
        width = block.shape[1]
        origin = offset = self.zeros(width)
        # Weights round the sum of equal gaps, so a constant takes one more pass to come out.
        for _ in range(2 if weights is None else 3):
            origin = origin + offset
            sums = self._sum(variant, block, (origin,), weights, (3, width))
            gaps, squares, weight = self.xp.unstack(sums)
            offset = gaps / self.xp.where(weight > 0, weight, 1.0)
        return weight, origin, offset, self.at_least(squares - gaps * offset, 0.0)

    def group_sums(
        self, block: Array, labels: Array, origins: Array, weights: Array | None, count: int
    ) -> Array:
        variant = self._summing("group_sums", block)
        if variant is None:
            return super().group_sums(block, labels, origins, weights, count)
        arguments = self.cast(labels, "int32"), self.cast(origins)
        return self._sum(variant, block, arguments, weights, (count, block.shape[1] + 1))
