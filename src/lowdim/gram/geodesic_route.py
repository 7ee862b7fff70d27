"""Classical MDS of the distances along a graph: of all of them, or of those from landmarks."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lowdim.backends import CPU, Array, Precision, graphs, move
from lowdim.backends.precision import ITEMSIZE, wide_enough
from lowdim.blocks.job import Job, spans
from lowdim.blocks.placement import held, relocate
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import CondensedRows
from lowdim.gram.embedding import Embedding, Projector
from lowdim.gram.given import GivenKernel
from lowdim.gram.landmark_route import LandmarkProjector, embed_by_landmarks
from lowdim.gram.request import Request
from lowdim.gram.routes import embed
from lowdim.solvers.geodesics import paths
from lowdim.solvers.geodesics.neighbours import Neighbourhood
from lowdim.solvers.signs import signs

# Each costs as much as a landmark.
_CHECKED_ROWS = 24
# For each edge, while the graph is built.
_EDGE_BYTES = 100
_MOST_HELD = 2**27


@dataclass(frozen=True)
class GeodesicProjector:
    """A new row is joined to its neighbours, and its distances go to the projector of the MDS."""

    on_host: ClassVar[bool] = True

    neighbourhood: Neighbourhood
    graph: Array
    #: The training row that each node is.
    order: Array
    inner: Projector
    #: With landmarks: their distances to all nodes.
    table: Array | None
    #: Where the graph's cells end, if it is small enough for all its distances to be held.
    cells: list[int] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_held"}

    def hold(self, condensed: Array) -> None:
        """A cache, which is neither pickled nor saved."""
        vars(self)["_held"] = condensed

    def _between_nodes(self, job: Job, cells: list[int]) -> Array:
        if (known := vars(self).get("_held")) is None:
            inner: Any = self.inner
            known = paths.all_pairs(job.quiet(), self.graph, cells, inner.kernel.stored_as)
        if known.ndim == 1:
            self.hold(known := CondensedRows(known).block(slice(0, len(self.order))))
        return known

    def project(self, job: Job, rows: Rows, training: Rows | None = None) -> Array:
        backend, job, rows = job.backend, job.on(CPU), rows.on(CPU)
        check_rows(job, rows, self.neighbourhood)
        edges = self.neighbourhood.edges_of_new(job, rows)
        edges.indices = graphs.inverse_of(self.order)[edges.indices].astype(edges.indices.dtype)
        each, known = (
            24 * len(self.order),
            self._between_nodes(job, self.cells) if self.cells else None,
        )
        if self.table is not None:
            each = 32 * len(self.table) * (1 + edges.nnz // rows.count)
        batch = max(1, min(job.budget // 4, 2**26) // each)
        job, scores = job.reserve(batch * each, "The distances of one row").quiet(), []
        for span in spans(rows.count, batch):
            if known is not None:
                distances = paths.paths_over(job, edges[span], known)
            elif self.table is None:
                distances = paths.paths_from(job, self.graph, edges[span], "float64")
            else:
                distances = paths.paths_through(edges[span], self.table)
            scores.append(self.inner.project(job, Rows(distances), Rows(distances)))
        return move(np.concatenate(scores).astype(rows.dtype), backend)

    def leading(self, count: int) -> "GeodesicProjector":
        return replace(self, inner=self.inner.leading(count))

    def signed(self, flips: Array) -> "GeodesicProjector":
        return replace(self, inner=self.inner.signed(move(flips, CPU)))

    def distances(self, job: Job, dtype: Precision) -> Array:
        """Between all training rows, in their own order."""
        size, nodes = len(self.order), graphs.inverse_of(self.order)
        job.check_output(size**2, dtype, "do without the full matrix")
        graph = graphs.reordered(self.graph, nodes)
        matrix = paths.paths_of_nodes(job, graph, np.arange(size), dtype)
        for span in spans(size, 256):  # sums in opposite orders differ by rounding
            matrix[span] = np.minimum(matrix[span], matrix[:, span].T)
        return matrix


def check_rows(job: Job, rows: Rows, neighbourhood: Neighbourhood) -> None:
    if neighbourhood.search.rows is None:
        GivenKernel(dtype=rows.dtype, stored_as=rows.dtype, distances=True).check_new(job, rows)
    else:
        rows.refuse_non_finite(allow_nan=neighbourhood.search.metric == "nan_euclidean")


def embed_geodesics(request: Request, neighbourhood: Neighbourhood) -> Embedding:
    """`request.kernel` is a given one of distances."""
    job, rows, size = request.job.on(CPU), request.rows.on(CPU), request.rows.count
    landmarks = request.landmarks if request.landmarks and request.landmarks < size else None
    job = job.reserve(_EDGE_BYTES * size * (neighbourhood.count or 10), "The graph of neighbours")
    entries = size * (landmarks + 2 * _CHECKED_ROWS) if landmarks else size * (size - 1) // 2
    purpose, remedy = (
        f"Holding the distances of {size:,} rows",
        f"{'lower' if landmarks else 'set'} n_landmarks",
    )
    job.reserve(entries * ITEMSIZE[rows.dtype], purpose, remedy)
    with CPU.parallel():
        graph = neighbourhood.graph(job, rows)
        rows.check_magnitude(longest := float(graph.data.max()))
        dtype = wide_enough(rows.dtype, longest)
        job = job.reserve(entries * ITEMSIZE[dtype], purpose, remedy)
        kernel = GivenKernel(dtype=dtype, stored_as=dtype, distances=True, definite=False)
        request = replace(
            request, job=job if request.job.backend is CPU else request.job, kernel=kernel
        )
        table = cells = None
        if landmarks:
            graph = graphs.reordered(graph, order := graphs.local_order(graph))
            embedding, table = _by_landmarks(request, job, graph)
        else:
            order, cells = paths.order_by_cells(graph)
            condensed = paths.all_pairs(job, graph := graphs.reordered(graph, order), cells, dtype)
            embedding = _exactly(request, condensed)
            cells = cells if condensed.nbytes <= min(_MOST_HELD, job.limit / 4) else None
    inner = relocate(embedding.projector, CPU)
    projector = GeodesicProjector(neighbourhood, graph, order, inner, table, cells)
    backend, spectrum = request.job.backend, embedding.spectrum
    scores = move(move(embedding.scores(), CPU)[graphs.inverse_of(order)], backend)
    # Ties between signs go by the rows themselves, not by their order in the graph.
    flips = signs(
        request.job,
        scores,
        request.tol,
        None if neighbourhood.search.rows is None else request.rows,
    )
    scores *= backend.cast(flips, backend.precision_of(scores))
    spectrum, method = replace(spectrum, vectors=None), "landmarks" if landmarks else "stored"
    projector = projector.signed(flips)
    if cells:
        projector.hold(condensed)
    return Embedding(spectrum, embedding.trace, method, projector, backend.cast(scores, rows.dtype))


def _exactly(request: Request, condensed: Array) -> Embedding:
    job, rows = held(request.job, CondensedRows(condensed).on(request.job.backend))
    return embed(replace(request, job=job, rows=rows, landmarks=None))


def _by_landmarks(request: Request, host_job: Job, graph: Array) -> tuple[Embedding, Array]:
    empty, nodes = np.empty((0, 0), request.kernel.dtype), slice(0, graph.shape[0])
    rows = paths.GeodesicRows(empty, graph=graph, job=host_job, nodes=nodes)
    embedding = embed_by_landmarks(
        replace(request, rows=rows.on(request.job.backend)), _CHECKED_ROWS
    )
    projector = embedding.projector
    assert isinstance(projector, LandmarkProjector)
    table = rows.tables[move(projector.anchors.chosen, CPU).tobytes()]
    anchors = replace(projector.anchors, chosen=np.arange(len(table)))
    return replace(embedding, projector=replace(projector, anchors=anchors)), table
