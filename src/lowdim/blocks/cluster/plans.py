"""Tasks for a Dask frame that are the same whichever of its columns are taken.

Dask plans each selection of columns on its own. The plan sets the number of partitions and the
bounds of a sort, and so the order of the rows after a merge, a sort or a grouping. Here only the
steps before those are simplified, and all selections share the others.
"""

from typing import Any

from dask.task_spec import Alias

from lowdim.blocks.cluster.workers import Graph

# Dask's private classes of steps that keep the rows' order. A step that is missing here costs only
# the pruning of columns across it.
_ORDERLY = frozenset({"Blockwise", "IO", "Concat", "Partitions", "Repartition"})


def planned(frame: Any) -> tuple[Graph, list[Any]]:
    """The tasks of a frame or series, not fused, and the keys of its partitions."""
    if _is_orderly(frame.expr):
        plan = frame.expr.optimize(fuse=False)
    else:
        plan = _simplified(frame.expr, {}).lower_completely()
    graph = dict(plan.__dask_graph__())
    # Some aliases bear their target's key as their own, and the optimiser of arrays loses them.
    aliases = {key: Alias(key, node.target) for key, node in graph.items() if type(node) is Alias}
    return graph | aliases, plan.__dask_keys__()


def _simplified(step: Any, done: dict[str, Any]) -> Any:
    if step._name not in done:
        if _is_orderly(step):
            done[step._name] = step.simplify()
        else:
            inputs = {each._name: _simplified(each, done) for each in step.dependencies()}
            operands = (
                inputs[each._name] if hasattr(type(each), "simplify") else each
                for each in step.operands
            )
            done[step._name] = type(step)(*operands)
    return done[step._name]


def _is_orderly(step: Any) -> bool:
    """Whether it and all steps before it are."""
    kinds = {type(each) for each in step.walk()}
    return all(any(base.__name__ in _ORDERLY for base in kind.__mro__) for kind in kinds)
