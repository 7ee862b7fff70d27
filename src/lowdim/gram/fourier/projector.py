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
from lowdim.gram.fourier.occupancy import coordinates, placed
from lowdim.gram.fourier.operator import FourierOperator
from lowdim.solvers.spectrum import Spectrum

# Rows whose kernel with the strays, a thousand at most, is made at once.
_FAR_ROWS = 128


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
        home, count, shape = job.backend, len(self.offset), self.box.shape
        held = home.evaluator_bytes(len(self.series), shape)
        job, rows = placed(job, rows, self.error, held + nufft.memory(math.prod(shape), len(shape)))
        backend = job.backend
        xp = backend.xp
        job = job.reserve(backend.evaluator_bytes(len(self.series), shape), "The Fourier series")
        job.check_output(rows.count * count, rows.dtype, "transform them in batches")
        out = backend.empty((rows.count, count), rows.dtype)
        evaluate = backend.evaluator(self.series, self.error)
        mixing, offset = (move(part, backend) for part in (self.mixing, self.offset))

        def fill(span: slice) -> None:
            points = coordinates(rows, span)
            if not backend.all_finite(points):
                rows.refuse_non_finite(span)
            is_near, angles, factor = self.box.locate(points)
            target, near = out[span, :], None
            if is_near is not None:
                near, far = xp.nonzero(is_near)[0], xp.nonzero(~is_near)[0]
                far_points = backend.to_host(xp.take(points, far, axis=1)).T
                target[far] = move(self._far_scores(far_points, rows.dtype), backend)
            del points
            for part, values in evaluate(angles) if angles.shape[1] else ():
                scores = backend.matmul(values[:, : mixing.shape[0]], mixing)
                if factor is not None:
                    scores *= factor[part, None]
                scores -= offset
                target[part if near is None else near[part]] = backend.cast(scores, rows.dtype)

        # The values of a GPU's whole block are mixed at once.
        row_bytes = ROW_BYTES + (24 if backend.is_asynchronous else 8) * count
        blocks, threads = transform_blocks(job, rows.count, shape, row_bytes)
        job.map("transforming", fill, blocks, threads=threads)
        return move(out, home)

    def _far_scores(self, points: Array, dtype: str) -> Array:
        """Of rows on the host that only the strays can reach."""
        scores = np.empty((len(points), len(self.offset)), dtype)
        for piece in spans(len(points), _FAR_ROWS):
            kernel = kernel_between(self.box.gamma, points[piece], self.strays)
            scores[piece] = kernel @ self.stray_weights @ self.mixing - self.offset
        return scores

    def leading(self, count: int) -> "FourierProjector":
        return replace(self, mixing=self.mixing[:, :count], offset=self.offset[:count])

    def signed(self, flips: Array) -> "FourierProjector":
        return self.mixed(np.diag(move(flips, CPU)), 0.0)

    def mixed(self, matrix: Array, shift: Array) -> "FourierProjector":
        """The projector of scores @ matrix + shift."""
        return replace(self, mixing=self.mixing @ matrix, offset=self.offset @ matrix - shift)
