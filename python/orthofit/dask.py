"""Exact fits of Dask arrays and DataFrames.

Each chunk of rows becomes a triangle in the task that reads it, and triangles merge as a tree.
"""

import dataclasses
import functools
import itertools
import math
import sys
import uuid
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from orthofit import _orthofit
from orthofit._accumulator import _Contents, _first_contents
from orthofit._arrays import as_penalty
from orthofit._basis import BasisLike, Sum, terms_of
from orthofit._design import Design
from orthofit._errors import NotNumbersError
from orthofit._fit import Fit
from orthofit._inputs import Sample
from orthofit._models import Missing

try:
    import dask.array as da
    from dask.base import is_dask_collection
    from dask.blockwise import optimize_blockwise
    from dask.core import flatten
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph
except ImportError as error:
    raise ImportError(
        "orthofit.dask needs Dask: install orthofit's `dask` extra, "
        "with pip install 'orthofit[dask]'"
    ) from error

__all__ = ["fit"]

_FAN_IN = 8
"""Triangles for each merging task. Scheduling a task costs more than merging two small ones."""

_SHUFFLES = ("shuffle-partition-", "shuffle-transfer-", "hash-join-transfer-")
"""How Dask names the tasks of those shuffles that leave rows in the order of their arrival."""

_Key = tuple[str, int]
_Roles = dict[str, Any]
"""Some of ``x``, ``y`` and ``weights``, under those names."""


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
    model = _Model(Sum(terms_of(basis)), bool(intercept), missing, wanted)
    try:
        total = _reduction(model, given, expect_alike=True).compute(scheduler=scheduler)
    except _UnlikeChunksError:
        total = _reduction(model, given, expect_alike=False).compute(scheduler=scheduler)
    if total is None:
        raise ValueError("there are no observations to fit")
    return model.unpack(total).fit(l2, l1)


class _UnlikeChunksError(ValueError):
    """Chunks that were taken to hold the same rows differ in length."""


class _Part(NamedTuple):
    """What travels between tasks. It leaves out the basis, which may be large or a lambda."""

    design: Design
    weighted: bool
    summaries: list[dict[str, Any]]


@dataclasses.dataclass(frozen=True)
class _Model:
    """The work of the tasks. Each uses one thread, since Dask runs one task on each core."""

    basis: Sum
    intercept: bool
    missing: str
    wanted: tuple[list[str] | None, list[str] | None]

    def summarise(self, number: int, *pieces: _Roles) -> _Part | None:
        chunk = {role: rows for piece in pieces for role, rows in piece.items()}
        for role, rows in chunk.items():
            if len(rows) != len(chunk["x"]):
                raise _UnlikeChunksError(
                    f"in chunk {number}: x has {len(chunk['x'])} rows, but {role} has {len(rows)}"
                )
        if not len(chunk["x"]):
            return None

        def work() -> _Part | None:
            sample = Sample.read(
                chunk["x"], chunk["y"], chunk.get("weights"), self.missing, self.wanted
            )
            contents = _first_contents(sample, self.basis, self.intercept)
            return None if contents is None else self.pack(contents)

        return _as_task(work, f"in chunk {number}")

    def merge(self, chunks: range, *parts: _Part | None) -> _Part | None:
        def work() -> _Part | None:
            found = [self.unpack(part) for part in parts if part is not None]
            return self.pack(functools.reduce(_Contents.joined, found)) if found else None

        return _as_task(work, f"in chunks {chunks[0]} to {chunks[-1]}")

    def pack(self, contents: _Contents) -> _Part:
        design = dataclasses.replace(contents.design, basis=Sum(()))
        return _Part(design, contents.weighted, contents.total().state())

    def unpack(self, part: _Part) -> _Contents:
        design = dataclasses.replace(part.design, basis=self.basis)
        summaries = _orthofit.Summaries.from_state(design.layout, part.summaries)
        return _Contents(design, part.weighted, ((1, summaries),))


def _as_task(work: Callable[[], _Part | None], place: str) -> _Part | None:
    """Call ``work`` on this thread alone, and say where any fault in the data is."""
    try:
        part: _Part | None = _orthofit.serially(work)
    except NotNumbersError as error:
        raise NotNumbersError(f"{place}: {error.args[0]}", error.args[1]) from None
    except (ValueError, TypeError) as error:
        if type(error) not in (ValueError, TypeError):
            raise
        raise type(error)(f"{place}: {error}") from error
    return part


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


def _warn_of_separate_shuffles(given: _Roles) -> None:
    """Arrays made from one shuffled DataFrame each repeat the shuffle, and keep no index."""
    lazy = {role: value for role, value in given.items() if is_dask_collection(value)}
    if len(lazy) < 2 or all(map(_is_frame, lazy.values())):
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
    return [str(name) for name in value.columns] if _is_frame(value) and value.ndim == 2 else None


def _sizes(value: Any) -> tuple[Any, ...]:
    """Return the number of rows in each chunk; NaN where it is unknown."""
    if not is_dask_collection(value):
        return (len(value),)
    return tuple(value.chunks[0] if isinstance(value, da.Array) else [math.nan] * value.npartitions)


def _is_sized(value: Any) -> bool:
    return not math.isnan(sum(_sizes(value)))


def _unique(stem: str) -> str:
    # A name from the contents would mean hashing the data and the basis.
    return f"orthofit-{stem}-{uuid.uuid4().hex}"


class _Graph:
    """A task graph under construction."""

    def __init__(self) -> None:
        self._arrays: list[Any] = []
        self._tasks: dict[Any, Any] = {}

    def add(self, tasks: Sequence[tuple[Any, ...]], stem: str) -> list[_Key]:
        """Add tasks, each a callable and the keys of its arguments, and return their keys."""
        name = _unique(stem)
        keys = [(name, number) for number in range(len(tasks))]
        self._tasks.update(zip(keys, tasks, strict=True))
        return keys

    def running_totals(self, counts: Sequence[_Key], after: Sequence[_Key]) -> list[_Key]:
        """Return the keys of the sum of no counts, of the first, of the first two, and so on.

        They wait for ``after``. Otherwise Dask counts, and so holds, every chunk before it turns
        to what the chunks are waiting for.
        """
        name = _unique("offset")
        self._tasks[name, 0] = (_zero, *after)
        for number, count in enumerate(counts):
            self._tasks[name, number + 1] = (sum, [(name, number), count])
        return [(name, number) for number in range(len(counts) + 1)]

    def arrays(self, arrays: _Roles) -> list[_Key]:
        """Return a key for each chunk of arrays that are chunked alike; its value is `_Roles`."""
        axes = "ij"[: max(array.ndim for array in arrays.values())]
        bundle = da.blockwise(
            partial(_bundle, tuple(arrays)),
            axes,
            *itertools.chain.from_iterable((a, axes[: a.ndim]) for a in arrays.values()),
            align_arrays=False,
            meta=np.empty((0,) * len(axes), object),
            name=_unique("rows"),
        )
        self._arrays.append(bundle)
        return [key[0] if len(axes) == 2 else key for key in bundle.__dask_keys__()]

    def frames(self, frames: _Roles, optimise: bool) -> list[_Key]:
        """As `arrays`, for DataFrames and Series.

        They are optimised as one expression or not at all. Apart, each would get its own copy of
        a source that they share, and its own order of rows after a shuffle.
        """
        import dask.dataframe as dd

        bundle = dd.map_partitions(
            partial(_bundle, tuple(frames)),
            *frames.values(),
            meta=(None, object),
            align_dataframes=False,
            enforce_metadata=False,
            transform_divisions=False,
        ).expr
        # Dask's whole optimiser would also join small files, in each source differently.
        plan = (bundle.simplify() if optimise else bundle).lower_completely()
        if optimise and hasattr(type(plan), "fuse"):
            plan = plan.fuse()
        elif optimise:  # Older releases have this step only as a function, beside the class.
            plan = sys.modules[type(bundle).__module__].optimize_blockwise_fusion(plan)
        self._tasks.update(plan.__dask_graph__())
        return list(plan.__dask_keys__())

    def fuse_arrays(self) -> None:
        """Add the tasks of all arrays, optimised together so that shared ones stay shared."""
        keys = list(flatten([array.__dask_keys__() for array in self._arrays]))
        if keys:
            graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in self._arrays))
            self._tasks.update(optimize_blockwise(graph, keys=keys).cull(set(keys)))

    def inline(self, key: _Key) -> Any:
        """Remove a task and return it, to be nested in the only task that needs it."""
        return self._tasks.pop(key)

    def delayed(self, key: _Key) -> Any:
        return Delayed(key, HighLevelGraph.from_collections(key[0], self._tasks), layer=key[0])


def _reduction(model: _Model, given: _Roles, expect_alike: bool) -> Any:
    """Return the delayed `_Part` of all the rows."""
    graph = _Graph()
    paired = _pair_rows(graph, given, expect_alike)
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


def _pair_rows(graph: _Graph, given: _Roles, expect_alike: bool) -> list[list[_Key]]:
    """Return lists of keys, in which the keys at one position hold the same rows of all inputs.

    The first Dask input leads: its chunks are left as they are, and the others are cut to match.
    With ``expect_alike``, equally many chunks of unknown size are taken to match already.
    """
    lead = next(role for role, value in given.items() if is_dask_collection(value))
    sizes, is_sized = _sizes(given[lead]), _is_sized(given[lead])
    alike: _Roles = {lead: given[lead]}
    apart: _Roles = {}
    for role, value in given.items():
        if role == lead:
            continue
        if is_sized and _is_sized(value):
            if (rows := sum(_sizes(value))) != sum(sizes):
                raise ValueError(f"{lead} has {sum(sizes)} rows, but {role} has {rows}")
            if is_dask_collection(value):
                alike[role] = value if _sizes(value) == sizes else value.rechunk({0: sizes})
                continue
        may_match = not is_sized and not _is_sized(value) and len(_sizes(value)) == len(sizes)
        (alike if expect_alike and may_match else apart)[role] = value

    optimise = not any(map(_is_frame, apart.values()))

    def keys_of(inputs: _Roles) -> list[_Key]:
        if _is_frame(next(iter(inputs.values()))):
            return graph.frames(inputs, optimise)
        return graph.arrays(inputs)

    kinds = [{r: v for r, v in alike.items() if _is_frame(v) == kind} for kind in (False, True)]
    paired = [keys_of(kind) for kind in sorted(kinds, key=lambda kind: lead not in kind) if kind]

    offsets: Sequence[Any] = [0, *itertools.accumulate(sizes)]
    wholes: list[_Key] = []
    for role, value in apart.items():
        if is_dask_collection(value):
            wholes += graph.add([(partial(_gather, role), *keys_of({role: value}))], "gather")
        elif is_sized:
            slices = (_rows(value, *span) for span in itertools.pairwise(offsets))
            paired.append(graph.add([(partial(_bundle, (role,), s),) for s in slices], "cut"))
        else:
            wholes += graph.add([(partial(_bundle, (role,), value),)], "gather")
    if wholes and not is_sized:
        lengths = graph.add([(partial(_length, lead), key) for key in paired[0]], "length")
        offsets = graph.running_totals(lengths, after=wholes)
    for whole in wholes:
        cuts = [
            (partial(_cut, lead, number == len(offsets) - 1), whole, *span)
            for number, span in enumerate(itertools.pairwise(offsets), start=1)
        ]
        paired.append(graph.add(cuts, "cut"))
    return paired


def _is_frame(value: Any) -> bool:
    return bool(is_dask_collection(value)) and not isinstance(value, da.Array)


def _bundle(roles: tuple[str, ...], *values: Any) -> _Roles:
    return dict(zip(roles, values, strict=True))


def _zero(*_: Any) -> int:
    return 0


def _length(role: str, chunk: _Roles) -> int:
    return len(chunk[role])


def _rows(value: Any, start: int, stop: int) -> Any:
    return getattr(value, "iloc", value)[start:stop]


def _join(pieces: Sequence[Any]) -> Any:
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return pd.concat([piece for piece in pieces if len(piece)] or pieces[:1])
    is_masked = any(map(np.ma.isMaskedArray, pieces))
    return (np.ma.concatenate if is_masked else np.concatenate)(pieces)


def _gather(role: str, *chunks: _Roles) -> _Roles:
    return {role: _join([chunk[role] for chunk in chunks])}


def _cut(lead: str, is_last: bool, whole: _Roles, start: int, stop: int) -> _Roles:
    ((role, value),) = whole.items()
    if stop > len(value) or (is_last and stop != len(value)):
        least = "" if is_last else "at least "
        raise ValueError(f"{lead} has {least}{stop} rows, but {role} has {len(value)}")
    return {role: _rows(value, start, stop)}
