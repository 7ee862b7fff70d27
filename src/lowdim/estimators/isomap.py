"""Isomap: classical MDS of the distances along a graph of neighbours."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

from sklearn.utils.validation import check_is_fitted

from lowdim.backends import CPU, Array, backend_of, move
from lowdim.backends.graphs import Search
from lowdim.blocks import parameters as rule
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows, refuse_dask
from lowdim.estimators.kernel_pca import KernelPCA
from lowdim.estimators.spectral import Embedder
from lowdim.gram.geodesic_memory import GeodesicMemory
from lowdim.gram.geodesic_route import GeodesicProjector, check_rows, embed_geodesics
from lowdim.gram.given import GivenKernel, fit_given
from lowdim.gram.memory import stand_in
from lowdim.solvers.geodesics.neighbours import Neighbourhood
from lowdim.solvers.moments import column_moments

_INFINITY = rule.Rule("inf", lambda value: isinstance(value, Real) and value == math.inf)


class Isomap(Embedder):
    """Coordinates that keep the distances along the data, which unrolls a curved sheet.

    Parameters
    ----------
    n_neighbors : int or None, default 5
    radius : float, default None
        Join all rows within it instead. `n_neighbors` must then be None.
    n_components : int, default 2
    tol : float, default 0
        The bound on |B v - l v| / l. 0 means 1e-8 for float64 and 1e-5 for float32.
    metric : str or callable, default "minkowski"
        Any that scikit-learn's neighbour search takes. With "precomputed", X holds the distances,
        dense or as a sparse graph.
    p : float, default 2
        The power of the "minkowski" metric.
    metric_params : dict, default None
    eigen_solver, max_iter, path_method, neighbors_algorithm, n_jobs
        Accepted as in scikit-learn, and without effect.
    n_landmarks : int, default None
        Use only the distances from that many rows, in time and memory that are linear in the rows.
    random_state : int or generator, default None
        Seeds the solver's start, which changes the answer only within `tol`, and the landmarks.
    device : "cpu", "cuda" or "cuda:1", default None
        Where to find the eigenpairs, if not where the input lives. The graph is on the host.
    memory_limit : int or str, default None
        Working memory, as bytes or as in "4GB". None is a safe share of what is free.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_, explained_variance_ratio_ : arrays of shape (n_components,)
    residuals_ : array of shape (n_components,)
        The measured |B v - l v| / l, with the rounding floor added.
    n_passes_ : int
    method_ : "stored" or "landmarks"
    dist_matrix_ : array of shape (n_samples, n_samples)
    kernel_pca_ : KernelPCA
    nbrs_ : sklearn.neighbors.NearestNeighbors
        These three are computed on each access.
    """

    _rules: ClassVar[dict[str, rule.Rule]] = {
        "n_neighbors": rule.NONE | rule.integer_from(1),
        "radius": rule.NONE | rule.NON_NEGATIVE | _INFINITY,
        "n_components": rule.integer_from(1),
        "eigen_solver": rule.one_of("auto", "arpack", "dense"),
        "max_iter": rule.NONE | rule.integer_from(1),
        "path_method": rule.one_of("auto", "FW", "D"),
        "neighbors_algorithm": rule.one_of("auto", "brute", "kd_tree", "ball_tree"),
        "n_jobs": rule.NONE | rule.INTEGER,
        "metric": rule.TEXT | rule.FUNCTION,
        "p": rule.Rule("a number of 1 or more", lambda p: rule.NUMBER.allows(p) and p >= 1)
        | _INFINITY,
        "metric_params": rule.NONE | rule.DICTIONARY,
    }
    _projector: GeodesicProjector

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = None,
        n_components: int = 2,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        path_method: str = "auto",
        neighbors_algorithm: str = "auto",
        n_jobs: int | None = None,
        metric: str | Callable[..., float] = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        random_state: Any = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.n_components = n_components
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.path_method = path_method
        self.neighbors_algorithm = neighbors_algorithm
        self.n_jobs = n_jobs
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_landmarks = n_landmarks
        self.random_state = random_state
        self.device = device
        self.memory_limit = memory_limit
        self.verbose = verbose

    def _fit(self, job: Job, rows: Rows, with_scores: bool) -> Array:
        self._check_counts(rows)
        self._check_neighbours(rows)
        kernel = GivenKernel(dtype=rows.dtype, stored_as=rows.dtype, distances=True)
        neighbourhood = self._neighbourhood(job, rows)
        embedding = embed_geodesics(self._request(job, rows, kernel, True), neighbourhood)
        embedding.warn_if_indefinite("The distances along the graph are not Euclidean", 0.05)
        self._row_results = self._store(embedding, rows, copy=False)
        self._training = None
        return self._row_results

    def _check_distribution(self, X: Any) -> None:
        way_out = "Fit to a sample of the rows, and transform the Dask array"
        refuse_dask(X, "Isomap's graph of neighbours", way_out)

    def _check_neighbours(self, rows: Rows) -> None:
        if (self.n_neighbors is None) == (self.radius is None):
            raise ValueError(
                f"n_neighbors={self.n_neighbors} and radius={self.radius} do not go together. "
                "Give one of them, and set the other to None."
            )
        if self.n_neighbors is not None and self.n_neighbors >= rows.count:
            raise ValueError(
                f"n_neighbors={self.n_neighbors} is more than the {rows.count - 1} others that "
                f"each row of X has (n_samples={rows.count}). Lower it."
            )

    def _neighbourhood(self, job: Job, rows: Rows) -> Neighbourhood:
        kept = None
        if self.metric != "precomputed":
            column_moments(job.quiet(), rows, allow_nan=self.metric == "nan_euclidean")
            kept = move(rows.kept().data, CPU)
        elif not rows.is_sparse or rows.count != rows.width:
            fit_given(job, rows, distances=True)
        neighbourhood = self._among(kept)
        if self.metric == "precomputed" and rows.is_sparse:
            check_rows(job, rows, neighbourhood)
        return neighbourhood

    def _among(self, data: Array | None) -> Neighbourhood:
        search = Search(data, self.metric, float(self.p), self.metric_params)
        radius = None if self.radius is None else float(self.radius)
        return Neighbourhood(search, self.n_neighbors and int(self.n_neighbors), radius)

    def _enough_memory(self, job: Job, rows: Rows) -> float:
        """The edges within a radius go by the values, so the fit itself counts them."""
        data = None if self.metric == "precomputed" else move(rows.kept().data, CPU)
        request = self._request(job, rows, stand_in(True, False), True)
        memory = GeodesicMemory.of(request, self._among(data))
        edges = rows.count * ((self.n_neighbors or 0) + 1)
        return memory.enough(edges, rows.dtype) + rows.pass_bytes

    @property
    def dist_matrix_(self) -> Array:
        home = backend_of(self.embedding_)
        job = Job.start(CPU, self.memory_limit)
        with CPU.parallel():
            matrix = self._projector.distances(job, home.precision_of(self.embedding_))
        return move(matrix, home)

    @property
    def kernel_pca_(self) -> KernelPCA:
        matrix = self.dist_matrix_
        matrix *= matrix
        matrix *= -0.5
        shared = {"tol": self.tol, "memory_limit": self.memory_limit}
        return KernelPCA(self.n_components, kernel="precomputed").set_params(**shared).fit(matrix)

    @property
    def nbrs_(self) -> Any:
        from sklearn.neighbors import NearestNeighbors

        check_is_fitted(self)
        rows = self._projector.neighbourhood.search.rows
        shared = ("n_neighbors", "radius", "metric", "p", "metric_params")
        index = NearestNeighbors(**{name: getattr(self, name) for name in shared})
        return index.fit(move(self.dist_matrix_, CPU) if rows is None else rows)

    def reconstruction_error(self) -> float:
        """The Frobenius norm of what the embedding leaves of the centred matrix, over n_samples."""
        check_is_fitted(self)
        with CPU.parallel():
            squares = self._projector.centred_squares(Job.start(CPU, self.memory_limit))
        values = CPU.cast(move(self.eigenvalues_, CPU))
        return max(squares - float(values @ values), 0.0) ** 0.5 / self.embedding_.shape[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        return tags
