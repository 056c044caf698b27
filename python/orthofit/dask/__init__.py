"""Exact fits of Dask arrays and DataFrames.

Each chunk of rows becomes a triangle in the task that reads it, and triangles merge as a tree.
"""

from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from orthofit._design.request import Missing, Request, formula_and_table
from orthofit._formula.binding import parse
from orthofit._formula.variables import sources_of
from orthofit._input.data import unknown_column
from orthofit._input.options import check_missing, check_penalties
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
"""The number of triangles that one task merges. Scheduling one costs more than a small merge."""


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
    """Fit a linear model to Dask collections, without gathering their rows in one place.

    The result is the `Fit` that `orthofit.fit` would give on the computed data. The loss is always
    the square, and the standard errors are classical.

    Parameters
    ----------
    x, y, weights, instruments : Dask arrays, DataFrames or Series
        As in `orthofit.fit`. Some of them may be in memory instead. Rows are paired by position,
        however each input is chunked, and any pandas indexes must agree.
    data : Dask DataFrame, optional
        With it, ``x`` may be a formula, and the arguments above may be names of its columns.
    basis, intercept, endogenous, l2, l1, bounds, standardize, missing
        As in `orthofit.fit`. Only the terms that an `Accumulator` allows may be used.
    scheduler : str or client, optional
        As in ``dask.compute``. The default is the active client, or threads if there is none.
    """
    text, data = formula_and_table(x, y, data) or (None, data)
    request = Request.of(text, basis, intercept, endogenous).for_stream()
    request.check_instruments(instruments)
    weights_name = None
    if data is not None and _column_names(data) is None:
        raise TypeError(f"data must be a Dask DataFrame, not {type(data).__name__}")
    if request.formula is not None:
        columns = _column_names(data) or []
        index_names = [] if data.index.name in (None, "") else [str(data.index.name)]
        parsed = parse(request.formula, columns, [weights], index_names)
        parsed.refuse_effects()
        parsed.require_target()
        sources = sources_of(parsed.variables)
        request = request._replace(formula=request.formula.without_columns(sources))
        used = set(sources)
        if isinstance(weights, str):
            # Weights that are a column of the table travel with the formula's columns.
            weights_name = weights
            weights = None
            used.add(weights_name)
        # The index comes with every partition, so it is not selected as a column.
        used -= set(index_names).difference(columns)
        given = {"x": _select(data, sorted(used, key=partial(_position_of, data)))}
    elif y is None:
        raise TypeError('y must be given, or else a formula such as "y ~ x" with data')
    else:
        given = {"x": _select(data, x), "y": _select(data, y)}
    if weights is not None:
        given["weights"] = _select(data, weights)
    if instruments is not None:
        given["instruments"] = _select(data, instruments)
    given = {role: _in_whole_rows(role, value) for role, value in given.items()}
    if not any(map(is_dask_collection, given.values())):
        raise TypeError("none of the inputs is a Dask collection; use orthofit.fit")
    # A bad option should not wait to be found until all the data have been read.
    check_missing(missing)
    check_penalties(l2, l1)

    declared_names = (_column_names(given["x"]), _column_names(given.get("y")))
    work = ChunkWork(request, missing, declared_names, relies_on_labels(given), weights_name)
    try:
        total = _reduction(work, given, expect_alike=True).compute(scheduler=scheduler)
    except UnlikeChunksError:
        # Chunks of unknown sizes were paired one to one, and two of them differed in length.
        total = _reduction(work, given, expect_alike=False).compute(scheduler=scheduler)
    if total is None or isinstance(total, Unobserved):
        raise ValueError(
            "there are no observations to fit" + (f": {total.reason}" if total else "")
        )
    return work.unpack(total).fit(Spec(l2, l1, bounds, standardize))


def _position_of(data: Any, name: Any) -> int:
    """Return the position of the column ``name`` in a Dask DataFrame."""
    names = _column_names(data) or []
    if name not in names:
        raise unknown_column(name, names)
    return names.index(name)


def _select(data: Any, value: Any) -> Any:
    """Return the columns of ``data`` that ``value`` names, or else ``value``."""
    if data is None:
        return value
    if isinstance(value, str):
        return data[data.columns[_position_of(data, value)]]
    if isinstance(value, (list, tuple)) and all(isinstance(name, str) for name in value):
        return data[[data.columns[_position_of(data, name)] for name in value]]
    return value


def _in_whole_rows(role: str, value: Any) -> Any:
    """Return an input whose chunks hold whole rows, or refuse it."""
    if isinstance(value, da.Array):
        if not value.ndim or (value.ndim > 2 and role != "y"):
            raise ValueError(f"{role} must be 1-D or 2-D, but it has shape {value.shape}")
        cut_axes = [axis for axis in range(1, value.ndim) if value.numblocks[axis] > 1]
        return value.rechunk(dict.fromkeys(cut_axes, -1)) if cut_axes else value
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


def _reduction(work: ChunkWork, given: Roles, expect_alike: bool) -> Any:
    """Return the delayed `PackedContents` of all the rows."""
    graph = Graph()
    paired = pair_rows(graph, given, expect_alike)
    graph.fuse_arrays()
    if len(paired) == 1 and not graph.is_annotated:
        # With no task between reading a chunk and reducing it, the scheduler cannot move it.
        paired = [[graph.inline(key) for key in paired[0]]]
    chunks = zip(*paired, strict=True)
    tasks = [(partial(work.summarise, number), *keys) for number, keys in enumerate(chunks)]
    keys = graph.add(tasks, "triangle")
    chunk_numbers = range(len(tasks))
    chunks_per_key = 1
    while len(keys) > 1:
        tasks = []
        for first in range(0, len(keys), _FAN_IN):
            stop = first + _FAN_IN
            merged_chunks = chunk_numbers[first * chunks_per_key : stop * chunks_per_key]
            tasks.append((partial(work.merge, merged_chunks), *keys[first:stop]))
        keys = graph.add(tasks, "merge")
        chunks_per_key *= _FAN_IN
    return graph.delayed(keys[0])
