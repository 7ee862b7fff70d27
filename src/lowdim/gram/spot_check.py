"""Residuals of a linear-time fit, estimated from exact rows of the kernel matrix."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from lowdim.backends import CPU, Array, move
from lowdim.blocks.job import Job, length
from lowdim.blocks.rows import Rows
from lowdim.gram.columns import Anchors
from lowdim.gram.embedding import Embedding, Projector
from lowdim.gram.request import Request
from lowdim.gram.scoring import scored
from lowdim.solvers.moments import Sum, summarise
from lowdim.solvers.subspace import straightening

#: Given a matrix and a shift: the projector of scores @ matrix + shift.
Mix: TypeAlias = Callable[[Array, Array], Projector]


def checked_embedding(
    request: Request, embedding: Embedding, checked: int, mix: Mix | None = None
) -> Embedding:
    """`scored`, with the residuals that about `checked` rows show.

    Rounding leaves a trace of the large components in the small ones, whose residuals it would
    dominate. With `mix`, that trace is taken out.
    """
    rows, backend, spectrum = request.rows, request.job.backend, embedding.spectrum
    values = backend.to_host(spectrum.values)
    roots, units = np.sqrt(values), CPU.reciprocal(np.sqrt(values))
    candidates = request.draw(min(max(6 * checked, rows.count // 200), 2**14))
    sample = rows.taken(candidates)
    scores = embedding.projector.project(request.job.quiet(), sample, None)
    vectors = backend.to_host(scores) * units
    picks, weights = _pick(vectors, checked, request.rng)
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

    among, numbers = (rows, candidates[picks]) if request.kernel.is_given else (sample, picks)
    anchors = Anchors.of(request.kernel, among, numbers)
    measure = partial(_images_and_gram, anchors, move(units, backend))
    embedding, measured = scored(request, embedding, measure, amend)
    images = backend.to_host(measured)[: len(picks)] @ correction
    errors = images - (vectors[picks] @ correction[1:] + correction[0]) * values
    if request.center:  # which moves the images by one constant
        errors -= weights @ errors
    unit = np.abs(errors).max() or 1.0
    terms = weights[:, None] * (errors / unit) ** 2
    # Two standard errors above the estimate, where the rows are a sample.
    margin = 2 * np.sqrt(len(picks) * terms.var(axis=0)) * (len(picks) < rows.count)
    residuals = move(unit * np.sqrt(rows.count * (terms.sum(axis=0) + margin)), backend)
    residuals = backend.xp.maximum(residuals, spectrum.residuals)
    return replace(embedding, spectrum=replace(spectrum, residuals=residuals))


def _pick(vectors: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows and their weights. Half the chance goes by the entries, near which errors gather."""
    size = len(vectors)
    squares = (vectors**2 * CPU.reciprocal((vectors**2).sum(axis=0))).sum(axis=1)
    chances = np.minimum(count * (1 / size + squares / (squares.sum() or 1.0)) / 2, 1.0)
    chances = chances if size > 2 * count else np.ones(size)
    # Equal steps through the summed chances take each row with its own, and none twice.
    marks = np.floor(np.r_[0.0, np.cumsum(chances)] + rng.random())
    picks = np.flatnonzero(np.diff(marks))
    return picks, 1 / chances[picks] / (1 / chances[picks]).sum()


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
