"""The public Gram functions."""

from collections.abc import Callable
from typing import Any, Literal

from lowdim.backends import Array, Precision, backend_of, move
from lowdim.blocks.job import Job
from lowdim.blocks.parameters import BOOLEAN
from lowdim.blocks.placement import Placement
from lowdim.blocks.rows import Rows, as_rows, check_same_backend, refuse_dask
from lowdim.gram.assembly import assemble, means
from lowdim.gram.fused import assemble_fused
from lowdim.gram.given import GivenKernel
from lowdim.gram.kernel import KernelMatrix
from lowdim.gram.kernels import RULES, KernelChoice
from lowdim.gram.products import TiledOperator, cross_product
from lowdim.gram.tiling import Tiling


def gram_matrix(
    X: Any,
    Y: Any = None,
    *,
    kernel: str | Callable[..., float] = "rbf",
    gamma: float | Literal["variance"] | None = None,
    degree: float = 3,
    coef0: float = 1,
    center: bool = False,
) -> Array:
    """The kernel between each row of X and each row of Y.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    Y : array or sparse matrix of shape (m, d), default: X
    kernel : str or callable, default "rbf"
        "rbf", "laplacian", "poly", "sigmoid", "cosine", "linear", a function of two rows, or
        "precomputed", for which X is the matrix.
    gamma : float or "variance", default: 1 / d
        "variance" is one over the sum of the column variances of Y.
    degree, coef0 : float
        Of the "poly" and "sigmoid" kernels.
    center : bool, default False
        Centre the rows in feature space, on the mean of Y.

    Returns
    -------
    array of shape (n, m)
        float32 if X and Y are, otherwise float64.
    """
    BOOLEAN.check("center", center)
    choice = KernelChoice(kernel, gamma, degree, coef0)
    rows, columns, dtype = _checked(X, Y, choice)

    def work(job: Job, rows: Rows) -> Array:
        matrix = _matrix(job, rows, columns, choice, dtype, center)
        if center and matrix.kernel.is_given:
            return center_gram(X)
        height, width = matrix.shape
        job.check_output(height * width, dtype, "use gram_product, which never holds the matrix")
        if matrix.fused_edge(job.backend) and matrix.kernel.dtype == dtype:
            return assemble_fused(job, matrix, center)
        column_means = None
        if center and matrix.rows is not matrix.columns:
            own = KernelMatrix(matrix.kernel, matrix.columns, matrix.columns)
            _, column_means = means(Tiling(job, own, triangle=_is_symmetric(own)))
        tiling = Tiling(job, matrix, triangle=_is_symmetric(matrix))
        return assemble(tiling, dtype, center=center, column_means=column_means)

    return move(Placement().run(rows, work), rows.home)


def center_gram(K: Any, *, copy: bool = True) -> Array:
    """Subtract the row and column means of a square matrix, and add back its overall mean.

    Parameters
    ----------
    K : array of shape (n, n)
    copy : bool, default True
        False overwrites K, which must then be a writable array of float32 or float64.

    Returns
    -------
    array of shape (n, n)
    """
    BOOLEAN.check("copy", copy)
    _refuse_dask(K)
    rows = as_rows(K, "K")
    if rows.count != rows.width:
        raise ValueError(
            f"K must be square, but has shape ({rows.count}, {rows.width}). For two sets of rows, "
            "use gram_matrix(X, Y, center=True)."
        )
    if not copy and not rows.home.is_writable_float(K):
        raise ValueError("copy=False needs K to be a writable array of float32 or float64.")

    def work(job: Job, rows: Rows) -> Array:
        if copy:
            job.check_output(rows.count**2, rows.dtype, "pass copy=False")
        given = GivenKernel(dtype=rows.dtype, stored_as=rows.dtype, distances=False)
        tiling = Tiling(job, KernelMatrix(given, rows, rows), triangle=False)
        out = None if copy else move(rows.data, job.backend)
        return assemble(tiling, rows.dtype, center=True, out=out)

    centred = Placement().run(rows, work, repeatable=copy)
    return move(centred, rows.home) if copy else K


def gram_product(
    X: Any,
    V: Any,
    Y: Any = None,
    *,
    kernel: str | Callable[..., float] = "rbf",
    gamma: float | Literal["variance"] | None = None,
    degree: float = 3,
    coef0: float = 1,
) -> Array:
    """`gram_matrix(X, Y) @ V`, in memory that is linear in the number of rows.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, d)
    V : array of shape (m,) or (m, k)
    Y : array or sparse matrix of shape (m, d), default: X
    kernel, gamma, degree, coef0
        As for `gram_matrix`.

    Returns
    -------
    array of shape (n,) or (n, k)
        float32 if X, V and Y are, otherwise float64.
    """
    _refuse_dask(V)
    array = backend_of(V).adopt(V, "V")
    vectors = as_rows(array[:, None] if array.ndim == 1 else array, "V")
    choice = KernelChoice(kernel, gamma, degree, coef0)
    rows, columns, dtype = _checked(X, Y, choice, vectors)

    def work(job: Job, rows: Rows) -> Array:
        backend, operand = job.backend, vectors.on(job.backend)
        operand.refuse_non_finite()
        matrix = _matrix(job, rows, columns, choice, dtype, False)
        if operand.count != matrix.shape[1]:
            raise ValueError(
                f"V has {operand.count} rows, but needs one for each of the {matrix.shape[1]} "
                "columns of the kernel matrix."
            )
        block = operand.block(slice(0, operand.count))
        if not _is_symmetric(matrix):
            return cross_product(job, matrix, block, dtype)
        product = backend.narrow(TiledOperator(job, matrix, operand.width).multiply(block), dtype)
        if not backend.all_finite(product):
            matrix.refuse_undefined()
        return product

    product = move(Placement().run(rows, work), rows.home)
    return product[:, 0] if array.ndim == 1 else product


def _refuse_dask(*arrays: Any) -> None:
    for array in arrays:
        refuse_dask(array, "A Gram function", "Call it on each chunk with map_blocks")


def _is_symmetric(matrix: KernelMatrix) -> bool:
    """A user's matrix or function need not be."""
    kernel = matrix.kernel
    return matrix.rows is matrix.columns and kernel.threaded and not kernel.is_given


def _checked(
    X: Any, Y: Any, choice: KernelChoice, *others: Rows
) -> tuple[Rows, Rows | None, Precision]:
    """The rows, the columns unless they are the same, and the precision of the result."""
    for name, rule in RULES.items():
        rule.check(name, getattr(choice, name))
    _refuse_dask(X, Y)
    rows = as_rows(X)
    columns = rows if Y is None or Y is X else as_rows(Y, "Y")
    if choice.kernel == "precomputed" and Y is not None:
        raise ValueError("With kernel='precomputed', X is the matrix itself. Leave Y out.")
    if columns.width != rows.width:
        raise ValueError(f"X has {rows.width} features and Y has {columns.width}. They must match.")
    dtype = rows.dtype
    for other in (columns, *others):
        check_same_backend(other, rows.data, "X")
        dtype = "float64" if other.dtype == "float64" else dtype
    return rows, None if columns is rows else columns, dtype


def _matrix(
    job: Job,
    rows: Rows,
    columns: Rows | None,
    choice: KernelChoice,
    dtype: Precision,
    centred: bool,
) -> KernelMatrix:
    columns = columns and columns.on(job.backend)
    kernel, _ = choice.fit(job, columns or rows, centred=centred, symmetric=False)
    if columns:
        kernel.check_new(job, rows)
    return KernelMatrix.of(job, kernel.widened(dtype), rows, columns)
