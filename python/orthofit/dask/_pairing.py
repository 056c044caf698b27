"""Brings together the same rows of inputs that are chunked differently."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import is_dask_collection

from orthofit.dask._graph import Graph, Key, Roles, label


def pair_rows(graph: Graph, given: Roles, expect_alike: bool) -> list[list[Key]]:
    """Return lists of keys, in which the keys at one position hold the same rows of all inputs.

    The first Dask input leads: its chunks are left as they are, and the others are cut to match.
    With ``expect_alike``, equally many chunks of unknown size are taken to match already.
    """
    lead = next(role for role, value in given.items() if is_dask_collection(value))
    sizes = _sizes(given[lead])
    is_sized = _is_sized(given[lead])
    alike, unlike = _split_by_chunking(given, lead, expect_alike)
    optimise = not any(map(is_frame, unlike.values()))

    def keys_of(inputs: Roles) -> list[Key]:
        if is_frame(next(iter(inputs.values()))):
            return graph.frames(inputs, optimise)
        return graph.arrays(inputs)

    # Arrays and frames are bundled apart, and the bundle that holds the lead comes first.
    arrays = {role: value for role, value in alike.items() if not is_frame(value)}
    frames = {role: value for role, value in alike.items() if is_frame(value)}
    bundles = [frames, arrays] if lead in frames else [arrays, frames]
    paired = [keys_of(bundle) for bundle in bundles if bundle]

    # An input in memory is cut now, if the lead's sizes are known. Any other unlike input becomes
    # one whole in the graph, from which later tasks cut each chunk.
    offsets: Sequence[Any] = [0, *itertools.accumulate(sizes)]
    wholes: list[Key] = []
    for role, value in unlike.items():
        if is_dask_collection(value):
            wholes += graph.add([(partial(_gather, role), *keys_of({role: value}))], "gather")
        elif is_sized:
            chunks = (_rows(value, start, stop) for start, stop in itertools.pairwise(offsets))
            paired.append(graph.add([(partial(label, (role,), chunk),) for chunk in chunks], "cut"))
        else:
            wholes += graph.add([(partial(label, (role,), value),)], "gather")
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


def _split_by_chunking(given: Roles, lead: str, expect_alike: bool) -> tuple[Roles, Roles]:
    """Return the inputs that are chunked as the input ``lead`` is, and then all the others.

    If all sizes are known, a Dask array is rechunked to match, and so is among the first.
    """
    sizes = _sizes(given[lead])
    is_sized = _is_sized(given[lead])
    alike: Roles = {lead: given[lead]}
    unlike: Roles = {}
    for role, value in given.items():
        if role == lead:
            continue
        if is_sized and _is_sized(value):
            rows = sum(_sizes(value))
            if rows != sum(sizes):
                raise ValueError(f"{lead} has {sum(sizes)} rows, but {role} has {rows}")
            if is_dask_collection(value):
                alike[role] = value if _sizes(value) == sizes else value.rechunk({0: sizes})
                continue
        may_match = not is_sized and not _is_sized(value) and len(_sizes(value)) == len(sizes)
        if expect_alike and may_match:
            alike[role] = value
        else:
            unlike[role] = value
    return alike, unlike


def _length(role: str, chunk: Roles) -> int:
    return len(chunk[role])


def _rows(value: Any, start: int, stop: int) -> Any:
    return getattr(value, "iloc", value)[start:stop]


def _join(pieces: Sequence[Any]) -> Any:
    """Return the chunks of one input, one below another."""
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return pd.concat([piece for piece in pieces if len(piece)] or pieces[:1])
    if any(map(np.ma.isMaskedArray, pieces)):
        return np.ma.concatenate(pieces)  # type: ignore[no-untyped-call]
    return np.concatenate(pieces)


def _gather(role: str, *chunks: Roles) -> Roles:
    return {role: _join([chunk[role] for chunk in chunks])}


def _cut(lead: str, is_last: bool, whole: Roles, start: int, stop: int) -> Roles:
    """Return the rows of ``whole`` that match one chunk of the input ``lead``.

    ``whole`` is refused if that chunk shows it to have more or fewer rows than ``lead``.
    """
    ((role, value),) = whole.items()
    if stop > len(value) or (is_last and stop != len(value)):
        least = "" if is_last else "at least "
        raise ValueError(f"{lead} has {least}{stop} rows, but {role} has {len(value)}")
    return {role: _rows(value, start, stop)}


def is_frame(value: Any) -> bool:
    """Whether ``value`` is a Dask DataFrame or Series."""
    return bool(is_dask_collection(value)) and not isinstance(value, da.Array)


def _sizes(value: Any) -> tuple[Any, ...]:
    """Return the number of rows in each chunk, or NaN where that is unknown."""
    if not is_dask_collection(value):
        return (len(value),)
    if isinstance(value, da.Array):
        return tuple(value.chunks[0])
    return (math.nan,) * int(value.npartitions)


def _is_sized(value: Any) -> bool:
    """Whether the number of rows in every chunk is known."""
    return not math.isnan(sum(_sizes(value)))
