"""Finds the joins and shuffles behind a Dask collection, which order its rows anew on each run."""

import itertools
from typing import Any

_SHUFFLES = ("shuffle-partition-", "shuffle-transfer-", "hash-join-transfer-")
"""How Dask names the tasks of those shuffles that leave rows in the order of their arrival."""
_STEPS = ("DiskShuffle", "P2PShuffle", "HashJoinP2P")
"""The same shuffles, as steps in the plan of a DataFrame."""


def shuffles_of(value: Any) -> frozenset[str]:
    if not _is_dask(value):
        return frozenset()
    if hasattr(value, "expr"):
        # A frame's tasks get new names whenever they are built, but its plan's steps do not.
        steps = value.expr.lower_completely().walk()
        return frozenset(step._name for step in steps if type(step).__name__ in _STEPS)
    graph = value.__dask_graph__()
    if hasattr(graph, "layers"):
        layers = (layer for layer in graph.layers.values() if layer.is_materialized())
        graph = itertools.chain.from_iterable(layers)
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return frozenset(name for name in names if name.startswith(_SHUFFLES))


def _is_dask(value: Any) -> bool:
    return type(value).__module__.startswith("dask")


def computed(value: Any) -> Any:
    """Return a Dask collection in memory, if its rows have one order; anything else as it is."""
    if not _is_dask(value):
        return value
    if not shuffles_of(value):
        return value.compute()
    if getattr(value, "known_divisions", False) and (rows := value.compute()).index.is_unique:
        return rows
    raise ValueError(
        "this Dask input comes from a join or a shuffle, which orders its rows anew on each run; "
        "compute the DataFrame, and then take its columns"
    )
