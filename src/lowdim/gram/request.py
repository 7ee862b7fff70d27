"""What is asked of any route."""

from dataclasses import dataclass

import numpy as np

from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows
from lowdim.gram.kernel import Kernel


@dataclass(frozen=True)
class Request:
    job: Job
    rows: Rows
    kernel: Kernel
    #: None asks for every positive eigenvalue.
    count: int | None
    tol: float
    rng: np.random.Generator
    center: bool = True
    method: str = "auto"
    landmarks: int | None = None
    #: Whether a route that needs nothing for each row must return their scores all the same.
    with_scores: bool = True

    @property
    def wanted(self) -> int:
        return self.count or self.rows.count

    def draw(self, count: int) -> np.ndarray:
        """The numbers of up to `count` different rows, in order."""
        size = self.rows.count
        return np.sort(self.rng.choice(size, min(count, size), replace=False, shuffle=False))
