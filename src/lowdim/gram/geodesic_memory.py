"""The memory of an Isomap fit. It is added up at the start, so that a refusal names all of it."""

from dataclasses import dataclass

from lowdim.backends import CPU
from lowdim.backends.precision import ITEMSIZE, Precision
from lowdim.blocks.job import Job
from lowdim.gram.landmark_memory import LandmarkMemory
from lowdim.gram.landmark_route import checked_rows
from lowdim.gram.request import Request
from lowdim.solvers.davidson import BlockShape
from lowdim.solvers.geodesics.neighbours import Neighbourhood
from lowdim.solvers.geodesics.paths import NODE_BYTES
from lowdim.solvers.geodesics.searching import EDGE_BYTES
from lowdim.solvers.spectrum import dense_memory

# Rows whose residuals a landmark fit measures. Each costs as much as a landmark.
_LEAST_CHECKED = 24
# For each edge found, in the finished graph: a length and an end, in both directions.
_GRAPH_EDGE_BYTES = 24
# For each row, while the graph is built and joined; and for the orders that outlast that.
_BUILDING_ROW_BYTES = 128
_ORDER_BYTES = 32
# For each vector of a pass, in the smallest tiles.
_TILE_BYTES = 2**13


@dataclass(frozen=True)
class GeodesicMemory:
    """In bytes. First the graph is built; then it is held, with its distances and the solver."""

    size: int
    landmarks: int | None
    checked: int
    has_radius: bool
    tree: int
    least_search: float
    least_solver: float

    @classmethod
    def of(cls, request: Request, neighbourhood: Neighbourhood) -> "GeodesicMemory":
        size, count = request.rows.count, request.wanted
        landmarks = request.landmarks if request.landmarks and request.landmarks < size else None
        checked = checked_rows(request, _LEAST_CHECKED) if landmarks else 0
        if landmarks:
            solver = LandmarkMemory.of(request, checked).total
        else:
            shape = BlockShape.choose(size, count, CPU.vector_step(request.rows.dtype), True, 0)
            solver = dense_memory(size) if 3 * count > size else shape.memory(size)
            solver += _TILE_BYTES * (min(shape.width, size) + 8)
        scores = 32 * size * count
        return cls(
            size,
            landmarks,
            checked,
            neighbourhood.radius is not None,
            neighbourhood.search.tree_size,
            neighbourhood.least_search_memory(request.rows),
            max(solver, scores) + NODE_BYTES * size,
        )

    def building(self, edges: int) -> int:
        """Beside the search. Joining the graph's pieces takes a second tree."""
        return 2 * self.tree + _BUILDING_ROW_BYTES * self.size + EDGE_BYTES * edges

    def holding(self, edges: int, dtype: Precision) -> int:
        """Beside the solver."""
        size = self.size
        columns = self.landmarks + 2 * self.checked if self.landmarks else size / 2
        distances = int(size * columns) * ITEMSIZE[dtype]
        return self.tree + _ORDER_BYTES * size + _GRAPH_EDGE_BYTES * edges + distances

    def most_edges(self, job: Job, dtype: Precision) -> int:
        """Negative if not even the distances fit."""
        to_build = (job.budget - self.least_search - self.building(0)) // EDGE_BYTES
        to_hold = (job.budget - self.least_solver - self.holding(0, dtype)) // _GRAPH_EDGE_BYTES
        return int(min(to_build, to_hold))

    def enough(self, edges: int, dtype: Precision) -> float:
        """For all steps of a fit with that many edges."""
        return max(self._steps(edges, dtype))

    def _steps(self, edges: int, dtype: Precision) -> tuple[float, float]:
        """What it takes to build the graph, and to hold the distances."""
        to_build = self.building(edges) + self.least_search
        return to_build, self.holding(edges, dtype) + self.least_solver

    def check(self, job: Job, edges: int, dtype: Precision) -> None:
        """Refuse a fit with that many edges, unless all of its steps have room."""
        to_build, to_hold = self._steps(edges, dtype)
        if to_build > to_hold:
            remedy = f"lower {'radius' if self.has_radius else 'n_neighbors'}"
            job.reserve(to_build, f"A graph of {edges:,} edges between neighbours", remedy)
        remedy = f"{'lower' if self.landmarks else 'set'} n_landmarks"
        job.reserve(to_hold, f"Holding the distances of {self.size:,} rows", remedy)
