"""The rounding of a landmark fit, judged after its pass, which may have met huge rows."""

from dataclasses import dataclass

from lowdim.backends import Array
from lowdim.backends.precision import EPS
from lowdim.gram.columns import Anchors
from lowdim.gram.landmark_features import DIAGONAL
from lowdim.gram.landmarks import outlier_scales
from lowdim.gram.lottery import Sample
from lowdim.gram.request import Request
from lowdim.gram.whitening import SCATTER_ROUNDING, Whitening, allowed_error
from lowdim.solvers.spectrum import Spectrum

# Of the last wanted eigenvalue: the size that a false one may have. The ridge aims far lower.
_FALSE_ACCEPTED = 0.5


@dataclass(frozen=True)
class Rounding:
    """What a pass has shown of its own rounding."""

    request: Request
    whitening: Whitening
    #: The diagonal of its scatter matrix.
    squares: Array
    sample: Sample

    def spoils(self, spectrum: Spectrum, coefficients: Array) -> bool:
        """Whether it may have added, moved or hidden a pair that a careful pass would get right."""
        kernel, last = self.request.kernel, float(spectrum.values[-1])
        allowed = allowed_error(self.request, coefficients.shape[0])
        is_coarse = kernel.widened().eps < kernel.eps
        hides_a_pair = spectrum.rank < self.request.wanted or spectrum.floor > allowed * last
        if is_coarse and hides_a_pair and has_outliers(self.sample):
            return True
        if not kernel.definite:
            # Features of both signs cancel, so their squares can dwarf every eigenvalue.
            lost = EPS["float64"] * float(spectrum.backend.xp.sum(self.squares))
            return lost > max(allowed * last, spectrum.zero_level)
        if self.whitening.applies_first:
            return False
        has_false_pair = self._false_eigenvalue() > _FALSE_ACCEPTED * last
        return has_false_pair or self._relative_error(spectrum, coefficients) > allowed

    def _false_eigenvalue(self) -> float:
        """The largest that whitening could make of the rounding in the columns' scatter."""
        xp, basis = self.request.job.backend.xp, self.whitening.uncentred
        gain = min(1 / self.whitening.ridge, float(xp.sum(basis * basis)))
        size = float(xp.sum(self.squares)) / self.squares.shape[0] ** 0.5
        return SCATTER_ROUNDING * self.request.kernel.eps * size * gain

    def _relative_error(self, spectrum: Spectrum, coefficients: Array) -> float:
        """The most by which that rounding moves a true eigenvalue."""
        backend = spectrum.backend
        errors = self.request.kernel.eps * self.squares @ (coefficients * coefficients)
        return backend.peak(errors * backend.reciprocal(spectrum.values))


def has_outliers(sample: Sample) -> bool:
    return bool((outlier_scales(sample.figures[:, DIAGONAL]) > 1).any())


def outlier_residuals(
    request: Request, sample: Sample, anchors: Anchors, coefficients: Array
) -> Array:
    """The residuals that the rounding of the largest row's scores is likely to cause.

    Its diagonal entry magnifies that rounding, and blocks of another length round in another way,
    so one measurement may fall short. `coefficients` turn columns into unit eigenvectors.
    """
    backend = request.job.backend
    largest = sample.at(sample.figures[:, DIAGONAL].argmax(keepdims=True))
    columns = anchors.columns(request.job, largest.rows_of(request.rows), request.rows.dtype)
    terms = backend.cast(columns.block(slice(0, 1))).T * coefficients
    errors = EPS[columns.matrix.kernel.dtype] * backend.column_norms(terms)
    return float(largest.figures[0, DIAGONAL]) * errors
