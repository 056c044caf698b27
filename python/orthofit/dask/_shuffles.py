"""Refuses inputs whose rows a join or a shuffle may have put in different orders."""

import itertools
from typing import Any

from dask.base import is_dask_collection
from dask.highlevelgraph import HighLevelGraph

from orthofit.dask._graph import Roles
from orthofit.dask._pairing import is_frame

_SHUFFLES = ("shuffle-partition-", "shuffle-transfer-", "hash-join-transfer-")
"""How Dask names the tasks of those shuffles that leave rows in the order of their arrival."""
_STEPS = ("DiskShuffle", "P2PShuffle", "HashJoinP2P")
"""The same shuffles, as steps in the plan of a DataFrame."""


def relies_on_labels(given: Roles) -> bool:
    """Return whether only unique index labels can show that the rows match; refuse if nothing can.

    Such a shuffle gives another order on each run. So all inputs must come from the same run,
    unless it was a sort by the index.
    """
    shuffles = {role: _shuffles(value) for role, value in given.items()}
    shuffled = [role for role in given if shuffles[role]]
    is_one_kind = len(set(map(is_frame, given.values()))) == 1
    if not shuffled or (len(set(shuffles.values())) == 1 and is_one_kind):
        return False
    is_sorted = all(getattr(given[role], "known_divisions", False) for role in shuffled)
    if is_sorted and all(is_frame(value) or hasattr(value, "iloc") for value in given.values()):
        return True
    others = [role for role in given if role != shuffled[0]]
    raise ValueError(
        f"{shuffled[0]} comes from a join or a shuffle, which orders its rows anew on each run, "
        f"and {' or '.join(others)} is not from the same run; pass columns of the one DataFrame "
        "as they are, or persist it first"
    )


def _shuffles(value: Any) -> frozenset[str]:
    if not is_dask_collection(value):
        return frozenset()
    if is_frame(value):
        # A frame's tasks get new names whenever they are built, but its plan's steps do not.
        steps = value.expr.lower_completely().walk()
        return frozenset(step._name for step in steps if type(step).__name__ in _STEPS)
    graph = value.__dask_graph__()
    if isinstance(graph, HighLevelGraph):
        layers = (layer for layer in graph.layers.values() if layer.is_materialized())
        graph = itertools.chain.from_iterable(layers)
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return frozenset(name for name in names if name.startswith(_SHUFFLES))
