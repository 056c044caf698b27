"""Takes a state of an earlier format to the present one, a format at a time.

``docs/storage.md`` describes the present format, and each step here says how an earlier one
differs. A `Fit` keeps every number as it was. An accumulator is fitted by the present rules, but it
cannot regain digits that its sums had lost, or learn that its float32 inputs were whole numbers.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from orthofit._input.numbers import ANY_TIME

State = dict[str, Any]


def _design_from_1(design: State) -> State:
    """Format 2 records the unit of a column, where format 1 only marked the columns of times.

    Format 1 lists their positions in ``dates``. They become times of any kind, and an accumulator
    learns the kind from its next chunk.
    """

    def columns(stored: State) -> State:
        return stored | {"units": [(column, ANY_TIME) for column in stored["dates"]]}

    return design | {role: columns(design[role]) for role in ("inputs", "targets")}


def _accumulator_from_1(state: State) -> State:
    """Format 2 gathers a triangle's fields in a dict, and records the noise of its columns.

    In format 1, a summary's ``triangle`` is the array itself, with ``rest``, ``exponents`` and
    ``excess`` beside it. There is no ``noise``, ``powers`` or ``small``, so no column counts as
    tiny.
    """

    def summary(stored: State) -> State:
        triangle = {name: stored[name] for name in ("rest", "exponents", "excess")}
        triangle |= {"entries": stored["triangle"], "noise": [], "grades": []}
        # The core infers the noise from ``single``, which says whether the inputs were float32.
        return stored | {
            "triangle": triangle,
            "powers": None,
            "small": [],
            "single": stored["single"],
        }

    if (contents := state["contents"]) is None:
        return state
    design = _design_from_1(contents["design"])
    summaries = list(map(summary, contents["summaries"]))
    return state | {
        "contents": contents | {"design": design, "summaries": summaries, "witness": None}
    }


def _fit_from_1(state: State) -> State:
    """Format 2 records a group's ``edf``, and says why any coefficients are not identified.

    For format 1, the ``edf`` is taken to be the rank, and the other new fields are left empty.
    """

    def group(stored: State) -> State:
        edf = [float(stored["rank"])] * len(stored["targets"])
        return stored | {"edf": edf, "noise": [], "constant": [], "aliasing": None, "unknown": None}

    return state | {
        "design": _design_from_1(state["design"]),
        "groups": list(map(group, state["groups"])),
    }


def _design_from_2(design: State) -> State:
    """Format 3 adds formulas, levels and fixed effects, none of which an older design has.

    An older design has no smooths either. A polynomial of format 2 may have a ``domain``, which is
    ignored.
    """
    roles = {
        role: design[role] | {"levels": [], "is_open": False} for role in ("inputs", "targets")
    }
    return design | roles | {"formula": None, "absorbs": False}


def _accumulator_from_2(state: State) -> State:
    state = state | {"formula": None}
    if (contents := state["contents"]) is None:
        return state
    return state | {"contents": contents | {"design": _design_from_2(contents["design"])}}


def _fit_from_2(state: State) -> State:
    """Format 3 adds clustered errors, fixed effects and what the diagnostics need.

    In format 2, ``unknown`` is a pair whose second item is the classical root. A fit of that format
    has no ``vif`` or ``influence``, and if it has no intercept its ``f_pvalue`` is NaN.
    """

    def group(stored: State) -> State:
        coefficients, targets = stored["coef"]["shape"]
        edf = stored["edf"]
        unknown, classical = stored["unknown"] or (None, None)
        # Without an intercept, format 2 does not say whether the columns span a constant.
        constant_df = 1 if state["design"]["intercept"] else math.nan
        return stored | {
            **{name: [math.nan] * targets for name in ("r2_within", "length", "variation")},
            "df_model": [target_edf - constant_df for target_edf in edf],
            "df": stored["nobs"] - edf[0],
            "removed": [{"shape": (coefficients, 0), "float64": b""}] * len(stored["roots"]),
            "unknown": unknown,
            "classical": classical,
            "spreads": [math.nan] * coefficients,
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
    """Format 4 keeps rows that are far apart in size in a second triangle, with its own pivots.

    In formats 2 and 3, a triangle has ``grades`` of its own in place of ``graded``. That list is
    empty if the rows are alike in size.
    """

    def triangle(stored: State | None) -> State | None:
        if stored is None:
            return None
        if not (grades := stored["grades"]):
            return stored | {"graded": None}
        entries = stored["entries"]
        order = list(range(entries["shape"][1] - len(stored["rest"])))
        graded = {"entries": entries, "terms": entries, "order": order, "grades": grades}
        return stored | {"graded": graded | {"cancelled": None}}

    def summary(stored: State) -> State:
        return stored | {name: triangle(stored[name]) for name in ("triangle", "powers")}

    if (contents := state["contents"]) is None:
        return state
    return state | {"contents": contents | {"summaries": list(map(summary, contents["summaries"]))}}


def _fit_from_3(state: State) -> State:
    """Format 4 changed only the accumulator."""
    return state


def _design_from_4(design: State) -> State:
    """Mark the expressions of a formula, so that they keep the meaning they were fitted with.

    A false ``sums_booleans`` is the mark. Under the rules of format 4, ``+`` of two booleans is
    their "or", and integers are taken as floats. A row is missing wherever one of its columns is,
    unless a call such as ``fillna`` deals with the gap; ``_formula/format4.py`` has that rule.

    Format 4 does not record the type of numbers in ``kinds``, which stays None. It has no
    ``monomials`` either, so none of the products in a `Fit` uses the axes. An accumulator's
    summaries are converted to the axes.
    """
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
    """Return what ``exp10(x)`` meant up to format 4.

    Stored models may refer to this function by name, so it must not move.
    """
    return np.power(x, 10)


def _accumulator_from_4(state: State) -> State:
    """Format 5 records tiny columns by their digits, and counts the rows that were given.

    ``tiny`` replaces ``small``, and keeps those of its columns that are below 1e-8. The number of
    rows is unknown for format 4, so ``summary()`` cannot count those that were dropped. There are
    no ``smooth_totals``, so the smooths are not centred, and no target is marked as ``lopsided``.
    """

    def summary(stored: State) -> State:
        plain = stored["powers"] or stored["triangle"]

        def tiny(small: State) -> State:
            # Only its noise shows that a column was float32, in which few bits mean nothing. A sine
            # of whole turns keeps the noise that marked it.
            j = small["column"]
            largest_norm = max(small["high"], -small["low"]) * stored["weight"] ** 0.5
            noise = np.ldexp(plain["noise"][j], plain["exponents"][j]) if plain["noise"] else 0.0
            return small | {
                "bits": 53 if noise > 1e-13 * largest_norm > 0 else small["bits"],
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
    """Format 5 adds robust losses, quantiles, the count of rows and a group's ``floors``.

    A fit of format 4 gets None or an empty list for each, so its ``summary()`` cannot count the
    rows that were dropped.
    """
    return state | {
        "design": _design_from_4(state["design"]),
        "method": state["method"] | {"rows": None, "tuning": None, "quantile": None},
        "groups": [group | {"floors": [], "robust_scales": []} for group in state["groups"]],
    }


STEPS: dict[str, list[Callable[[State], State]]] = {
    "Accumulator": [
        _accumulator_from_1,
        _accumulator_from_2,
        _accumulator_from_3,
        _accumulator_from_4,
    ],
    "Fit": [_fit_from_1, _fit_from_2, _fit_from_3, _fit_from_4],
}
"""For each class, the step from format 1, then from format 2, and so on."""
