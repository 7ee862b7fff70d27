"""Classical MDS of the distances along a graph: of all of them, or of those from landmarks."""

from dataclasses import dataclass, replace
from typing import ClassVar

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

    def project(self, job: Job, rows: Rows, training: Rows | None = None) -> Array:
        backend, job, rows = job.backend, job.on(CPU), rows.on(CPU)
        check_rows(job, rows, self.neighbourhood)
        edges = self.neighbourhood.edges_of_new(job, rows)
        edges.indices = graphs.inverse_of(self.order)[edges.indices].astype(edges.indices.dtype)
        each = 24 * len(self.order)
        if self.table is not None:
            each = 32 * len(self.table) * (1 + edges.nnz // rows.count)
        batch = max(1, min(job.budget // 4, 2**27) // each)
        job, scores = job.reserve(batch * each, "The distances of one row").quiet(), []
        for span in spans(rows.count, batch):
            if self.table is None:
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
        solve = _by_landmarks if landmarks else _exactly
        embedding, order, table = solve(request, job, graph)

    inner = relocate(embedding.projector, CPU)
    projector = GeodesicProjector(
        neighbourhood, graphs.reordered(graph, order), order, inner, table
    )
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
    return Embedding(
        spectrum, embedding.trace, method, projector.signed(flips), backend.cast(scores, rows.dtype)
    )


def _exactly(request: Request, host_job: Job, graph: Array) -> tuple[Embedding, Array, None]:
    condensed, order = paths.all_pairs(host_job, graph, request.kernel.dtype)
    job, rows = held(request.job, CondensedRows(condensed).on(request.job.backend))
    return embed(replace(request, job=job, rows=rows, landmarks=None)), order, None


def _by_landmarks(request: Request, host_job: Job, graph: Array) -> tuple[Embedding, Array, Array]:
    order, empty = graphs.local_order(graph), np.empty((0, 0), request.kernel.dtype)
    nodes = slice(0, len(order))
    rows = paths.GeodesicRows(
        empty, graph=graphs.reordered(graph, order), job=host_job, nodes=nodes
    )
    embedding = embed_by_landmarks(
        replace(request, rows=rows.on(request.job.backend)), _CHECKED_ROWS
    )
    projector = embedding.projector
    assert isinstance(projector, LandmarkProjector)
    table = rows.tables[move(projector.anchors.chosen, CPU).tobytes()]
    anchors = replace(projector.anchors, chosen=np.arange(len(table)))
    return replace(embedding, projector=replace(projector, anchors=anchors)), order, table
