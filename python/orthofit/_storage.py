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

FORMAT = 1

State = dict[str, Any]

_TERMS: dict[str, type[Term]] = {
    "linear": Linear,
    "polynomial": Polynomial,
    "fourier": Fourier,
    "gaussian": Gaussian,
    "function": Function,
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
    if isinstance(value, dict) and "float64" in value:
        return np.frombuffer(value["float64"], "<f8").reshape(value["shape"]).astype(np.float64)
    if isinstance(value, dict):
        return {key: unpack(item) for key, item in value.items()}
    return [unpack(item) for item in value] if isinstance(value, list) else value


def pack_basis(basis: Sum) -> list[State]:
    kinds = {term: kind for kind, term in _TERMS.items()}
    return [{"kind": kinds[type(term)], **vars(term)} for term in basis.terms]


def unpack_basis(state: list[State]) -> Sum:
    fields = [dict(term) for term in state]
    return Sum(tuple(_TERMS[term.pop("kind")](**term) for term in fields))


def pack_design(design: Design) -> State:
    def columns(inputs: Inputs) -> State:
        return {**vars(inputs), "dates": sorted(inputs.dates)}

    return {
        "basis": pack_basis(design.basis),
        "intercept": design.intercept,
        "inputs": columns(design.inputs),
        "targets": columns(design.targets),
        "widths": design.widths,
    }


def unpack_design(state: State) -> Design:
    inputs, targets = (
        Inputs(**{**state[key], "dates": frozenset(state[key]["dates"])})
        for key in ("inputs", "targets")
    )
    basis = unpack_basis(state["basis"])
    return Design(basis, state["intercept"], inputs, targets, tuple(state["widths"]))


@contextmanager
def opening(state: Any, kind: str) -> Iterator[None]:
    """Check the version of ``state``, and explain any failure to read it."""
    if not isinstance(state, dict) or "format" not in state:
        raise ValueError(f"this stored {kind} is damaged: it has no format version")
    if state["format"] != FORMAT:
        raise ValueError(
            f"this {kind} is stored in format version {state['format']!r}, but this orthofit reads "
            f"only version {FORMAT}; upgrade orthofit to open it"
        )
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"this stored {kind} is truncated or damaged: {problem}") from error
