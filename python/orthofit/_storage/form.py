"""The parts of a state that Python writes. ``bindings/model/stored.rs`` has the core's.

A state is made of built-in types alone, so it depends on no class here and on no NumPy version.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from orthofit._design.basis import (
    Fourier,
    Function,
    Gaussian,
    Inputs,
    Linear,
    Polynomial,
    Sum,
    Term,
)
from orthofit._design.design import Design
from orthofit._input.arrays import Array
from orthofit._storage.migrations import STEPS, State

FORMAT = 2

# The fields are listed here so that a change to a class cannot change the format by accident.
METHOD = ("loss", "penalised", "weighted", "cov_type")
_TERMS: dict[str, tuple[type[Term], tuple[str, ...]]] = {
    "linear": (Linear, ()),
    "polynomial": (Polynomial, ("degree", "domain")),
    "fourier": (Fourier, ("period", "harmonics", "cos")),
    "gaussian": (Gaussian, ("centers", "width")),
    "function": (Function, ("function",)),
}


def pack_array(array: Array) -> State:
    return {"shape": array.shape, "float64": array.astype("<f8").tobytes()}


def unpack_array(state: State) -> Array:
    return np.frombuffer(state["float64"], "<f8").reshape(state["shape"]).astype(np.float64)


def pack_basis(basis: Sum) -> list[State]:
    def packed(term: Term) -> State:
        for kind, (family, fields) in _TERMS.items():
            if isinstance(term, family):
                return {"kind": kind, **{name: getattr(term, name, None) for name in fields}}
        raise TypeError(f"the basis {term!r} has no stored form")

    return [packed(term) for term in basis.terms]


def unpack_basis(state: list[State]) -> Sum:
    def unpacked(term: State) -> Term:
        if term["kind"] not in _TERMS:
            raise ValueError(f"its basis is of the unknown kind {term['kind']!r}")
        family, fields = _TERMS[term["kind"]]
        stored = {name: term[name] for name in fields}
        return family(**{name: value for name, value in stored.items() if name != "domain"})

    return Sum(tuple(map(unpacked, state)))


def pack_design(design: Design) -> State:
    def columns(inputs: Inputs) -> State:
        return {
            "width": inputs.width,
            "is_vector": inputs.is_vector,
            "names": inputs.names,
            "units": sorted(inputs.units.items()),
        }

    return {
        "basis": pack_basis(design.basis),
        "intercept": design.intercept,
        "inputs": columns(design.inputs),
        "targets": columns(design.targets),
        "widths": design.widths,
    }


def unpack_design(state: State) -> Design:
    def columns(stored: State) -> Inputs:
        width, names = stored["width"], stored["names"]
        if names is not None and len(names) != width:
            raise ValueError(f"it has {len(names)} names for {width} columns")
        names = None if names is None else tuple(names)
        return Inputs(width, stored["is_vector"], names, dict(stored["units"]))

    basis, widths = unpack_basis(state["basis"]), tuple(state["widths"])
    if len(widths) != len(basis.terms):
        raise ValueError(f"it has {len(widths)} widths for {len(basis.terms)} terms")
    inputs, targets = columns(state["inputs"]), columns(state["targets"])
    return Design(basis, state["intercept"], inputs, targets, widths)


def check_covered(groups: list[State], design: Design) -> list[State]:
    """Return the groups, or the summaries, if each target is in exactly one."""
    if sorted(t for group in groups for t in group["targets"]) != list(range(design.targets.width)):
        raise ValueError("its groups do not cover its targets")
    return groups


@contextmanager
def opening(state: Any, kind: str) -> Iterator[State]:
    """Yield ``state`` in the present format, and explain any failure to read it."""
    if not isinstance(state, dict) or "format" not in state:
        raise ValueError(f"this stored {kind} is damaged: it has no format version")
    if state["format"] not in range(1, FORMAT + 1):
        raise ValueError(
            f"this {kind} is stored in format version {state['format']!r}, but this orthofit reads "
            f"only up to version {FORMAT}; upgrade orthofit to open it"
        )
    try:
        for step in STEPS[kind][state["format"] - 1 :]:
            state = step(state)
        yield state
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"this stored {kind} is truncated or damaged: {problem}") from error
