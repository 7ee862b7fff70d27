"""What every route returns: eigenpairs, their error, and a projector for new rows."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

from lowdim.backends import Array
from lowdim.backends.caller import warn
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.solvers.spectrum import Spectrum


class Projector(Protocol):
    def project(self, job: Job, rows: Rows, training: Rows | None) -> Array:
        """The scores of `rows`, in their precision. Linear-time routes need no `training` rows."""

    def leading(self, count: int) -> Self:
        """The projector onto the first components only."""

    def signed(self, flips: Array) -> Self: ...


@dataclass(frozen=True)
class Embedding:
    #: Signed, and with zeros in place of the pairs that are not positive.
    spectrum: Spectrum
    trace: float
    method: str
    projector: Projector
    #: On a linear-time route, whose spectrum has no vectors: the scores, at home, if asked for.
    row_scores: Array | None = None

    def without_zeros(self) -> "Embedding":
        rank = self.spectrum.rank
        return replace(
            self,
            spectrum=self.spectrum.leading(rank),
            projector=self.projector.leading(rank),
            row_scores=None if self.row_scores is None else self.row_scores[:, :rank],
        )

    @property
    def is_linear_time(self) -> bool:
        return self.spectrum.vectors is None

    def scores(self) -> Array | None:
        if self.is_linear_time:
            return self.row_scores
        return self.spectrum.vectors * self.spectrum.backend.xp.sqrt(self.spectrum.values)

    @property
    def variance_ratios(self) -> Array:
        values = self.spectrum.values
        return values / self.trace if self.trace > self.spectrum.zero_level else values * 0

    def relative_residuals(self, eps: float) -> Array:
        """With the floor, and what rounding the vectors to `eps` adds. Zero for zero columns."""
        spectrum = self.spectrum
        floor = max(spectrum.floor, eps / 2 * spectrum.backend.peak(spectrum.values))
        floor = floor + 3 * eps * spectrum.values
        return (spectrum.residuals + floor) * spectrum.backend.reciprocal(spectrum.values)

    def warn_if_indefinite(self, cause: str, share: float = 1e-6) -> None:
        """Negative eigenvalues matter if they outweigh a kept one or add `share` to the ratios."""
        spectrum = self.spectrum
        rank, asked = spectrum.rank, spectrum.values.shape[0]
        kept = float(spectrum.backend.xp.sum(spectrum.values))
        smallest = float(spectrum.values[rank - 1]) if rank == asked > 0 else 0.0
        # Entries that were saved with few digits are not worth a warning.
        slack = max(1e-6 * kept, 4 * spectrum.zero_level)
        findings = []
        if -spectrum.lowest > max(smallest, slack):
            findings.append(f"one is {spectrum.lowest:.4g} or lower")
            if rank < asked:
                findings.append(
                    f"only {rank} of the {asked} components have a positive eigenvalue, and the "
                    "other columns are zero"
                )
            elif asked:
                findings.append(f"the last component's is only {smallest:.4g}")
        if kept > self.trace + max(slack, share * kept) + asked * spectrum.zero_level:
            amount = f"{kept / self.trace:.1%} of" if self.trace > 0 else "more than"
            findings.append(f"the components add up to {amount} the trace")
        if findings:
            warn(
                f"{cause}, so the matrix has negative eigenvalues: {'; '.join(findings)}. "
                "The embedding leaves them out; fewer components are more faithful.",
            )
