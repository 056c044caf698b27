"""Takes a state of an earlier format to the present one, a format at a time."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from orthofit._input.numbers import ANY_TIME

State = dict[str, Any]


def _design_from_1(design: State) -> State:
    def columns(stored: State) -> State:
        return stored | {"units": [(column, ANY_TIME) for column in stored["dates"]]}

    return design | {role: columns(design[role]) for role in ("inputs", "targets")}


def _accumulator_from_1(state: State) -> State:
    def summary(stored: State) -> State:
        triangle = {name: stored[name] for name in ("rest", "exponents", "excess")}
        triangle |= {"entries": stored["triangle"], "noise": [], "grades": []}
        # From ``single``, the core infers the noise.
        return stored | {
            "triangle": triangle,
            "powers": None,
            "small": [],
            "single": stored["single"],
        }

    if (contents := state["contents"]) is None:
        return state
    design, summaries = (
        _design_from_1(contents["design"]),
        list(map(summary, contents["summaries"])),
    )
    return state | {
        "contents": contents | {"design": design, "summaries": summaries, "witness": None}
    }


def _fit_from_1(state: State) -> State:
    def group(stored: State) -> State:
        edf = [float(stored["rank"])] * len(stored["targets"])
        return stored | {"edf": edf, "noise": [], "constant": [], "aliasing": None, "unknown": None}

    return state | {
        "design": _design_from_1(state["design"]),
        "groups": list(map(group, state["groups"])),
    }


def _design_from_2(design: State) -> State:
    roles = {
        role: design[role] | {"levels": [], "is_open": False} for role in ("inputs", "targets")
    }
    return design | roles | {"formula": None, "absorbs": False}


def _accumulator_from_2(state: State) -> State:
    contents = state["contents"]
    return state | {
        "formula": None,
        "contents": contents and contents | {"design": _design_from_2(contents["design"])},
    }


def _fit_from_2(state: State) -> State:
    def group(stored: State) -> State:
        (count, targets), edf = stored["coef"]["shape"], stored["edf"]
        unknown, classical = stored["unknown"] or (None, None)
        constant = 1 if state["design"]["intercept"] else math.nan
        return stored | {
            **{name: [math.nan] * targets for name in ("r2_within", "length", "variation")},
            "df_model": [own - constant for own in edf],
            "df": stored["nobs"] - edf[0],
            "removed": [{"shape": (count, 0), "float64": b""}] * len(stored["roots"]),
            "unknown": unknown,
            "classical": classical,
            "spreads": [math.nan] * count,
            "column_edf": [],
            "counts": [],
            "effects": None,
        }

    return state | {
        "design": _design_from_2(state["design"]),
        "groups": list(map(group, state["groups"])),
        "method": state["method"]
        | {"clusters": (), "weights": None, "has_diagnostics": False, "bounded": False},
        "absorbed": [],
    }


def _accumulator_from_3(state: State) -> State:
    def triangle(stored: State) -> State:
        entries, grades = stored["entries"], stored["grades"]
        order = list(range(entries["shape"][1] - len(stored["rest"])))
        graded = {"entries": entries, "terms": entries, "order": order, "grades": grades}
        return stored | {"graded": graded | {"cancelled": None} if grades else None}

    def summary(stored: State) -> State:
        held = {name: stored[name] and triangle(stored[name]) for name in ("triangle", "powers")}
        return stored | held

    if (contents := state["contents"]) is None:
        return state
    return state | {"contents": contents | {"summaries": list(map(summary, contents["summaries"]))}}


def _design_from_4(design: State) -> State:
    """Its expressions keep the meaning that they were fitted with."""
    if (formula := design["formula"]) is None:
        return design | {"monomials": None}

    def variable(stored: State) -> State:
        return stored | {"sums_booleans": False}

    variables = [*formula["inputs"], *formula["targets"]]
    called = {name for each in variables for name in re.findall(r"\b\w+(?=\()", each["code"] or "")}
    # formulaic took exp10(x) for x to the power of 10.
    context = dict(formula["context"])
    if "exp10" in called:
        context["exp10"] = ("object", tenth_power)
    formula = formula | {
        "inputs": list(map(variable, formula["inputs"])),
        "targets": list(map(variable, formula["targets"])),
        "absorbed": [list(map(variable, term)) for term in formula["absorbed"]],
        "context": context,
    }
    return design | {"monomials": None, "formula": formula}


def tenth_power(x: Any) -> Any:
    """Stored models may refer to this by name, so it must not move."""
    return np.power(x, 10)


def _accumulator_from_4(state: State) -> State:
    def summary(stored: State) -> State:
        plain = stored["powers"] or stored["triangle"]

        def tiny(small: State) -> State:
            # Only its noise shows that a column was float32, in which few bits mean nothing. A sine
            # of whole turns keeps the noise that marked it.
            j, size = small["column"], max(small["high"], -small["low"]) * stored["weight"] ** 0.5
            noise = np.ldexp(plain["noise"][j], plain["exponents"][j]) if plain["noise"] else 0.0
            return small | {
                "bits": 53 if noise > 1e-13 * size > 0 else small["bits"],
                "sine": False,
            }

        below = [each for each in stored["small"] if max(each["high"], -each["low"]) < 1e-8]
        return stored | {"tiny": list(map(tiny, below)), "lopsided": []}

    state = state | {"skipped": 0}
    if (contents := state["contents"]) is None:
        return state
    changes = {
        "design": _design_from_4(contents["design"]),
        "rows": None,
        "summaries": list(map(summary, contents["summaries"])),
        "smooth_totals": None,
    }
    return state | {"contents": contents | changes}


def _fit_from_4(state: State) -> State:
    return state | {
        "design": _design_from_4(state["design"]),
        "method": state["method"] | {"rows": None},
        "groups": [group | {"floors": []} for group in state["groups"]],
    }


STEPS: dict[str, list[Callable[[State], State]]] = {
    "Accumulator": [
        _accumulator_from_1,
        _accumulator_from_2,
        _accumulator_from_3,
        _accumulator_from_4,
    ],
    "Fit": [_fit_from_1, _fit_from_2, dict, _fit_from_4],
}
"""For each class, the step from format 1, then from format 2, and so on."""
