"""The stored form of `Fit` and `Accumulator`, which ``docs/storage.md`` describes.

A state is made of built-in types alone, so it depends on no class here and on no NumPy version.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from orthofit._basis import (
    Fourier,
    Function,
    Gaussian,
    Inputs,
    Linear,
    Polynomial,
    Sum,
    Term,
)
from orthofit._design import Design
from orthofit._numbers import ANY_TIME

FORMAT = 2

State = dict[str, Any]

# The fields are listed here so that a change to a class cannot change the format by accident.
_TERMS: dict[str, tuple[type[Term], tuple[str, ...]]] = {
    "linear": (Linear, ()),
    "polynomial": (Polynomial, ("degree", "domain")),
    "fourier": (Fourier, ("period", "harmonics", "cos")),
    "gaussian": (Gaussian, ("centers", "width")),
    "function": (Function, ("function",)),
}


def pack(value: Any) -> Any:
    """Replace each array by its shape and its bytes, as little-endian float64 in C order."""
    if isinstance(value, np.ndarray):
        return {"shape": value.shape, "float64": value.astype("<f8").tobytes()}
    if isinstance(value, dict):
        return {key: pack(item) for key, item in value.items()}
    return [pack(item) for item in value] if isinstance(value, list) else value


def unpack(value: Any) -> Any:
    """Undo `pack`."""
    if isinstance(value, dict) and ("float64" in value or "shape" in value):
        return np.frombuffer(value["float64"], "<f8").reshape(value["shape"]).astype(np.float64)
    if isinstance(value, dict):
        return {key: unpack(item) for key, item in value.items()}
    return [unpack(item) for item in value] if isinstance(value, list) else value


def pack_basis(basis: Sum) -> list[State]:
    def packed(term: Term) -> State:
        for kind, (family, fields) in _TERMS.items():
            if isinstance(term, family):
                return {"kind": kind, **{name: getattr(term, name) for name in fields}}
        raise TypeError(f"the basis {term!r} has no stored form")

    return [packed(term) for term in basis.terms]


def unpack_basis(state: list[State]) -> Sum:
    def unpacked(term: State) -> Term:
        if term["kind"] not in _TERMS:
            raise ValueError(f"its basis is of the unknown kind {term['kind']!r}")
        family, fields = _TERMS[term["kind"]]
        return family(**{name: term[name] for name in fields})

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


def _upgrade_design(design: State) -> State:
    def columns(stored: State) -> State:
        return stored | {"units": [(column, ANY_TIME) for column in stored["dates"]]}

    return design | {role: columns(design[role]) for role in ("inputs", "targets")}


def upgrade_contents(contents: State) -> State:
    """Take an accumulator's contents from format 1 to 2. The core then infers the noise."""

    def summary(stored: State) -> State:
        triangle = {name: stored[name] for name in ("rest", "exponents", "excess")}
        triangle |= {"entries": stored["triangle"], "noise": [], "grades": []}
        return stored | {"triangle": triangle, "powers": None, "small": []}

    summaries = list(map(summary, contents["summaries"]))
    return contents | {
        "design": _upgrade_design(contents["design"]),
        "summaries": summaries,
        "witness": None,
    }


def upgrade_fit(state: State) -> State:
    """Take a fit from format 1 to 2. Its numbers stay as they were."""

    def group(stored: State) -> State:
        edf = [float(stored["rank"])] * len(stored["targets"])
        return stored | {"edf": edf, "noise": [], "constant": [], "aliasing": None, "unknown": None}

    return state | {
        "design": _upgrade_design(state["design"]),
        "groups": list(map(group, state["groups"])),
    }


@contextmanager
def opening(state: Any, kind: str) -> Iterator[None]:
    """Check the version of ``state``, and explain any failure to read it."""
    if not isinstance(state, dict) or "format" not in state:
        raise ValueError(f"this stored {kind} is damaged: it has no format version")
    if state["format"] not in range(1, FORMAT + 1):
        raise ValueError(
            f"this {kind} is stored in format version {state['format']!r}, but this orthofit reads "
            f"only up to version {FORMAT}; upgrade orthofit to open it"
        )
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"this stored {kind} is truncated or damaged: {problem}") from error
