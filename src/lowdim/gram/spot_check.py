"""Residuals of a linear-time fit, estimated from exact rows of the kernel matrix."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lowdim.backends import CPU, Array, move
from lowdim.blocks.job import Job, length
from lowdim.blocks.rows import Rows
from lowdim.gram.columns import Anchors
from lowdim.gram.embedding import Embedding, Projector
from lowdim.gram.pool import Pool
from lowdim.gram.request import Request
from lowdim.gram.scoring import scored
from lowdim.solvers.moments import Sum, summarise
from lowdim.solvers.subspace import straightening

#: Given a matrix and a shift: the projector of scores @ matrix + shift.
type Mix = Callable[[Array, Array], Projector]

# An estimate from a sample is raised by that many, so that it seldom falls short.
_STANDARD_ERRORS = 2
# Shares of an eigenvector's squared length. If a uniform pool shows less than the first, or one of
# its rows stands for more than the second, then the vector lives on rows that are rare.
_LEAST_SEEN = 0.75
_HEAVIEST_ROW = 0.125


def checked_embedding(
    request: Request,
    embedding: Embedding,
    checked: int,
    mix: Mix | None = None,
    *,
    pool: Pool | None = None,
) -> Embedding:
    """`scored`, with the residuals that about `checked` rows show, from `pool` if there is one.

    Rounding leaves a trace of the large components in the small ones, whose residuals it would
    dominate. With `mix`, that trace is taken out.
    """
    rows, backend, spectrum = request.rows, request.job.backend, embedding.spectrum
    values = backend.to_host(spectrum.values)
    roots, units = np.sqrt(values), CPU.reciprocal(np.sqrt(values))
    if pool is None:
        pool = Pool.uniform(request, embedding.projector, checked)
        if not _shows_the_vectors(pool, (pool.scores * units)[:, values > 0]):
            pool = Pool.by_leverage(request, embedding.projector, checked, units)
            embedding = replace(embedding, spectrum=replace(spectrum, passes=spectrum.passes + 1))
    vectors = pool.scores * units
    picks, chances = _pick(pool, vectors, checked, request.rng)
    # Turns a constant column, and the eigenvectors as they come, into the final ones.
    correction = np.eye(len(values) + 1)[:, 1:]

    def amend(measured: Array) -> tuple[Projector, Array, Array] | None:
        if mix is None or values[0] <= 100 * values[values > 0].min(initial=np.inf):
            return None
        kept = slice(0 if request.center else 1, None)
        gram = backend.to_host(measured)[len(picks) :][kept, kept]
        correction[kept] = straightening(CPU, gram)[:, -len(values) :]
        matrix, shift = units[:, None] * correction[1:] * roots, correction[0] * roots
        return mix(matrix, shift), matrix, shift

    among, numbers = (rows, pool.numbers[picks]) if request.kernel.is_given else (pool.rows, picks)
    anchors = Anchors.of(request.kernel, among, numbers)
    measure = partial(_images_and_gram, anchors, move(units, backend))
    embedding, measured = scored(request, embedding, measure, amend)
    images, gram = np.split(backend.to_host(measured), [len(picks)])
    if request.center:  # K H V, since the row sums of K magnify what is left of V's means
        images = images - images[:, :1] * gram[0] / rows.count
    errors = images @ correction - (vectors[picks] @ correction[1:] + correction[0]) * values
    if request.center:  # H moves the images by one constant, and leaves the mean of -l v
        errors -= np.average(errors, axis=0, weights=1 / chances)
        errors -= gram[0] @ correction / rows.count * values
    return with_residuals(embedding, move(_norms(errors, chances), backend))


def with_residuals(embedding: Embedding, residuals: Array) -> Embedding:
    """With these, or with the solver's own where those are larger."""
    spectrum = embedding.spectrum
    residuals = spectrum.backend.xp.maximum(residuals, spectrum.residuals)
    return replace(embedding, spectrum=replace(spectrum, residuals=residuals))


def _shows_the_vectors(pool: Pool, vectors: Array) -> bool:
    """Whether the pool gives the unit vectors about their length, from more than a few rows."""
    terms = vectors**2 / pool.chances[:, None]
    is_short = terms.sum(axis=0) < _LEAST_SEEN
    is_lumpy = (terms * (1 - pool.chances[:, None])).max(axis=0) > _HEAVIEST_ROW
    return not (is_short | is_lumpy).any()


def _norms(errors: Array, chances: Array) -> Array:
    """Of whole columns, from the rows that were drawn with those chances (Horvitz-Thompson)."""
    unit = np.abs(errors).max(axis=0)
    terms = (errors * CPU.reciprocal(unit)) ** 2 / chances[:, None]
    # Rows that were certain to be drawn add no variance.
    doubts = 1 - chances
    mean = doubts @ terms / (doubts.sum() or 1.0)
    margin = _STANDARD_ERRORS * np.sqrt(doubts @ (terms - mean) ** 2)
    return unit * np.sqrt(terms.sum(axis=0) + margin)


def _pick(pool: Pool, vectors: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Places in the pool, and the chance that each had to be picked from the whole table.

    Each way in which errors are known to gather has an equal share of the picks.
    """
    weights = 1 / pool.chances
    if len(weights) <= 2 * count:
        return np.arange(len(weights)), pool.chances
    # Everywhere alike; at the large entries of an eigenvector v; and around them. Smoothing a
    # Gaussian peak by its own kernel leaves its square root.
    background = np.quantile(vectors, 0.5, axis=0, weights=weights, method="inverted_cdf")
    shapes = [np.ones((len(weights), 1)), vectors**2, abs(vectors - background)]
    if pool.defects is not None:
        # If the error E of the matrix is positive semidefinite, (E v)_i^2 <= E_ii v' E v.
        # For an isolated row, (E v)_i = E_ii v_i.
        defects = pool.defects[:, None] / (pool.defects.max() or 1.0)
        shapes += [defects, (defects * vectors) ** 2]
    shares = sum(_shares(weights[:, None] * shape) for shape in shapes)
    chances = _capped(shares, count)
    # Equal steps through the summed chances take each row with its own, and none twice.
    marks = np.floor(np.r_[0.0, np.cumsum(chances)] + rng.random())
    picks = np.flatnonzero(np.diff(marks))
    return picks, (pool.chances * chances)[picks]


def _shares(amounts: Array) -> Array:
    """For each row, its largest share of any column. They add up to 1, or are all zero."""
    shares = (amounts * CPU.reciprocal(amounts.sum(axis=0))).max(axis=1)
    return shares / (shares.sum() or 1.0)


def _capped(shares: Array, count: int) -> Array:
    """Chances in proportion to the shares, up to 1, that add up to `count`."""
    falling = np.sort(shares)[::-1]
    rests = np.cumsum(falling[::-1])[::-1]
    scales = (count - np.arange(count)) / rests[:count]
    return np.minimum(shares * scales.max(), 1.0)


def _images_and_gram(anchors: Anchors, units: Array, job: Job, rows: Rows, scores: Array) -> Array:
    """For a constant column and the eigenvectors: the anchors' rows of K V, and below them V'V."""
    backend, columns = job.backend, anchors.columns(job, rows)

    def of_block(span: slice) -> Sum:
        vectors = backend.zeros((length(span), units.shape[0] + 1)) + 1
        vectors[:, 1:] = backend.cast(scores[span, :]) * units
        images = backend.scatter(columns.block(span), backend.cast(vectors, anchors.kernel.dtype))
        return Sum(backend.xp.concat([backend.cast(images), backend.scatter(vectors)]))

    blocks = job.blocks(rows.count, columns.row_bytes + 24 * units.shape[0], at_least=512)
    return summarise(job, "checking", of_block, blocks, threads=columns.threads).total
