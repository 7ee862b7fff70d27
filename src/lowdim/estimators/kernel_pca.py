"""Kernel principal component analysis."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal

from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from lowdim.backends import Array, backend_of, move
from lowdim.backends.caller import warn
from lowdim.blocks import parameters as rule
from lowdim.blocks.job import Job
from lowdim.blocks.rows import Rows, refuse_dask
from lowdim.estimators.base import as_result
from lowdim.estimators.spectral import SpectralEstimator
from lowdim.gram import kernels
from lowdim.gram.embedding import Embedding, Projector
from lowdim.gram.memory import enough_to_embed, enough_to_invert, stand_in
from lowdim.gram.preimage import Preimage, least_memory
from lowdim.gram.routes import embed
from lowdim.gram.tiled_route import KernelProjector
from lowdim.solvers.pca.model import LinearInverse


class KernelPCA(SpectralEstimator):
    """Exact kernel PCA, in memory that is linear in the number of rows.

    Parameters
    ----------
    n_components : int, default None
        None keeps every component with a positive eigenvalue, which needs an n x n matrix.
    kernel : str or callable, default "linear"
        "rbf", "laplacian", "poly", "sigmoid", "cosine", "linear", "precomputed", or a symmetric
        function of two rows.
    gamma : float or "variance", default None
        None is 1 / n_features; "variance" is one over the sum of the column variances.
    degree, coef0 : float, default 3 and 1
        Of the "poly" and "sigmoid" kernels.
    kernel_params : dict, default None
        Keyword arguments for a callable kernel.
    alpha : float, default 1.0
        The ridge of the inverse transform. The linear kernel's inverse is exact and has none.
    fit_inverse_transform : bool, default False
    tol : float, default 0
        The bound on |K v - l v| / l. 0 means 1e-8 for float64 and 1e-5 for float32.
    remove_zero_eig : bool, default False
        Drop the components beyond the rank, instead of returning zero columns.
    random_state : int or generator, default None
        Seeds the solver's start, which changes the answer only within `tol`, and the landmarks.
    copy_X : bool, default True
        False keeps a reference to X, which must then not change.
    eigen_solver, max_iter, iterated_power, n_jobs
        Accepted as in scikit-learn, and without effect.
    center : bool, default True
        Centre the rows in feature space.
    method : "auto", "stored", "streamed" or "fourier", default "auto"
        Keep the kernel matrix's triangle, compute it again in each pass, or for the RBF kernel on
        up to 3 features use its Fourier series. All are exact, and "auto" takes the cheapest.
    n_landmarks : int, default None
        Approximate the matrix from that many of its columns, in time that is linear in the rows.
    device : "cpu", "cuda" or "cuda:1", default None
        Where to compute, if not where the input lives. Results return to the input's device.
    memory_limit : int or str, default None
        Working memory, as bytes or as in "4GB". None is a safe share of what is free.
    verbose : bool, default False
        Show progress bars.

    Attributes
    ----------
    eigenvalues_, explained_variance_ratio_ : arrays of shape (n_components,)
    eigenvectors_ : array of shape (n_samples, n_components)
    residuals_ : array of shape (n_components,)
        The measured |K v - l v| / l, with the rounding floor added.
    n_passes_ : int
        Passes over the kernel matrix, or over the rows on the routes that are linear in them.
    method_ : "stored", "streamed", "fourier", "landmarks" or "pca"
    gamma_ : float
    X_fit_ : array of shape (n_samples, n_features)
    dual_coef_, X_transformed_fit_ : arrays
        Of the inverse transform, if it was fitted.
    """

    _private = (*SpectralEstimator._private, "_preimage")
    _rules: ClassVar[dict[str, rule.Rule]] = kernels.RULES | {
        "n_components": rule.NONE | rule.integer_from(1),
        "kernel_params": rule.NONE | rule.DICTIONARY,
        "alpha": rule.NON_NEGATIVE,
        "fit_inverse_transform": rule.BOOLEAN,
        "eigen_solver": rule.one_of("auto", "dense", "arpack", "randomized"),
        "max_iter": rule.NONE | rule.integer_from(1),
        "iterated_power": rule.one_of("auto") | rule.integer_from(0),
        "remove_zero_eig": rule.BOOLEAN,
        "copy_X": rule.BOOLEAN,
        "n_jobs": rule.NONE | rule.INTEGER,
        "center": rule.BOOLEAN,
        "method": rule.one_of("auto", "stored", "streamed", "fourier"),
    }

    def __init__(
        self,
        n_components: int | None = None,
        *,
        kernel: str | Callable[..., float] = "linear",
        gamma: float | Literal["variance"] | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        fit_inverse_transform: bool = False,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        iterated_power: int | str = "auto",
        remove_zero_eig: bool = False,
        random_state: Any = None,
        copy_X: bool = True,
        n_jobs: int | None = None,
        center: bool = True,
        method: str = "auto",
        n_landmarks: int | None = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.alpha = alpha
        self.fit_inverse_transform = fit_inverse_transform
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.iterated_power = iterated_power
        self.remove_zero_eig = remove_zero_eig
        self.random_state = random_state
        self.copy_X = copy_X
        self.n_jobs = n_jobs
        self.center = center
        self.method = method
        self.n_landmarks = n_landmarks
        self.device = device
        self.memory_limit = memory_limit
        self.verbose = verbose

    def _fit(self, job: Job, rows: Rows, with_scores: bool) -> Array | None:
        self._check_counts(rows)
        if self.fit_inverse_transform and self.kernel == "precomputed":
            raise ValueError(
                "Cannot fit_inverse_transform with a precomputed kernel: there are no rows to "
                "map back to. Pass the rows and name the kernel."
            )
        if self.n_landmarks is not None and self.method != "auto":
            raise ValueError(
                f"method={self.method!r} is an exact route, and n_landmarks asks for an "
                "approximate one. Leave one of them out."
            )
        if self.fit_inverse_transform:  # so that it is not refused after the rest of the fit
            is_dense = self._has_dense_inverse
            remedy = "use a positive alpha and kernel" if is_dense else ""
            job.reserve(least_memory(rows, is_dense), "The inverse transform", remedy)
        choice = kernels.KernelChoice(
            self.kernel, self.gamma, self.degree, self.coef0, self.kernel_params
        )
        kernel, self.gamma_ = choice.fit(job, rows, centred=self.center)
        with_scores = with_scores or self.fit_inverse_transform
        request = self._request(job, rows, kernel, with_scores)
        request = replace(request, center=bool(self.center), method=self.method)
        is_linear = self.kernel in ("linear", "cosine")
        embedding = embed(request, linear=is_linear, unit_rows=self.kernel == "cosine")
        if not kernel.definite:
            embedding.warn_if_indefinite("The kernel is not positive semidefinite on these rows")
        self._warn_if_too_narrow(embedding, rows.count)
        if self.remove_zero_eig:
            embedding = embedding.without_zeros()

        scores = self._store(embedding, rows, self.copy_X and not kernel.is_given)
        if not embedding.is_linear_time:
            self._row_results = rows.backend.cast(embedding.spectrum.vectors, rows.dtype)
        elif not rows.is_out_of_core:
            self._row_results = _unit_columns(scores, self.eigenvalues_, copy=with_scores)
        self._preimage: KernelProjector | LinearInverse | None = None
        if self.fit_inverse_transform:
            choice = replace(choice, gamma=self.gamma_)
            preimage = Preimage(job, choice, self.alpha, request.tol, request.rng)
            self._fit_inverse(preimage, rows, move(scores, job.backend))
        return scores

    def _enough_memory(self, job: Job, rows: Rows) -> float:
        # A large offset makes the centred linear kernel read sparse rows as dense ones.
        sparse = rows.stays_sparse and not (self.kernel == "linear" and self.center)
        request = self._request(job, rows, stand_in(self.kernel == "precomputed", sparse), True)
        request = replace(request, center=bool(self.center), method=self.method)
        needed = enough_to_embed(request, linear=self.kernel in ("linear", "cosine"))
        if not self.fit_inverse_transform:
            return needed
        return max(needed, enough_to_invert(request, self._has_dense_inverse))

    @property
    def _has_dense_inverse(self) -> bool:
        choice = kernels.KernelChoice(self.kernel, self.gamma, self.degree, self.coef0)
        return self.kernel != "linear" and not (choice.is_definite and self.alpha > 0)

    def _check_distribution(self, X: Any) -> None:
        if self.kernel == "precomputed":
            refuse_dask(X, "A precomputed matrix", "Give the rows and name the kernel")
        if self.method == "stored":
            refuse_dask(X, "method='stored'", "Use method='auto'")
        if self.fit_inverse_transform:
            refuse_dask(X, "fit_inverse_transform=True", "Leave it out")

    @property
    def eigenvectors_(self) -> Array:
        check_is_fitted(self)
        if self._row_results is not None:
            return self._row_results
        model, rows = (self._projector, self.eigenvalues_), self._rows("eigenvectors_")
        return self._for_each_row(rows, model, _eigenvectors, self._n_features_out)

    @property
    def X_fit_(self) -> Array:
        return self._rows("X_fit_").array

    def _fit_inverse(self, preimage: Preimage, rows: Rows, scores: Array) -> None:
        self.X_transformed_fit_ = rows.backend.copy(scores)
        columns = _at_least_one_column(Rows(scores))
        self._preimage, coefficients = preimage.fit(rows, columns, self.center)
        self.dual_coef_ = as_result(coefficients, rows.dtype)

    def _warn_if_too_narrow(self, embedding: Embedding, size: int) -> None:
        largest = embedding.spectrum.backend.peak(embedding.spectrum.values)
        is_identity = abs(largest - 1) < 1e-3 and embedding.trace > 0.999 * (size - 1)
        if self.kernel in ("rbf", "laplacian") and is_identity:
            warn(
                f"gamma={self.gamma_:g} is too large for these data: no two rows are close at that "
                "scale, so the kernel matrix is the identity and the components are arbitrary. "
                "Lower gamma, or use gamma='variance'.",
            )

    def inverse_transform(self, X: Any) -> Array:
        """Rows whose scores are near X, of shape (m, n_components)."""
        check_is_fitted(self)
        if self._preimage is None:
            raise NotFittedError(
                "The inverse transform was not fitted. Set fit_inverse_transform=True, and fit."
            )
        scores = _at_least_one_column(self._scores(X, self._n_features_out))
        if isinstance(self._preimage, LinearInverse):
            apply = LinearInverse.apply
            return self._for_each_row(scores, self._preimage, apply, self.n_features_in_)
        training = _at_least_one_column(Rows(self.X_transformed_fit_))
        return self._project(scores, self._preimage, training, self.n_features_in_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        return tags


def _unit_columns(scores: Array, values: Array, *, copy: bool) -> Array:
    backend = backend_of(scores)
    with backend.activate():
        roots = backend.xp.sqrt(move(values, backend))
        factors = backend.cast(backend.reciprocal(roots), backend.precision_of(scores))
        if copy:
            return scores * factors
        scores *= factors
        return scores


def _eigenvectors(model: tuple[Projector, Array], job: Job, rows: Rows) -> Array:
    return _unit_columns(model[0].project(job, rows, None), model[1], copy=False)


def _at_least_one_column(scores: Rows) -> Rows:
    """Data with no variance may have no components, and then map back to their mean."""
    if scores.width:
        return scores
    with scores.backend.activate():
        return Rows(scores.backend.zeros((scores.count, 1), scores.dtype))
