"""k-means clustering."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowdim.backends import CPU, Array
from lowdim.backends.caller import warn
from lowdim.backends.precision import wide_enough
from lowdim.blocks import parameters as rule
from lowdim.blocks.job import Job
from lowdim.blocks.placement import beside_laid_out, laid_out, relocate
from lowdim.blocks.rows import Rows, as_rows
from lowdim.blocks.weights import as_weights, weights_memory
from lowdim.estimators.clusterer import Clusterer
from lowdim.solvers.moments import column_moments
from lowdim.solvers.prototypes.codebook import Codebook
from lowdim.solvers.prototypes.lloyd import Clustering, lloyd, sums_of
from lowdim.solvers.prototypes.seeding import Seeding, least_seeding_memory

# Sums about the mean of all rows are the fastest, and are rounded to 1e-14 of its distance. With
# the inertia below this share of the scatter, that passes 1e-9 of a cluster's radius.
_TIGHT_CLUSTERS = 1e-10
# For each coordinate of a centre: the best, the last and the next, and the sums in the making.
_CENTRE_BYTES = 96


class KMeans(Clusterer):
    """Lloyd's k-means, with distances from coordinate differences, which no offset disturbs.

    Parameters
    ----------
    n_clusters : int, default 8
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        A callable takes X, n_clusters and random_state, and returns such an array.
    n_init : int or "auto", default "auto"
        Runs, of which the best is kept. "auto" is 10 for "random" and a callable, and otherwise 1.
    max_iter : int, default 300
    tol : float, default 1e-4
        Stop once the centres' squared shifts add up to this share of the mean column variance.
    verbose : bool, default 0
        Show progress bars.
    random_state : int or generator, default None
    copy_x, algorithm
        Accepted as in scikit-learn, and without effect.
    device : "cpu", "cuda" or "cuda:1", default None
        Where to compute, if not where the input lives. Results return to the input's device.
    memory_limit : int or str, default None
        Working memory, as bytes or as in "4GB". None is a safe share of what is free.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
    inertia_ : float
        The sum of the rows' squared distances from their centres, times their weights.
    n_iter_ : int
    """

    _anchor = "cluster_centers_"
    _rules: ClassVar[dict[str, rule.Rule]] = {
        "n_clusters": rule.integer_between(1, 2**24),
        "init": rule.one_of("k-means++", "random") | rule.FUNCTION | rule.TABLE,
        "n_init": rule.one_of("auto") | rule.integer_from(1),
        "max_iter": rule.integer_from(1),
        "tol": rule.NON_NEGATIVE,
        "copy_x": rule.BOOLEAN,
        "algorithm": rule.one_of("lloyd", "elkan"),
    }
    _fewest_rows = 1

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | Array | Callable[..., Array] = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: bool = 0,  # type: ignore[assignment]
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device
        self.memory_limit = memory_limit

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster X, of shape (n_samples, n_features). A weight of 2 counts a row twice."""
        step = partial(type(self)._fit, sample_weight=sample_weight)
        self._train(X, step, partial(self._enough_memory, sample_weight))
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster X and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Cluster X and return its distances from the centres."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def _fit(self, job: Job, rows: Rows, sample_weight: Any) -> None:
        if self.n_clusters > rows.count:
            raise ValueError(
                f"n_clusters={self.n_clusters} is more than the {rows.count} sample(s) in X. "
                "Lower it."
            )
        job, rows = laid_out(job, rows)
        job, weights = as_weights(job, sample_weight, rows)
        backend, summing = job.backend, job.quiet()
        job = job.reserve(
            _CENTRE_BYTES * self.n_clusters * rows.width, f"{self.n_clusters:,} centres"
        )
        if callable(self.init):
            remedy = "pass the centres as init"
            job.on(CPU).reserve(rows.bytes_to_convert, "X as one array, for init,", remedy)
        moments = column_moments(summing, rows, weights)
        if not (weight := float(moments.mean.weight[0])):
            raise ValueError("sample_weight is zero for all rows. Some weights must be positive.")
        variance = moments.total / weight
        dtype = wide_enough(rows.dtype, variance**0.5)
        origin = moments.mean.value
        mean = Codebook(origin[None, :], origin, wide_enough("float32", variance**0.5))
        rng = rule.random_generator(self.random_state)
        seeding = Seeding(job, rows, weights, mean, variance, dtype, int(self.n_clusters), rng)
        best: Clustering | None = None
        limits = int(self.max_iter), self.tol * variance / rows.width
        for centres in self._starts(seeding):
            codebook = mean.moved_to(centres)
            found = lloyd(job, rows, codebook, weights, *limits)
            if 0 < found.inertia < _TIGHT_CLUSTERS * moments.total:
                found = lloyd(job, rows, codebook.about_prototypes(), weights, *limits)
            best = found if best is None or found.inertia < best.inertia * (1 - 1e-9) else best
        assert best
        if best.filled < self.n_clusters:
            warn(
                f"Only {best.filled} of the {self.n_clusters} clusters have rows, as X has too "
                "few distinct ones. Lower n_clusters.",
                ConvergenceWarning,
            )
        self.cluster_centers_ = backend.cast(best.codebook.prototypes, rows.dtype)
        self.inertia_, self.n_iter_ = best.inertia, best.iterations
        self._store(job, rows, mean.moved_to(best.codebook.prototypes))

    def _enough_memory(self, sample_weight: Any, job: Job, rows: Rows) -> float:
        count = int(self.n_clusters)
        start = rows.bytes_to_convert if callable(self.init) else least_seeding_memory(rows, count)
        # Seeding and margins may take half of what is left.
        passes = 2 * Codebook.pass_bytes(rows, count)
        needed = _CENTRE_BYTES * count * rows.width + start + passes
        return beside_laid_out(weights_memory(sample_weight, rows) + needed, job, rows)

    def _starts(self, seeding: Seeding) -> Iterator[Array]:
        init, job, rows = self.init, seeding.job, seeding.rows
        if not (isinstance(init, str) or callable(init)):
            yield self._given_centres(job, rows, init)
            return
        runs = (1 if init == "k-means++" else 10) if self.n_init == "auto" else int(self.n_init)
        if isinstance(init, str):
            yield from seeding.starts(runs, at_random=init == "random")
            return
        for _ in range(runs):
            state = np.random.RandomState(seeding.rng.integers(2**32))
            centres = init(rows.array, seeding.count, random_state=state)
            yield self._given_centres(job, rows, centres)

    def _given_centres(self, job: Job, rows: Rows, centres: Any) -> Array:
        given = as_rows(centres, "init").gathered().on(job.backend)
        if (given.count, given.width) != (self.n_clusters, rows.width):
            raise ValueError(
                f"init has shape ({given.count}, {given.width}), but needs a row for each cluster "
                f"and a column for each feature: ({self.n_clusters}, {rows.width})."
            )
        given.refuse_non_finite()
        return job.backend.copy(given.block(slice(0, given.count), "float64"))

    def transform(self, X: Any) -> Array:
        """Distances from the centres, of shape (m, n_clusters)."""
        rows = self._new_rows(X)
        return self._for_each_row(rows, self._codebook, Codebook.distances, self._n_features_out)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of X."""

        def inertia(job: Job, rows: Rows) -> float:
            codebook = relocate(self._codebook, job.backend)
            job, weights = as_weights(job, sample_weight, rows)
            return float(sums_of(job, rows, codebook, weights)[0, -1])

        return -self._placement().run(self._new_rows(X), inertia)

    @property
    def _n_features_out(self) -> int:
        return self.cluster_centers_.shape[0]
