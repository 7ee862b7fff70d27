"""Refusals for want of memory, and the parts of a size that is enough for a whole fit."""

from dataclasses import dataclass

from lowdim.backends.memory import format_size

# So that three digits never round a size down.
_ROUNDING = 1.005


class MemoryLimitError(MemoryError, ValueError):
    """The job cannot be done within `memory_limit`."""

    #: None if it is not the budget that is too small.
    shortage: "Shortage | None" = None


@dataclass(frozen=True)
class Shortage:
    """A step that has no room in the budget."""

    purpose: str
    remedy: str
    #: The least limit that gets as far as this step.
    needed: float
    limit: int
    limit_is_given: bool

    def refusal(self, enough: float | None = None) -> MemoryLimitError:
        """`enough` is a limit for the whole fit, of which this step is one."""
        needed = format_size(_ROUNDING * self.needed)
        demand = f"needs {needed}"
        if enough is not None:
            whole = format_size(_ROUNDING * enough)
            demand = f"takes {needed}. To be sure of all steps, the fit needs {whole}"
        source = "memory_limit" if self.limit_is_given else "the safe share of free memory"
        error = MemoryLimitError(
            f"{self.purpose} {demand}, but {source} is {format_size(self.limit)}. "
            f"Raise memory_limit{self.remedy and ', or '}{self.remedy}."
        )
        error.shortage = self
        return error


def beside_optional(needed: float, size: float, share: float) -> float:
    """A budget that leaves `needed`, though `size` is taken if it is within that `share` of it."""
    return needed + size if size < share * (needed + size) else needed


def beside_elastic(needed: float, least: float, most: float, share: float) -> float:
    """A budget that leaves `needed` beside a step that takes that `share` of it, within bounds."""
    return needed + max(least, min(most, needed * share / (1 - share)))
