"""Exact fits of Dask arrays and DataFrames.

Each chunk of rows becomes a triangle in the task that reads it, and triangles merge as a tree.
"""

import itertools
import warnings
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit._arrays import as_penalty
from orthofit._basis import BasisLike, Sum, terms_of
from orthofit._fit import Fit
from orthofit._inputs import Sample
from orthofit._models import Missing

try:
    import dask.array as da
    from dask.base import is_dask_collection
    from dask.highlevelgraph import HighLevelGraph
except ImportError as error:
    raise ImportError("orthofit.dask needs Dask: install the extra orthofit[dask]") from error

from orthofit.dask._graph import Graph, Roles
from orthofit.dask._pairing import is_frame, pair_rows
from orthofit.dask._tasks import Model, UnlikeChunksError

__all__ = ["fit"]

_FAN_IN = 8
"""Triangles for each merging task. Scheduling a task costs more than merging two small ones."""

_SHUFFLES = ("shuffle-partition-", "shuffle-transfer-", "hash-join-transfer-")
"""How Dask names the tasks of those shuffles that leave rows in the order of their arrival."""


def fit(
    x: Any,
    y: Any,
    *,
    basis: BasisLike | None = None,
    intercept: bool = True,
    weights: Any = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    missing: Missing = "raise",
    scheduler: Any = None,
) -> Fit:
    """Return the fit that `orthofit.fit` gives on the computed data, without gathering it.

    Parameters
    ----------
    x, y, weights : Dask arrays, DataFrames or Series
        Some may be in memory instead. Rows are paired by position, however each is chunked, and
        pandas indexes must agree.
    basis, intercept, l2, l1, missing
        As in `orthofit.fit`. The loss is squared, and the statistics are classical.
    scheduler : optional
        As in ``dask.compute``: a name or a client. By default, the active client, else threads.
    """
    given = {"x": x, "y": y} | ({} if weights is None else {"weights": weights})
    given = {role: _checked(role, value) for role, value in given.items()}
    if not any(map(is_dask_collection, given.values())):
        raise TypeError("none of the inputs is a Dask collection; use orthofit.fit")
    # A bad option should not wait to be found until all the data have been read.
    Sample.read([], [], None, missing)
    for name, penalty in (("l2", l2), ("l1", l1)):
        as_penalty(penalty, np.size(penalty), name)
    _warn_of_separate_shuffles(given)

    wanted = (_column_names(given["x"]), _column_names(given["y"]))
    model = Model(Sum(terms_of(basis)), bool(intercept), missing, wanted)
    try:
        total = _reduction(model, given, expect_alike=True).compute(scheduler=scheduler)
    except UnlikeChunksError:
        total = _reduction(model, given, expect_alike=False).compute(scheduler=scheduler)
    if total is None:
        raise ValueError("there are no observations to fit")
    return model.unpack(total).fit(l2, l1)


def _checked(role: str, value: Any) -> Any:
    """Return an input whose chunks hold whole rows, or refuse it."""
    if isinstance(value, da.Array):
        if value.ndim not in (1, 2):
            raise ValueError(f"{role} must be 1-D or 2-D, but it has shape {value.shape}")
        return value if value.numblocks[1:] in ((), (1,)) else value.rechunk({1: -1})
    if is_dask_collection(value):
        if hasattr(type(value), "map_partitions") and hasattr(type(value), "index"):
            return value
    elif hasattr(value, "__getitem__") and not isinstance(value, dict) and _has_rows(value):
        return value
    raise TypeError(
        f"{role} must be a Dask array, DataFrame or Series, or an array or table in memory, "
        f"not {type(value).__name__}"
    )


def _warn_of_separate_shuffles(given: Roles) -> None:
    """Arrays made from one shuffled DataFrame each repeat the shuffle, and keep no index."""
    lazy = {role: value for role, value in given.items() if is_dask_collection(value)}
    if len(lazy) < 2 or all(map(is_frame, lazy.values())):
        return
    shuffled = {role: names for role, value in lazy.items() if (names := _shuffles(value))}
    if len(set(shuffled.values())) > 1:
        warnings.warn(
            f"{' and '.join(shuffled)} come from separate runs of a join or a shuffle, so their "
            "rows may be in different orders and the fit wrong; pass the columns of the DataFrame "
            "themselves rather than arrays made from them, or persist it first",
            stacklevel=3,
        )


def _shuffles(value: Any) -> frozenset[str]:
    graph = value.__dask_graph__()
    if isinstance(graph, HighLevelGraph):
        layers = (layer for layer in graph.layers.values() if layer.is_materialized())
        graph = itertools.chain.from_iterable(layers)
    names = {str(key[0] if isinstance(key, tuple) else key) for key in graph}
    return frozenset(name for name in names if name.startswith(_SHUFFLES))


def _has_rows(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _column_names(value: Any) -> list[str] | None:
    """Return the columns that a Dask DataFrame declares; its partitions are matched to them."""
    return [str(name) for name in value.columns] if is_frame(value) and value.ndim == 2 else None


def _reduction(model: Model, given: Roles, expect_alike: bool) -> Any:
    """Return the delayed `_Part` of all the rows."""
    graph = Graph()
    paired = pair_rows(graph, given, expect_alike)
    graph.fuse_arrays()
    if len(paired) == 1:
        # With no task between reading a chunk and reducing it, the scheduler cannot move it.
        paired = [[graph.inline(key) for key in paired[0]]]
    chunks = zip(*paired, strict=True)
    tasks = [(partial(model.summarise, number), *keys) for number, keys in enumerate(chunks)]
    keys, numbers, span = graph.add(tasks, "triangle"), range(len(tasks)), 1
    while len(keys) > 1:
        tasks = [
            (partial(model.merge, numbers[i * span :][: _FAN_IN * span]), *keys[i : i + _FAN_IN])
            for i in range(0, len(keys), _FAN_IN)
        ]
        keys, span = graph.add(tasks, "merge"), span * _FAN_IN
    return graph.delayed(keys[0])
