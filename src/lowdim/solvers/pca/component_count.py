"""How many principal components to keep: a count, a share of the variance, or Minka's estimate."""

import math
from typing import Literal

import numpy as np

from lowdim.backends import Array, backend_of

type Wanted = int | float | Literal["mle"]


def count_of(wanted: Wanted, values: Array, total: float, samples: float) -> int:
    """For a share that `values` do not reach, all of them that are not zero."""
    if isinstance(wanted, int):
        return wanted
    spectrum = np.maximum(backend_of(values).to_host(values), 0.0)
    if wanted == "mle":
        return _most_likely_count(spectrum, samples)
    enough = int(np.searchsorted(np.cumsum(spectrum), wanted * total, side="right")) + 1
    return max(1, min(enough, int(np.count_nonzero(spectrum))))


def _most_likely_count(spectrum: Array, samples: float) -> int:
    """The rank with most evidence under probabilistic PCA, in Minka's Laplace approximation.

    "Automatic choice of dimensionality for PCA", 2000. Sums over pairs of eigenvalues carry over
    from one rank to the next, so the cost is quadratic in the width.
    """
    width, rank = len(spectrum), int(np.count_nonzero(spectrum))
    if rank < width or width == 1:  # no noise is left beyond the rank: unbounded evidence
        return max(rank, 1)
    spectrum = spectrum / spectrum[0]
    logs, tails = np.log(spectrum), np.cumsum(spectrum[::-1])[::-1]

    def log_sum(larger: float, smaller: Array) -> float:
        """Of the gaps, which in a tie count as rounding."""
        return float(np.log(np.maximum(larger - smaller, 1e-16 * larger)).sum())

    evidence, prior, curvature = [], 0.0, 0.0
    for kept in range(1, width):
        newest, dropped = spectrum[kept - 1], width - kept
        noise = tails[kept] / dropped
        half = (dropped + 1) / 2
        prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        curvature += log_sum(newest, spectrum[kept:])
        curvature += log_sum(1 / newest, 1 / spectrum[: kept - 1])
        against_noise = dropped * log_sum(1 / noise, 1 / spectrum[:kept])
        freedom = width * kept - kept * (kept + 1) / 2
        likelihood = -samples / 2 * (logs[:kept].sum() + dropped * math.log(noise))
        volume = (freedom + kept) / 2 * math.log(2 * math.pi / samples)
        evidence.append(prior + likelihood + volume - (curvature + against_noise) / 2)
    return int(np.argmax(evidence)) + 1
