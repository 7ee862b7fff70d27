"""Block Davidson: the largest eigenpairs of a symmetric operator, in few passes over it."""

from dataclasses import dataclass

import numpy as np

from lowdim.backends import Array
from lowdim.solvers.operators import Operator, rounding_floor
from lowdim.solvers.probes import PROBE_COUNT, Probes
from lowdim.solvers.sketch import Sketch
from lowdim.solvers.spectrum import Spectrum, allowed_residuals
from lowdim.solvers.subspace import Subspace, orthonormalise

# Block-sized arrays alive at the peak of an iteration, the operator's own included.
_TEMPORARY_BLOCKS = 10


@dataclass(frozen=True)
class BlockShape:
    """How many vectors a pass carries at most, in multiples of `step`, and the basis holds."""

    width: int
    step: int
    capacity: int

    @classmethod
    def choose(
        cls, size: int, count: int, step: int, sketched: bool, budget: float
    ) -> "BlockShape":
        """The fastest shape within `budget` bytes, or else the smallest one."""
        # One more than is needed, which a centred operator's first pass fills with ones.
        width = -(-(count + 1 + (PROBE_COUNT + 1 if sketched else 1)) // step) * step
        affordable = int((budget / (8 * size) - _TEMPORARY_BLOCKS * width) / 2.5)
        capacity = max(3 * width, min(affordable, max(5 * width, min(12 * width, 96))))
        return cls(width, step, min(capacity, size))

    def memory(self, size: int) -> int:
        """Bytes, for the basis, its image, a restart's copy and the temporaries."""
        columns = 2.5 * self.capacity + _TEMPORARY_BLOCKS * self.width
        return int(8 * (size * columns + 6 * self.capacity**2))


def davidson(
    operator: Operator,
    count: int,
    tol: float,
    shape: BlockShape,
    rng: np.random.Generator,
    sketch: Sketch | None = None,
    max_passes: int = 1000,
) -> Spectrum:
    """Iterate until each pair meets `tol` or the rounding floor, or for `max_passes`."""
    backend, xp = operator.backend, operator.backend.xp
    space = Subspace(operator, shape.capacity)
    probes = Probes(space, sketch, rng) if sketch else None
    space.extend(_start(space, shape.width - 1, rng, sketch, probes))
    lowest, previous = 0.0, None
    while True:
        values, coordinates = space.ritz_pairs()
        lowest = min(lowest, float(values[-1]))
        norm = max(float(values[0]), -lowest)
        floor, unit = rounding_floor(operator, norm), norm or 1.0

        watched = min(shape.width, space.size)
        leading, shifts = coordinates[:, :watched], xp.clip(values[:watched], min=floor or 1.0)
        vectors = backend.matmul(space.basis, leading)
        residuals = backend.matmul(space.images, leading / unit)
        residuals -= vectors * (values[:watched] / unit)
        lengths = backend.column_norms(residuals) * unit
        is_open = lengths > allowed_residuals(backend, values[:watched], tol, floor)
        unmet = int(xp.count_nonzero(is_open[:count]))

        if probes:
            probes.advance(float(shifts[count - 1]))
            if not unmet and probes.vectors is None:
                probes.redraw_if_saturated(values[:count] - floor, vectors[:, :count])
        riders = [probes.vectors] if probes and probes.vectors is not None else []
        found = Spectrum(
            values[:count],
            vectors[:, :count],
            lengths[:count],
            floor,
            lowest,
            space.passes,
            2 * floor,
        )
        if not (unmet or riders) or space.passes >= max_passes:
            return found

        # Spare places in the block go to the next pairs, which widens the gap below the wanted.
        taken = PROBE_COUNT * len(riders)
        room = min(shape.width, -(-(unmet + taken + 1) // shape.step) * shape.step) - taken
        chosen = is_open & (xp.cumulative_sum(backend.cast(is_open)) <= room)
        directions = backend.keep_columns(residuals, chosen)
        del residuals
        directions *= backend.reciprocal(backend.column_norms(directions))
        if sketch:
            directions = sketch.precondition(directions, backend.keep_columns(shifts, chosen))
        directions = xp.concat([directions, *riders], axis=1)

        if shape.capacity < operator.size and space.size + directions.shape[1] > shape.capacity:
            kept = _restart_coordinates(space, values, coordinates, previous, count, shape)
            space.shrink(kept)
            leading = kept.T @ leading
        previous = backend.keep_columns(leading, chosen)
        if not space.extend(directions):
            return found


def _start(
    space: Subspace,
    width: int,
    rng: np.random.Generator,
    sketch: Sketch | None,
    probes: Probes | None,
) -> Array:
    """The sketch's leading vectors and the probes, filled up with random vectors."""
    backend, parts = space.backend, []
    if sketch and probes:
        values, position = sketch.values, backend.indices(slice(0, sketch.values.shape[0]))
        significant = 1e-6 * backend.peak(values)
        # The most negative pair comes along, so that callers learn how indefinite the matrix is.
        negative = (position == position[-1]) & (values < -significant)
        room = width - PROBE_COUNT - int(backend.xp.count_nonzero(negative))
        parts = [sketch.vectors(negative | ((position < room) & (values > significant)))]
        parts.append(probes.vectors)
    missing = width - sum(part.shape[1] for part in parts)
    noise = backend.asarray(rng.standard_normal((space.operator.size, missing)))
    return backend.xp.concat([*parts, noise], axis=1)


def _restart_coordinates(
    space: Subspace,
    values: Array,
    coordinates: Array,
    previous: Array | None,
    count: int,
    shape: BlockShape,
) -> Array:
    """The leading pairs, the large negative ones, and the last step, which gives momentum."""
    backend, xp = space.backend, space.backend.xp
    room = max(2 * shape.width, shape.capacity // 2)
    top = room - (previous.shape[1] if previous is not None else 0)
    position = backend.indices(slice(0, space.size))
    negative = (values < -xp.abs(values[count - 1])) & (position >= space.size - (top - count) // 2)
    top -= int(xp.count_nonzero(negative))
    keep = negative | (position < top)
    kept, dropped = (backend.keep_columns(coordinates, mask) for mask in (keep, ~keep))
    if previous is None:
        return kept
    step = dropped[: previous.shape[0], :].T @ previous
    step = step * backend.reciprocal(backend.column_norms(step))
    for least in (1e-10, 0.1):
        step = orthonormalise(backend, step, least) if step.shape[1] else step
    return xp.concat([kept, dropped @ step], axis=1)
