"""The choice between the routes: the cheapest that keeps the contract."""

import logging

from lowdim.backends import nufft
from lowdim.gram import costs
from lowdim.gram.embedding import Embedding
from lowdim.gram.fourier.plan import FourierPlan
from lowdim.gram.fourier.route import embed_by_fourier, memory_needed
from lowdim.gram.glimpse import Glimpse
from lowdim.gram.landmark_route import embed_by_landmarks
from lowdim.gram.linear_route import embed_linearly, hides_a_column
from lowdim.gram.request import Request
from lowdim.gram.tiled_route import embed_by_tiles

_log = logging.getLogger("lowdim")

# In seconds: for each feature, a fit too short to repay planning; and one that is announced.
_QUICK, _SLOW = 0.005, 300


def embed(request: Request, *, linear: bool = False, unit_rows: bool = False) -> Embedding:
    """`linear` says that the kernel is the inner product of the rows, or of the `unit_rows`."""
    if request.method == "fourier":
        return _checked(request, _by_fourier_alone(request))
    if linear and request.center and request.method == "auto":
        return embed_linearly(request, unit_rows)
    if request.landmarks and request.landmarks < request.rows.count:
        return embed_by_landmarks(request)
    embedding = _by_the_cheaper_route(request)
    if linear and hides_a_column(request, embedding.spectrum, unit_rows):
        del embedding
        return embed_linearly(request, unit_rows)
    return embedding


def _checked(request: Request, embedding: Embedding) -> Embedding:
    embedding.spectrum.warn_unless_met(request.tol)
    return embedding


def _obstacle(request: Request) -> str | None:
    """Why the Fourier route cannot work, whatever the values."""
    if not request.kernel.rbf_gamma:
        return "it needs kernel='rbf' and a positive gamma"
    if request.rows.width > 3:
        return f"it takes up to 3 features, and X has {request.rows.width}"
    if request.count is None:
        return "it needs a number for n_components"
    if not nufft.is_available():
        return f"it needs FINUFFT, which did not load. {nufft.HOW_TO_INSTALL} to get it"
    return None


def _plan(request: Request) -> tuple[FourierPlan, Glimpse]:
    gamma = request.kernel.rbf_gamma
    glimpse = Glimpse.of(request, gamma)
    return FourierPlan.of(request, gamma, glimpse), glimpse


def _by_fourier_alone(request: Request) -> Embedding:
    if obstacle := _obstacle(request):
        raise ValueError(f"method='fourier' cannot work here: {obstacle}. Use method='auto'.")
    plan, glimpse = _plan(request)
    modes = " x ".join(f"{size:,}" for size in plan.box.shape)
    request.job.reserve(
        memory_needed(plan, request.wanted),
        f"method='fourier', with the {modes} modes that gamma={plan.gamma:g} takes on these rows,",
        "lower gamma, or use method='auto'",
    )
    _announce(request, costs.fourier_seconds(request, plan, glimpse.mean))
    return embed_by_fourier(request, plan)


def _by_the_cheaper_route(request: Request) -> Embedding:
    seconds = costs.tiled_seconds(request)
    if (
        request.method == "auto"
        and seconds > _QUICK * request.rows.width
        and not _obstacle(request)
    ):
        plan, glimpse = _plan(request)
        seconds = costs.tiled_seconds(request, glimpse.mean)
        fits = memory_needed(plan, request.wanted) <= request.job.budget
        if fits and (cheaper := costs.fourier_seconds(request, plan, glimpse.mean)) < seconds:
            _announce(request, cheaper)
            embedding = embed_by_fourier(request, plan)
            if embedding.spectrum.meets(request.tol) or seconds > max(_SLOW, 100 * cheaper):
                return _checked(request, embedding)
            del embedding
    _announce(request, seconds)
    return embed_by_tiles(request)


def _announce(request: Request, seconds: float) -> None:
    if seconds > _SLOW:
        where = " on one machine like this" * request.rows.is_spread
        amount, unit = (
            (seconds / 60, "minutes") if seconds < 2 * 3600 else (seconds / 3600, "hours")
        )
        _log.warning(
            f"An exact fit of {request.rows.count:,} rows will take roughly {amount:,.0f} {unit}"
            f"{where}. n_landmarks=2000 approximates it in time that is linear in the rows, and "
            "reports its error in residuals_."
        )
