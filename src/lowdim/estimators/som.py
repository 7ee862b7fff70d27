"""The self-organizing map."""

import math
from typing import Any, ClassVar, Literal, Self

from lowdim.backends import CPU, Array, move
from lowdim.blocks import parameters as rule
from lowdim.blocks.batches import in_batches
from lowdim.blocks.job import Job
from lowdim.blocks.placement import beside_laid_out, laid_out
from lowdim.blocks.rows import Rows, refuse_dask
from lowdim.estimators.base import MEASURE_BYTES, generator
from lowdim.estimators.clusterer import Clusterer
from lowdim.solvers.pca.memory import enough_to_solve
from lowdim.solvers.prototypes.codebook import Codebook
from lowdim.solvers.prototypes.grid import Grid
from lowdim.solvers.prototypes.maps import Training

_MOST_NODES = 2**20


class SelfOrganizingMap(Clusterer):
    """A grid of nodes that bends to follow the data, so that neighbours hold similar rows.

    Parameters
    ----------
    shape : (int, int), default (10, 10)
        Rows and columns of nodes. A map of one row is a clusterer.
    topology : "rectangular" or "hexagonal", default "rectangular"
    metric : "euclidean" or "cosine", default "euclidean"
    algorithm : "batch" or "online", default "batch"
        Move all nodes after each pass, or some after each row. "online" runs on the host.
    n_epochs : int, default 20
    radius : (float, float), default None
        The deviation, in nodes, of the Gaussian by which a row pulls its node's neighbours, at the
        start and at the end. None goes by the shape, and ends at 0 for a map of one row.
    random_state : int or generator, default None
        Seeds the order of the rows for "online".
    device : "cpu", "cuda" or "cuda:1", default None
        Where to compute, if not where the input lives. Results return to the input's device.
    memory_limit : int or str, default None
        Working memory, as bytes or as in "4GB". None is a safe share of what is free.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    weights_ : array of shape (rows, columns, n_features)
    positions_ : array of shape (rows * columns, 2)
        Down and across, for the nodes row by row. Neighbours are 1 apart.
    u_matrix_ : array of shape (rows, columns)
        The mean distance between each node's weights and its neighbours'.
    labels_ : array of shape (n_samples,)
    """

    _anchor = "weights_"
    _private = (*Clusterer._private, "_grid")
    _rules: ClassVar[dict[str, rule.Rule]] = {
        "shape": rule.pair_of(rule.integer_from(1)),
        "topology": rule.one_of("rectangular", "hexagonal"),
        "metric": rule.one_of("euclidean", "cosine"),
        "algorithm": rule.one_of("batch", "online"),
        "n_epochs": rule.integer_from(1),
        "radius": rule.NONE | rule.pair_of(rule.NON_NEGATIVE),
    }

    def __init__(
        self,
        shape: tuple[int, int] = (10, 10),
        *,
        topology: Literal["rectangular", "hexagonal"] = "rectangular",
        metric: Literal["euclidean", "cosine"] = "euclidean",
        algorithm: Literal["batch", "online"] = "batch",
        n_epochs: int = 20,
        radius: tuple[float, float] | None = None,
        random_state: Any = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.shape = shape
        self.topology = topology
        self.metric = metric
        self.algorithm = algorithm
        self.n_epochs = n_epochs
        self.radius = radius
        self.random_state = random_state
        self.device = device
        self.memory_limit = memory_limit
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to X, of shape (n_samples, n_features)."""
        self._train(X, type(self)._fit, self._enough_memory)
        return self

    def _fit(self, job: Job, rows: Rows) -> None:
        height, width = map(int, self.shape)
        if height * width > _MOST_NODES:
            raise ValueError(f"shape={self.shape} has over {_MOST_NODES:,} nodes. Make it smaller.")
        job = job.reserve(self._map_bytes(rows), f"A map of {height * width:,} nodes")
        job, rows = laid_out(job, rows)
        backend, grid = job.backend, Grid(height, width, self.topology == "hexagonal")
        rng, is_cosine = generator(self.random_state), self.metric == "cosine"
        training = Training(job, rows, grid, is_cosine, self._radii(grid), int(self.n_epochs), rng)
        codebook = training.in_batches() if self.algorithm == "batch" else training.online()

        weights = backend.cast(codebook.prototypes, rows.dtype)
        self.weights_ = backend.xp.reshape(weights, (height, width, rows.width))
        self.positions_ = backend.asarray(grid.positions, rows.dtype)
        self.u_matrix_ = backend.asarray(grid.mean_gaps(move(codebook.prototypes, CPU)), rows.dtype)
        self._grid = grid
        self._store(job, rows, codebook)

    def _map_bytes(self, rows: Rows) -> int:
        return 96 * math.prod(map(int, self.shape)) * (rows.width + 4)

    def _enough_memory(self, job: Job, rows: Rows) -> float:
        start = enough_to_solve(job, rows, min(2, rows.width))
        passes = Codebook.pass_bytes(rows, math.prod(map(int, self.shape)))
        return self._map_bytes(rows) + beside_laid_out(max(start, passes), job, rows)

    def _check_distribution(self, X: Any) -> None:
        if self.algorithm == "online":
            refuse_dask(X, "algorithm='online', which takes one row after another,", "Use 'batch'")

    def _radii(self, grid: Grid) -> tuple[float, float]:
        if self.radius is not None:
            return float(self.radius[0]), float(self.radius[1])
        short, long = sorted((grid.height, grid.width))
        if short == 1:
            return (long / 6 if self.algorithm == "batch" else 0.0), 0.0
        last = min(1.1, 0.25 + long / 20)
        return max(long / 4, last), last

    def transform(self, X: Any) -> Array:
        """The position of each row's node on the grid, of shape (m, 2)."""
        rows = self._new_rows(X)
        return self._for_each_row(rows, (self._codebook, self.positions_), _positions, 2)

    def quantization_error(self, X: Any) -> float:
        """The mean distance between a row and its node's weights; under "cosine", 1 - cos."""
        rows = self._new_rows(X)
        return self._mean(rows, self._codebook, _distances)

    def topographic_error(self, X: Any) -> float:
        """The share of rows whose two nearest nodes do not touch, by a side or a corner."""
        rows = self._new_rows(X)
        return self._mean(rows, (self._codebook, self.positions_), _is_torn)

    @property
    def _n_features_out(self) -> int:
        return 2


def _positions(model: tuple[Codebook, Array], job: Job, rows: Rows) -> Array:
    codebook, positions = model
    positions = job.backend.cast(positions, rows.dtype)

    def of_batch(job: Job, batch: Rows) -> Array:
        return job.backend.take_rows(positions, codebook.labels(job, batch))

    return in_batches(job, rows, of_batch, MEASURE_BYTES)


def _distances(codebook: Codebook, job: Job, rows: Rows) -> Array:
    squares = codebook.least_squares(job, rows)
    return squares / 2 if codebook.unit_rows else job.backend.xp.sqrt(squares)


def _is_torn(model: tuple[Codebook, Array], job: Job, rows: Rows) -> Array:
    (codebook, positions), backend = model, job.backend
    pairs = codebook.two_nearest(job, rows)
    gaps = backend.take_rows(positions, pairs[:, 0]) - backend.take_rows(positions, pairs[:, 1])
    return backend.cast(backend.row_squares(gaps) > 2.5)
