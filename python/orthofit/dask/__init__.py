"""Exact fits of Dask arrays and DataFrames.

Each chunk of rows becomes a triangle in the task that reads it, and triangles merge as a tree.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from orthofit._design.request import Missing, Request, formula_and_table
from orthofit._formula.binding import parse
from orthofit._formula.variables import sources_of
from orthofit._input.data import unknown_column
from orthofit._input.options import as_penalty, check_missing
from orthofit._model.contents import Unobserved
from orthofit._model.fit import Fit
from orthofit._model.spec import Spec
from orthofit._terms.placement import Bases

try:
    import dask.array as da
    from dask.base import is_dask_collection

except ImportError as error:
    raise ImportError("orthofit.dask needs Dask: install the extra orthofit[dask]") from error

from orthofit.dask._graph import Graph, Roles
from orthofit.dask._pairing import is_frame, pair_rows
from orthofit.dask._shuffles import relies_on_labels
from orthofit.dask._tasks import ChunkWork, UnlikeChunksError

__all__ = ["fit"]

_FAN_IN = 8
"""Triangles for each merging task. Scheduling a task costs more than merging two small ones."""


def fit(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Bases = None,
    intercept: bool = True,
    weights: Any = None,
    endogenous: Any = None,
    instruments: Any = None,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    bounds: Any = None,
    standardize: bool = False,
    missing: Missing = "raise",
    scheduler: Any = None,
) -> Fit:
    """Return the fit that `orthofit.fit` gives on the computed data, without gathering it.

    Parameters
    ----------
    x, y, weights, instruments : Dask arrays, DataFrames or Series
        Some may be in memory instead. Rows are paired by position, however each is chunked, and
        pandas indexes must agree.
    data : Dask DataFrame
        With it, ``x`` may be a formula, or the others names. Terms are as in an `Accumulator`.
    basis, intercept, endogenous, l2, l1, bounds, standardize, missing
        As in `orthofit.fit`. The loss is squared, and the statistics are classical.
    scheduler : optional
        As in ``dask.compute``: a name or a client. By default, the active client, else threads.
    """
    text, data = formula_and_table(x, y, data) or (None, data)
    request, named = Request.of(text, basis, intercept, endogenous).for_stream(), None
    request.check_instruments(instruments)
    if data is not None and _column_names(data) is None:
        raise TypeError(f"data must be a Dask DataFrame, not {type(data).__name__}")
    if request.formula is not None:
        index_name = None if data.index.name is None else str(data.index.name)
        parsed = parse(
            request.formula,
            _column_names(data) or [],
            [weights],
            [index_name] if index_name else [],
        )
        request = request._replace(
            formula=request.formula.without_columns(sources_of(parsed.variables))
        )
        named, weights = (weights, None) if isinstance(weights, str) else (None, weights)
        used = {*sources_of(parsed.variables), named} - {None}
        used -= {index_name}.difference(_column_names(data) or [])

        given = {"x": _picked(data, sorted(used, key=lambda name: _place(data, name)))}
    elif y is None:
        raise TypeError('y must be given, or else a formula such as "y ~ x" with data')
    else:
        given = {"x": _picked(data, x), "y": _picked(data, y)}
    given |= {} if weights is None else {"weights": _picked(data, weights)}
    given |= {} if instruments is None else {"instruments": _picked(data, instruments)}
    given = {role: _checked(role, value) for role, value in given.items()}
    if not any(map(is_dask_collection, given.values())):
        raise TypeError("none of the inputs is a Dask collection; use orthofit.fit")
    # A bad option should not wait to be found until all the data have been read.
    check_missing(missing)
    for name, penalty in (("l2", l2), ("l1", l1)):
        values: Any = list(penalty.values()) if isinstance(penalty, dict) else penalty
        as_penalty(values, np.size(values), name)

    wanted = (_column_names(given["x"]), _column_names(given.get("y")))
    model = ChunkWork(request, missing, wanted, relies_on_labels(given), named)
    try:
        total = _reduction(model, given, expect_alike=True).compute(scheduler=scheduler)
    except UnlikeChunksError:
        total = _reduction(model, given, expect_alike=False).compute(scheduler=scheduler)
    if total is None or isinstance(total, Unobserved):
        raise ValueError(
            "there are no observations to fit" + (f": {total.reason}" if total else "")
        )
    return model.unpack(total).fit(Spec(l2, l1, bounds, standardize))


def _place(data: Any, name: Any) -> int:
    names = _column_names(data) or []
    if name not in names:
        raise unknown_column(name, names)
    return names.index(name)


def _picked(data: Any, value: Any) -> Any:
    """Return the columns of ``data`` that ``value`` names, or else ``value``."""
    if data is not None and isinstance(value, str):
        return data[data.columns[_place(data, value)]]
    if (
        data is not None
        and isinstance(value, (list, tuple))
        and all(isinstance(each, str) for each in value)
    ):
        return data[[data.columns[_place(data, name)] for name in value]]
    return value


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


def _has_rows(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def _column_names(value: Any) -> list[str] | None:
    """Return the columns that a Dask DataFrame declares; its partitions are matched to them."""
    return [str(name) for name in value.columns] if is_frame(value) and value.ndim == 2 else None


def _reduction(model: ChunkWork, given: Roles, expect_alike: bool) -> Any:
    """Return the delayed `PackedContents` of all the rows."""
    graph = Graph()
    paired = pair_rows(graph, given, expect_alike)
    graph.fuse_arrays()
    if len(paired) == 1 and not graph.is_annotated:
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
