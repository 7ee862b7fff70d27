"""Scores as Fourier series in the box, at a cost that is free of the training rows."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from lowdim.backends import CPU, Array, move, nufft
from lowdim.backends.formulas import Distance
from lowdim.blocks.job import Job, spans
from lowdim.blocks.rows import Rows
from lowdim.gram.fourier.box import Box
from lowdim.gram.fourier.moments import ROW_BYTES, transform_blocks
from lowdim.gram.fourier.occupancy import coordinates
from lowdim.gram.fourier.operator import FourierOperator
from lowdim.solvers.spectrum import Spectrum


def kernel_between(gamma: float, left: Array, right: Array) -> Array:
    """Of a few rows on the host."""
    out = np.empty((len(left), len(right)))
    CPU.distance_tile(CPU.pack(left), CPU.pack(right), Distance(False, gamma), out)
    return out


@dataclass(frozen=True)
class FourierProjector:
    """scores = (series in the box + kernel with the strays @ their weights) @ mixing - offset."""

    on_host: ClassVar[bool] = True

    box: Box
    #: Two components in each series, as its real and its imaginary part.
    series: Array
    strays: Array
    stray_weights: Array
    mixing: Array
    offset: Array
    #: Of the transform.
    error: float

    @classmethod
    def of(
        cls,
        job: Job,
        box: Box,
        strays: Array,
        operator: FourierOperator,
        spectrum: Spectrum,
        error: float,
    ) -> "FourierProjector":
        backend, values = operator.backend, operator.backend.to_host(spectrum.values)
        series = np.zeros((-(-len(values) // 2), *box.shape), complex)
        weights, offset = np.zeros((len(strays), len(values))), np.zeros(len(values))

        def expand(column: int) -> tuple[int, Array]:
            # Series of one size, so that neither of a pair drowns in the other's error.
            found = operator.eigenfunction(
                float(values[column]), backend.copy(spectrum.vectors[:, column])
            )
            weights[:, column], offset[column] = backend.to_host(found[1]), found[2]
            return column // 2, nufft.series(backend.to_host(found[0]), box.shape) * 1j ** (
                column % 2
            )

        def collect(result: tuple[int, Array]) -> None:
            series[result[0]] += result[1]

        each = 200 * math.prod(box.shape)  # a few copies of the grid
        job.quiet().map("", expand, np.flatnonzero(values).tolist(), collect, bytes_each=each)
        return cls(box, series, strays, weights, np.eye(len(values)), offset, error)

    def project(self, job: Job, rows: Rows, training: Rows | None = None) -> Array:
        backend, count = job.backend, len(self.offset)
        job, rows = job.on(CPU), rows.on(CPU)
        job.check_output(rows.count * count, rows.dtype, "transform them in batches")
        out = np.empty((rows.count, count), rows.dtype)

        def fill(span: slice) -> None:
            points = coordinates(rows, span)
            if not np.isfinite(points).all():
                rows.refuse_non_finite(span)
            is_near, angles, factor = self.box.locate(points)
            far = np.flatnonzero(~is_near)
            for piece in np.array_split(far, 1 + len(far) // 128):
                kernel = kernel_between(self.box.gamma, points[:, piece].T, self.strays)
                out[span][piece] = kernel @ self.stray_weights @ self.mixing - self.offset
            del points
            if not angles.size:
                return
            values = nufft.evaluate(angles, self.series, self.error)
            values *= factor
            near = np.flatnonzero(is_near) if len(far) else None
            for part in spans(values.shape[1], 2**14):
                pairs = np.ascontiguousarray(values[:, part].T).view(np.float64)
                scores = pairs[:, : len(self.mixing)] @ self.mixing - self.offset
                out[span][part if near is None else near[part]] = scores

        blocks, threads = transform_blocks(job, rows.count, self.box.shape, ROW_BYTES + 8 * count)
        job.map("transforming", fill, blocks, threads=threads)
        return move(out, backend)

    def leading(self, count: int) -> "FourierProjector":
        return replace(self, mixing=self.mixing[:, :count], offset=self.offset[:count])

    def signed(self, flips: Array) -> "FourierProjector":
        return self.mixed(np.diag(move(flips, CPU)), 0.0)

    def mixed(self, matrix: Array, shift: Array) -> "FourierProjector":
        """The projector of scores @ matrix + shift."""
        return replace(self, mixing=self.mixing @ matrix, offset=self.offset @ matrix - shift)
