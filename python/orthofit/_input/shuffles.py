"""Finds the joins and shuffles behind a Dask collection, which order its rows anew on each run."""

import itertools
from typing import Any

_SHUFFLE_TASK_PREFIXES = ("shuffle-partition-", "shuffle-transfer-", "hash-join-transfer-")
"""How Dask names the tasks of the shuffles that leave rows in the order of their arrival."""
_SHUFFLE_PLAN_STEPS = ("DiskShuffle", "P2PShuffle", "HashJoinP2P")
"""The classes of the steps in a DataFrame's plan that leave rows in the order of their arrival."""


def shuffles_of(value: Any) -> frozenset[str]:
    """Return the names of the shuffles behind a Dask collection. Any other value has none."""
    if not _is_dask(value):
        return frozenset()
    if hasattr(value, "expr"):
        # A frame's tasks get new names whenever they are built, but its plan's steps do not.
        steps = value.expr.lower_completely().walk()
        return frozenset(step._name for step in steps if type(step).__name__ in _SHUFFLE_PLAN_STEPS)
    graph = value.__dask_graph__()
    if hasattr(graph, "layers"):
        layers = (layer for layer in graph.layers.values() if layer.is_materialized())
        graph = itertools.chain.from_iterable(layers)
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return frozenset(name for name in names if name.startswith(_SHUFFLE_TASK_PREFIXES))


def _is_dask(value: Any) -> bool:
    return type(value).__module__.startswith("dask")


def computed(value: Any) -> Any:
    """Compute a Dask collection, and return any other value as it is.

    A collection is refused if its rows may come in another order on each run.
    """
    if not _is_dask(value):
        return value
    if not shuffles_of(value):
        return value.compute()
    if getattr(value, "known_divisions", False):
        # The shuffle sorted the rows by their index, which fixes their order if no label repeats.
        in_memory = value.compute()
        if in_memory.index.is_unique:
            return in_memory
    raise ValueError(
        "this Dask input comes from a join or a shuffle, which orders its rows anew on each run; "
        "compute the DataFrame, and then take its columns"
    )
