"""Records of the route that a fit took, for tests that are about one route."""

from dataclasses import dataclass, field

import pytest

from lowdim.solvers import davidson
from lowdim.solvers.guard import Guard
from lowdim.solvers.narrow import NarrowLanczos


@dataclass
class SolverRecord:
    #: How each search started: "sketch", "random" or "narrow". A dense solution leaves no entry.
    searches: list[str] = field(default_factory=list)
    #: Claims that a guard refuted.
    refutations: int = 0


def calls_of(monkeypatch, owner, name):
    """A list that receives the arguments of each later call of `owner.name`."""
    calls = []
    original = getattr(owner, name)

    def recorded(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(owner, name, recorded)
    return calls


def force_search(monkeypatch, start, landmarks=100):
    """Make the iterative fits of tiled matrices `start` that way, whatever it would cost."""
    route = "lowdim.gram.tiled_route._TiledRoute"
    monkeypatch.setattr(f"{route}._has_cheap_passes", lambda *_: start == "narrow")
    monkeypatch.setattr(f"{route}._landmarks", lambda *_: landmarks if start == "sketch" else 0)


@pytest.fixture
def solver(monkeypatch):
    """What the eigensolver has done during the test."""
    record = SolverRecord()
    step = Guard.step

    def watch(owner, name, start):
        original = getattr(owner, name)

        def recorded(*arguments):
            record.searches.append(start)
            return original(*arguments)

        monkeypatch.setattr(owner, name, recorded)

    def counted_step(self, images):
        step(self, images)
        record.refutations += self.counterexamples is not None

    watch(davidson._Guided, "__init__", "sketch")
    watch(davidson._Krylov, "__init__", "random")
    watch(NarrowLanczos, "_grow", "narrow")
    monkeypatch.setattr(Guard, "step", counted_step)
    return record
