"""Converts designs, bases and formulas to and from their stored form.

A *state* is the dict that pickle stores, whose fields ``docs/storage.md`` lists. The core writes
its summaries and fits in ``bindings/model/stored.rs``. A state is made of built-in types alone, so
it depends on no class here and on no NumPy version.
"""

import importlib
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from orthofit._design.design import Design
from orthofit._formula.formula import Formula
from orthofit._formula.slopes import AbsorbedSlope
from orthofit._formula.variables import Variable
from orthofit._input.arrays import Array
from orthofit._input.labels import Labels
from orthofit._input.numbers import library_of
from orthofit._input.options import as_count
from orthofit._input.panel import PanelKey
from orthofit._input.periods import TimeStep
from orthofit._storage.migrations import STEPS, State
from orthofit._terms.basis import Fourier, Function, Gaussian, Linear, Polynomial, Sum, Term
from orthofit._terms.inputs import Inputs
from orthofit._terms.levels import Levels
from orthofit._terms.placement import ByColumn, On, Product
from orthofit._terms.roles import TermRoles
from orthofit._terms.splines import CentredSmooth, Smooth, Spline

FORMAT = 5

# The fields are listed here so that a change to a class cannot change the format by accident.
METHOD = (
    "loss",
    "penalised",
    "weighted",
    "cov_type",
    "clusters",
    "weights",
    "has_diagnostics",
    "bounded",
    "rows",
    "tuning",
    "quantile",
)
_TERMS: dict[str, tuple[type[Term], tuple[str, ...]]] = {
    "linear": (Linear, ()),
    "polynomial": (Polynomial, ("degree",)),
    "fourier": (Fourier, ("period", "harmonics", "cos")),
    "gaussian": (Gaussian, ("centers", "width")),
    "function": (Function, ("function",)),
    "spline": (Spline, ("df", "knots", "degree", "natural", "domain")),
    "centred smooth": (CentredSmooth, ("knots", "domain", "means")),
    "smooth": (Smooth, ("knots", "domain")),
    "levels": (Levels, ("is_reduced", "reference", "order", "contrasts")),
    "on": (On, ("term", "columns", "label", "is_vector")),
    "product": (Product, ("factors",)),
    "by column": (ByColumn, ("bases",)),
}
_ROLES = ("controls", "instruments", "endogenous", "variables", "x_has_names", "x_is_vector")
_VARIABLE = ("name", "code", "columns", "is_labels", "state", "digest", "kinds", "sums_booleans")


def pack_array(array: Array) -> State:
    return {"shape": array.shape, "float64": array.astype("<f8").tobytes()}


def unpack_array(state: State) -> Array:
    return np.frombuffer(state["float64"], "<f8").reshape(state["shape"]).astype(np.float64)


def _pack_term(term: Term) -> State:
    # These fields hold other terms. The rest are built-in values already.
    nested: dict[str, Any] = {
        "term": _pack_term,
        "factors": lambda factors: list(map(_pack_term, factors)),
        "bases": lambda bases: [(columns, pack_basis(basis)) for columns, basis in bases],
    }
    for kind, (family, fields) in _TERMS.items():
        if isinstance(term, family):
            return {"kind": kind} | {
                name: nested.get(name, _unchanged)(getattr(term, name)) for name in fields
            }
    raise TypeError(f"the basis {term!r} has no stored form")


def _unpack_term(state: State) -> Any:
    nested: dict[str, Any] = {
        "term": _unpack_term,
        "factors": lambda factors: tuple(map(_unpack_term, factors)),
        "bases": lambda bases: tuple((columns, unpack_basis(basis)) for columns, basis in bases),
    }
    if state["kind"] not in _TERMS:
        raise ValueError(f"its basis is of the unknown kind {state['kind']!r}")
    family, fields = _TERMS[state["kind"]]
    return family(**{name: nested.get(name, _unchanged)(state[name]) for name in fields})


def _unchanged(value: Any) -> Any:
    return value


def pack_basis(basis: Sum) -> list[State]:
    return list(map(_pack_term, basis.terms))


def unpack_basis(state: list[State]) -> Sum:
    return Sum(tuple(map(_unpack_term, state)))


def _pack_value(value: Any) -> tuple[str, Any]:
    """Return the kind of a value in a formula's context, and its contents.

    Modules, arrays and times become built-in values. Anything else is left to pickle.
    """
    if isinstance(value, ModuleType):
        return "module", value.__name__
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufUMmO":
        return "array", (value.dtype.str, value.tolist())
    if library_of(value) == "pandas":
        kind = type(value).__name__
        if kind == "Timestamp":
            zone = None if value.tz is None else str(value.tz)
            return "timestamp", (_pack_value(value.to_datetime64()), zone)
        if kind == "Timedelta":
            return "timedelta", _pack_value(value.to_timedelta64())
        if kind == "Series":
            return "series", (_pack_value(value.to_numpy()), _pack_value(value.index.to_numpy()))
    return "object", value


def _unpack_value(state: tuple[str, Any]) -> Any:
    kind, stored = state
    if kind == "module":
        return importlib.import_module(stored)
    if kind == "array":
        dtype, entries = stored
        # The empty index turns an array of no dimensions back into a scalar.
        return np.array(entries, dtype)[()]
    if kind == "object":
        return stored
    import pandas as pd

    if kind == "timestamp":
        instant, zone = stored
        time = pd.Timestamp(_unpack_value(instant))
        return time.tz_localize("UTC").tz_convert(zone) if zone else time
    if kind == "timedelta":
        return pd.Timedelta(_unpack_value(stored))
    if kind == "series":
        return pd.Series(*map(_unpack_value, stored))
    raise ValueError(f"its formula holds a value of the unknown kind {kind!r}")


def pack_context(context: Mapping[str, Any]) -> State:
    return {name: _pack_value(value) for name, value in context.items()}


def unpack_context(state: State) -> dict[str, Any]:
    return {name: _unpack_value(value) for name, value in state.items()}


def _pack_variable(variable: Variable) -> State:
    stored = {name: getattr(variable, name) for name in _VARIABLE}
    if variable.panel is not None:
        unit, time, step = variable.panel
        stored["panel"] = (unit, time, step.length, step.of_dates)
    return stored


def _unpack_variable(stored: State) -> Variable:
    panel = None
    if "panel" in stored:
        unit, time, length, of_dates = stored["panel"]
        panel = PanelKey(unit, time, TimeStep(length, of_dates))
    return Variable(**{name: stored[name] for name in _VARIABLE}, panel=panel)


def _pack_formula(formula: Formula) -> State:
    def packed(variables: tuple[Variable, ...]) -> list[State]:
        return list(map(_pack_variable, variables))

    slopes = [
        {"factor": packed(factor), "variable": _pack_variable(variable), "is_time": is_time}
        for factor, variable, is_time in formula.slopes
    ]
    return ({"slopes": slopes} if slopes else {}) | {
        "text": formula.text,
        "inputs": packed(formula.inputs),
        "targets": packed(formula.targets),
        "absorbed": list(map(packed, formula.absorbed)),
        "context": pack_context(
            {key: value for key, value in formula.context.items() if key not in formula.outside}
        ),
    }


def _unpack_formula(state: State) -> Formula:
    def unpacked(variables: list[State]) -> tuple[Variable, ...]:
        return tuple(map(_unpack_variable, variables))

    return Formula(
        state["text"],
        unpacked(state["inputs"]),
        unpacked(state["targets"]),
        unpack_context(state["context"]),
        tuple(map(unpacked, state["absorbed"])),
        slopes=tuple(
            AbsorbedSlope(
                unpacked(slope["factor"]), _unpack_variable(slope["variable"]), slope["is_time"]
            )
            for slope in state.get("slopes", ())
        ),
    )


def pack_design(design: Design) -> State:
    def columns(inputs: Inputs) -> State:
        return {
            "width": inputs.width,
            "is_vector": inputs.is_vector,
            "names": inputs.names,
            "units": sorted(inputs.units.items()),
            "levels": [
                (j, labels.values, labels.order) for j, labels in sorted(inputs.levels.items())
            ],
            "is_open": inputs.is_open,
        } | ({"axes": inputs.axes} if inputs.axes else {})

    state = {
        "basis": pack_basis(design.basis),
        "intercept": design.intercept,
        "inputs": columns(design.inputs),
        "targets": columns(design.targets),
        "widths": design.widths,
        "absorbs": design.absorbs,
        "formula": None if design.formula is None else _pack_formula(design.formula),
        "monomials": None if design.monomials is None else sorted(design.monomials.items()),
    }
    if design.roles is not None:
        state["roles"] = {name: getattr(design.roles, name) for name in _ROLES}
    return state


def unpack_design(state: State) -> Design:
    def columns(stored: State) -> Inputs:
        width = stored["width"]
        names = stored["names"]
        if names is not None and len(names) != width:
            raise ValueError(f"it has {len(names)} names for {width} columns")
        names = None if names is None else tuple(names)
        levels = {j: Labels(values, order) for j, values, order in stored["levels"]}
        axes = tuple(as_count(length, "an axis", 1) for length in stored.get("axes", ()))
        if axes and math.prod(axes) != width:
            raise ValueError(f"it has the axes {axes} for {width} columns")
        units = dict(stored["units"])
        return Inputs(width, stored["is_vector"], names, units, levels, stored["is_open"], axes)

    basis = unpack_basis(state["basis"])
    widths = tuple(state["widths"])
    if len(widths) != len(basis.terms):
        raise ValueError(f"it has {len(widths)} widths for {len(basis.terms)} terms")
    roles = None
    if "roles" in state:
        roles = TermRoles(**{name: state["roles"][name] for name in _ROLES})
        if roles.controls + roles.instruments + roles.endogenous != len(widths):
            raise ValueError("its roles do not match its terms")
    return Design(
        basis,
        state["intercept"],
        columns(state["inputs"]),
        columns(state["targets"]),
        widths,
        None if state["formula"] is None else _unpack_formula(state["formula"]),
        state["absorbs"],
        None if state["monomials"] is None else dict(state["monomials"]),
        roles=roles,
    )


def check_covered(groups: list[State], design: Design) -> list[State]:
    """Return the stored groups or summaries, having checked that each target is in exactly one."""
    covered = sorted(target for group in groups for target in group["targets"])
    if covered != list(range(design.targets.width)):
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
