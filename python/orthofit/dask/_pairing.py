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
    sizes, is_sized = _sizes(given[lead]), _is_sized(given[lead])
    alike: Roles = {lead: given[lead]}
    apart: Roles = {}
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

    optimise = not any(map(is_frame, apart.values()))

    def keys_of(inputs: Roles) -> list[Key]:
        if is_frame(next(iter(inputs.values()))):
            return graph.frames(inputs, optimise)
        return graph.arrays(inputs)

    kinds = [{r: v for r, v in alike.items() if is_frame(v) == kind} for kind in (False, True)]
    paired = [keys_of(kind) for kind in sorted(kinds, key=lambda kind: lead not in kind) if kind]

    offsets: Sequence[Any] = [0, *itertools.accumulate(sizes)]
    wholes: list[Key] = []
    for role, value in apart.items():
        if is_dask_collection(value):
            wholes += graph.add([(partial(_gather, role), *keys_of({role: value}))], "gather")
        elif is_sized:
            slices = (_rows(value, *span) for span in itertools.pairwise(offsets))
            paired.append(graph.add([(partial(label, (role,), s),) for s in slices], "cut"))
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


def _length(role: str, chunk: Roles) -> int:
    return len(chunk[role])


def _rows(value: Any, start: int, stop: int) -> Any:
    return getattr(value, "iloc", value)[start:stop]


def _join(pieces: Sequence[Any]) -> Any:
    if hasattr(pieces[0], "iloc"):
        import pandas as pd

        return pd.concat([piece for piece in pieces if len(piece)] or pieces[:1])
    is_masked = any(map(np.ma.isMaskedArray, pieces))
    return (np.ma.concatenate if is_masked else np.concatenate)(pieces)


def _gather(role: str, *chunks: Roles) -> Roles:
    return {role: _join([chunk[role] for chunk in chunks])}


def _cut(lead: str, is_last: bool, whole: Roles, start: int, stop: int) -> Roles:
    ((role, value),) = whole.items()
    if stop > len(value) or (is_last and stop != len(value)):
        least = "" if is_last else "at least "
        raise ValueError(f"{lead} has {least}{stop} rows, but {role} has {len(value)}")
    return {role: _rows(value, start, stop)}


def is_frame(value: Any) -> bool:
    return bool(is_dask_collection(value)) and not isinstance(value, da.Array)


def _sizes(value: Any) -> tuple[Any, ...]:
    """Return the number of rows in each chunk; NaN where it is unknown."""
    if not is_dask_collection(value):
        return (len(value),)
    return tuple(value.chunks[0] if isinstance(value, da.Array) else [math.nan] * value.npartitions)


def _is_sized(value: Any) -> bool:
    return not math.isnan(sum(_sizes(value)))
