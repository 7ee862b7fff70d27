"""Classical MDS of the distances along a graph: of all of them, or of those from landmarks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from lowdim.backends import CPU, Array, Precision, graphs, move
from lowdim.backends.precision import ITEMSIZE, wide_enough
from lowdim.blocks.job import Job, length, spans
from lowdim.blocks.placement import held, relocate
from lowdim.blocks.rows import Rows
from lowdim.blocks.views import CondensedRows
from lowdim.gram.embedding import Embedding, Projector
from lowdim.gram.geodesic_memory import GeodesicMemory
from lowdim.gram.given import GivenKernel
from lowdim.gram.landmark_route import LandmarkProjector, embed_by_landmarks
from lowdim.gram.request import Request
from lowdim.gram.routes import embed
from lowdim.solvers.geodesics import paths
from lowdim.solvers.geodesics.neighbours import Neighbourhood
from lowdim.solvers.geodesics.searching import EDGE_BYTES, TooManyEdgesError
from lowdim.solvers.signs import signs

# Of the distances of new rows, made at a time; and of the training rows' that a model keeps.
_MOST_BATCHED = 2**26
_MOST_HELD = 2**27
# For the smallest tiles of a product with the distances.
_LEAST_TILES = 2**16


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

    def _between_nodes(self, job: Job) -> tuple[Job, Array | None]:
        """What is left of the job, and all distances if they are held or there is room."""
        known = vars(self).get("_held")
        if not self.cells or (known is not None and known.ndim == 2):
            return job, known
        inner: Any = self.inner
        size, dtype = len(self.order), inner.kernel.stored_as
        square = size**2 * ITEMSIZE[dtype]
        if square + square / 2 * (known is None) > 0.75 * job.budget:
            return job, None
        if known is None:
            known = paths.all_pairs(job, self.graph, self.cells, dtype)
        self.hold(known := CondensedRows(known).block(slice(0, size)))
        return job.reserve(square, "The distances"), known

    def project(self, job: Job, rows: Rows, training: Rows | None = None) -> Array:
        backend = job.backend
        job = job.on(CPU).quiet()
        rows = rows.on(CPU)
        job.reserve(self._least_memory(rows), f"Placing rows among {len(self.order):,} others")
        check_rows(job, rows, self.neighbourhood)
        job = job.reserve(self.neighbourhood.search.tree_size + 16 * len(self.order), "The index")
        has_room = job.budget > 4 * self._least_memory(rows)
        job, known = self._between_nodes(job) if has_room else (job, None)
        inner: Any = self.inner
        width = inner.coefficients.shape[1]
        job.check_output(rows.count * width, rows.dtype, "transform them in batches")
        out = np.empty((rows.count, width), rows.dtype)
        nodes = graphs.inverse_of(self.order).astype(np.int32)
        for span, edges in self._edge_batches(job, rows):
            edges.indices = nodes[edges.indices].astype(edges.indices.dtype, copy=False)
            rest = job.reserve(EDGE_BYTES / 2 * edges.nnz, "The neighbours of one row")
            self._score(rest, edges, known, out[span])
        return move(out, backend)

    @property
    def _row_bytes(self) -> int:
        """For the distances of one new row."""
        return 24 * (len(self.order) if self.table is None else len(self.table))

    def _least_memory(self, rows: Rows) -> float:
        """To place one row at a time."""
        size, neighbourhood = len(self.order), self.neighbourhood
        inner: Any = self.inner
        edges = neighbourhood.count or np.diff(self.graph.indptr).max()
        search = neighbourhood.least_search_memory(rows) + 4 * EDGE_BYTES * edges
        paths_of_one = 4 * self._row_bytes + paths.NODE_BYTES * size * (self.table is None)
        product = self._row_bytes * (inner.coefficients.shape[1] + 8) + _LEAST_TILES
        return neighbourhood.search.tree_size + 16 * size + search + 2 * (paths_of_one + product)

    def _edge_batches(self, job: Job, rows: Rows) -> Iterator[tuple[slice, Array]]:
        """Some rows at a time, with their edges to the training rows."""
        size = len(self.order)
        most_edges = job.budget // (4 * EDGE_BYTES)
        usual = self.neighbourhood.count or 2 * self.graph.nnz // size
        pending = spans(rows.count, most_edges // max(usual, 1))[::-1]
        while pending:
            span = pending.pop()
            searching = job.reserve(EDGE_BYTES * most_edges, "The neighbours of one row")
            try:
                edges = self.neighbourhood.edges_of_new(
                    searching, rows.part(span), size, most_edges
                )
            except TooManyEdgesError as found:
                if length(span) == 1:
                    most_edges = found.count
                halves = spans(length(span), -(-length(span) // 2))[::-1]
                pending += [slice(span.start + h.start, span.start + h.stop) for h in halves]
            else:
                yield span, edges

    def _score(self, job: Job, edges: Array, known: Array | None, out: Array) -> None:
        batch = max(1, min(job.budget // 4, _MOST_BATCHED) // self._row_bytes)
        job = job.reserve(batch * self._row_bytes, "The distances of one row")
        for span in spans(len(out), batch):
            if known is not None:
                distances = paths.paths_over(job, edges[span], known)
            elif self.table is None:
                distances = paths.paths_from(job, self.graph, edges[span], "float64")
            else:
                distances = graphs.paths_through(edges[span], self.table)
            out[span] = self.inner.project(job, Rows(distances), Rows(distances))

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
        for span in job.blocks(size, 16 * size):  # sums in opposite orders differ by rounding
            matrix[span] = np.minimum(matrix[span], matrix[:, span].T)
        return matrix

    def centred_squares(self, job: Job) -> float:
        """The sum of the squared entries of the centred matrix -d^2 / 2, which is never held."""
        size = len(self.order)
        job = job.reserve(16 * size, "The means of the distances")
        means, total = np.empty(size), 0.0
        for span in job.blocks(size, 16 * size, at_least=256):
            block = paths.paths_of_nodes(job.quiet(), self.graph, CPU.indices(span), "float64")
            block *= block
            means[span] = block.mean(axis=1)
            block -= means[span, None]
            total += float(CPU.row_squares(block).sum())
        # By symmetry, the means of the columns that are left are those of the rows, less theirs.
        return (total - size**2 * float(means.var())) / 4


def check_rows(job: Job, rows: Rows, neighbourhood: Neighbourhood) -> None:
    if neighbourhood.search.rows is None:
        GivenKernel(dtype=rows.dtype, stored_as=rows.dtype, distances=True).check_new(job, rows)
    else:
        rows.refuse_non_finite(allow_nan=neighbourhood.search.metric == "nan_euclidean", job=job)


def embed_geodesics(request: Request, neighbourhood: Neighbourhood) -> Embedding:
    """`request.kernel` is a given one of distances."""
    job, rows = request.job.on(CPU), request.rows.on(CPU)
    memory = GeodesicMemory.of(request, neighbourhood)
    landmarks = memory.landmarks
    with CPU.parallel():
        graph = _graph(job, rows, neighbourhood, memory)
        rows.check_magnitude(longest := float(graph.data.max()))
        dtype = wide_enough(rows.dtype, longest)
        memory.check(job, graph.nnz // 2, dtype)
        job = job.reserve(memory.holding(graph.nnz // 2, dtype), "The distances")
        kernel = GivenKernel(dtype=dtype, stored_as=dtype, distances=True, definite=False)
        request = replace(
            request, job=job if request.job.backend is CPU else request.job, kernel=kernel
        )
        table = cells = None
        if landmarks:
            graph = graphs.reordered(graph, order := graphs.local_order(graph))
            embedding, table = _by_landmarks(request, job, graph, memory.checked)
        else:
            order, cells = paths.order_by_cells(graph)
            graph = graphs.reordered(graph, order)
            condensed = paths.all_pairs(job, graph, cells, dtype)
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


def _graph(job: Job, rows: Rows, neighbourhood: Neighbourhood, memory: GeodesicMemory) -> Array:
    """The graph of neighbours, unless the fit as a whole has no room for its edges."""
    most_edges = memory.most_edges(job, rows.dtype)
    edges = rows.count**2
    if edges > most_edges or neighbourhood.count:
        fewest, edges = neighbourhood.estimate_edges(job, rows)
        if fewest > most_edges:
            memory.check(job, edges, rows.dtype)
    # The search may use what the likely edges leave, and a radius may have the rest.
    to_search = max(memory.least_search, (job.budget - memory.building(edges)) / 2)
    most_edges = min(most_edges, int(job.budget - to_search - memory.building(0)) // EDGE_BYTES)
    searching = job.reserve(job.budget - to_search, "The graph of neighbours")
    try:
        return neighbourhood.graph(searching, rows, most_edges)
    except TooManyEdgesError as found:
        memory.check(job, found.count, rows.dtype)
        edges = found.count
    searching = job.reserve(memory.building(edges), "The graph of neighbours")
    return neighbourhood.graph(searching, rows, edges)


def _exactly(request: Request, condensed: Array) -> Embedding:
    job, rows = held(request.job, CondensedRows(condensed).on(request.job.backend))
    return embed(replace(request, job=job, rows=rows, landmarks=None))


def _by_landmarks(
    request: Request, host_job: Job, graph: Array, checked: int
) -> tuple[Embedding, Array]:
    empty, nodes = np.empty((0, 0), request.kernel.dtype), slice(0, graph.shape[0])
    rows = paths.GeodesicRows(empty, graph=graph, job=host_job, nodes=nodes)
    embedding = embed_by_landmarks(replace(request, rows=rows.on(request.job.backend)), checked)
    projector = embedding.projector
    assert isinstance(projector, LandmarkProjector)
    table = rows.tables[move(projector.anchors.chosen, CPU).tobytes()]
    anchors = replace(projector.anchors, chosen=np.arange(len(table)))
    return replace(embedding, projector=replace(projector, anchors=anchors)), table
