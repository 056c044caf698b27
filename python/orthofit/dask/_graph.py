"""Builds one task graph from Dask collections, so that a source they share is read once."""

import itertools
import sys
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.blockwise import optimize_blockwise
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

Key = tuple[str, int]
"""The key of a task in a Dask graph."""
Roles = dict[str, Any]
"""A dict that holds some of the inputs ``x``, ``y``, ``weights`` and ``instruments``, by name."""


def _unique(stem: str) -> str:
    # The name is random, since one made from the contents would need a hash of the data and basis.
    return f"orthofit-{stem}-{uuid.uuid4().hex}"


class Graph:
    """A task graph under construction."""

    def __init__(self) -> None:
        self._arrays: list[Any] = []
        self._tasks: dict[Any, Any] = {}
        self._annotated: Any = None

    @property
    def is_annotated(self) -> bool:
        """Whether the arrays carry annotations, for which their layers are kept as they are."""
        return self._annotated is not None

    def add(self, tasks: Sequence[tuple[Any, ...]], stem: str) -> list[Key]:
        """Add tasks, each a callable and the keys of its arguments, and return their keys."""
        name = _unique(stem)
        keys = [(name, number) for number in range(len(tasks))]
        self._tasks.update(zip(keys, tasks, strict=True))
        return keys

    def running_totals(self, counts: Sequence[Key], after: Sequence[Key]) -> list[Key]:
        """Add tasks for the running totals of ``counts``, starting from 0, and return their keys.

        The totals wait for the tasks in ``after``. Otherwise Dask would count every chunk, and so
        hold it in memory, before it turned to the tasks that the chunks are waiting for.
        """
        name = _unique("offset")
        self._tasks[name, 0] = (_zero, *after)
        for number, count in enumerate(counts):
            self._tasks[name, number + 1] = (sum, [(name, number), count])
        return [(name, number) for number in range(len(counts) + 1)]

    def arrays(self, arrays: Roles) -> list[Key]:
        """Add Dask arrays that are chunked alike, and return a key for each chunk of rows.

        The value of each key is a `Roles` that holds that chunk of every array.
        """
        axes = tuple(range(max(array.ndim for array in arrays.values())))
        with_axes = ((array, axes[: array.ndim]) for array in arrays.values())
        bundle = da.blockwise(
            partial(label, tuple(arrays)),
            axes,
            *itertools.chain.from_iterable(with_axes),
            align_arrays=False,
            meta=np.empty((0,) * len(axes), object),
            name=_unique("rows"),
        )
        self._arrays.append(bundle)
        return list(flatten(bundle.__dask_keys__()))

    def frames(self, frames: Roles, optimise: bool) -> list[Key]:
        """Add Dask DataFrames and Series, and return a key for each partition, as `arrays` does.

        They are optimised as one expression or not at all. If they were optimised apart, each
        would get its own copy of a source that they share, and its own order of rows after a
        shuffle.
        """
        import dask.dataframe as dd

        bundle = dd.map_partitions(
            partial(label, tuple(frames)),
            *frames.values(),
            meta=(None, object),
            align_dataframes=False,
            enforce_metadata=False,
            transform_divisions=False,
        ).expr
        # Only some steps of Dask's optimiser are run. The whole of it would also join small files
        # into one partition, and would do so differently for each source.
        plan = (bundle.simplify() if optimise else bundle).lower_completely()
        if optimise and hasattr(type(plan), "fuse"):
            plan = plan.fuse()
        elif optimise:
            # Older releases of Dask have this step only as a function, in the module of the class.
            plan = sys.modules[type(bundle).__module__].optimize_blockwise_fusion(plan)
        self._tasks.update(plan.__dask_graph__())
        return list(plan.__dask_keys__())

    def fuse_arrays(self) -> None:
        """Add the tasks of all the arrays, optimised together so that shared tasks stay shared."""
        keys = list(flatten([array.__dask_keys__() for array in self._arrays]))
        if keys:
            graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in self._arrays))
            if dask.config.get("optimization.fuse.active") is not False:
                graph = optimize_blockwise(graph, keys=keys)
            graph = graph.cull(set(keys))
            if any(layer.annotations for layer in graph.layers.values()):
                self._annotated = graph
            else:
                self._tasks.update(graph)

    def inline(self, key: Key) -> Any:
        """Remove a task and return it, to be nested in the only task that needs it."""
        return self._tasks.pop(key)

    def delayed(self, key: Key) -> Any:
        """Return the finished graph, as the `Delayed` value of the task ``key``."""
        name, _ = key
        layers = {}
        dependencies = {}
        if self._annotated is not None:
            layers = dict(self._annotated.layers)
            dependencies = dict(self._annotated.dependencies)
        graph = HighLevelGraph({**layers, name: self._tasks}, {**dependencies, name: set(layers)})
        return Delayed(key, graph, layer=name)


def label(roles: tuple[str, ...], *values: Any) -> Roles:
    """Return ``values`` as a dict under the names in ``roles``."""
    return dict(zip(roles, values, strict=True))


def _zero(*_: Any) -> int:
    return 0
