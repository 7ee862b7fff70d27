"""The memory of a landmark fit. It is added up at the start, so that a refusal names all of it."""

from dataclasses import dataclass

from lowdim.gram.columns import prepared_row_bytes
from lowdim.gram.landmarks import CANDIDATES_PER_LANDMARK
from lowdim.gram.request import Request

# For each pair of landmarks: their own matrix, its factors, and the scatter of the columns.
_PAIR_BYTES = 48
# And for the scatter of one block, while it merges.
_BLOCK_PAIR_BYTES = 18
# For a checked row and a component: in the pool, in the picks' chances, and in the images.
_CHECKED_SCORE_BYTES = 128
# Rows in the shortest block that is worth the trouble.
_LEAST_BLOCK = 16


@dataclass(frozen=True)
class LandmarkMemory:
    """In bytes."""

    #: Throughout the fit.
    held: float
    #: Beside that, for the passes.
    least_working: float

    @classmethod
    def of(cls, request: Request, checked: int) -> "LandmarkMemory":
        assert request.landmarks
        rows, kernel, landmarks = request.rows, request.kernel, request.landmarks
        count = min(request.wanted, landmarks)
        checked = min(checked, rows.count)
        copied = 0 if kernel.is_given else rows.nbytes / rows.count
        prepared = prepared_row_bytes(kernel, rows)
        # First the candidates are at hand; later a pool to check, and the picks from it.
        candidates = CANDIDATES_PER_LANDMARK * landmarks * kernel.definite
        others = max(candidates * copied, checked * (3 * copied + prepared))
        held = _PAIR_BYTES * landmarks**2 + landmarks * (copied + prepared) + others
        block = _LEAST_BLOCK * (2 * prepared + 48 * max(landmarks, checked))
        scores = _CHECKED_SCORE_BYTES * checked * (count + 4)
        working = _BLOCK_PAIR_BYTES * landmarks**2 + landmarks * prepared + block + scores
        return cls(held, working)

    @property
    def total(self) -> float:
        return self.held + self.least_working
