"""The scheduler that Dask would use now, and what its workers offer."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import dask
import dask.threaded
from dask.task_spec import Task, TaskRef

from lowdim.backends import CPU

Graph = dict[Any, Any]

# Of a thread's memory. Joining chunks holds them twice, and Dask spills from 60% on.
_PART_SHARE = 1 / 8
_LARGEST_PART = 2**30


def unique(label: str) -> str:
    return f"lowdim-{label}-{uuid4().hex}"


@contextmanager
def sending() -> Iterator[None]:
    """Our graphs hold a model or a block of vectors, which users could not make smaller."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield


@dataclass(frozen=True)
class Workers:
    get: Callable[..., Any]
    #: None for Dask's schedulers on one machine.
    client: Any
    #: By address.
    threads: dict[str, int]
    #: Bytes of rows that one task may take.
    largest_part: int = _LARGEST_PART

    @classmethod
    def current(cls) -> "Workers":
        get = dask.base.get_scheduler() or dask.threaded.get
        client: Any = getattr(get, "__self__", None)
        if not hasattr(client, "scheduler_info"):
            return cls(get, None, {})
        found = client.scheduler_info(n_workers=-1).get("workers", {})
        rooms = [each["memory_limit"] / each["nthreads"] for each in found.values()]
        largest = min([_LARGEST_PART, *(int(_PART_SHARE * room) for room in rooms if room)])
        return cls(get, client, {name: each["nthreads"] for name, each in found.items()}, largest)

    @property
    def slots(self) -> int:
        """Tasks that run at once."""
        return sum(self.threads.values()) or CPU.thread_count()

    def holders(self, futures: list[Any]) -> dict[Any, str]:
        """By key, a worker that has each of these results."""
        if self.client is None or not futures:
            return {}
        import distributed

        distributed.wait(futures)
        return {key: min(names) for key, names in self.client.who_has(futures).items() if names}

    def compute(self, graph: Graph, key: Any, label: str = "", steps: Sequence[Any] = ()) -> Any:
        """With `steps`, a bar shows how many of those keys are done."""
        with sending():
            if not steps:
                return self.get(graph, key)
            if self.client is None:
                from tqdm.dask import TqdmCallback

                with TqdmCallback(desc=label):
                    return self.get(graph, key)
            import distributed
            from tqdm import tqdm

            # Futures of the steps themselves would keep their results in memory.
            name = unique("done")
            marks = {(name, n): Task((name, n), id, TaskRef(step)) for n, step in enumerate(steps)}
            result, *done = self.get(graph | marks, [key, *marks], sync=False)
        for _ in tqdm(distributed.as_completed(done), label, len(done), unit="part"):
            pass
        return result.result()
