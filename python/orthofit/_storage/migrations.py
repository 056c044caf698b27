"""Takes a state of an earlier format to the present one, a format at a time."""

from collections.abc import Callable
from typing import Any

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


STEPS: dict[str, list[Callable[[State], State]]] = {
    "Accumulator": [_accumulator_from_1],
    "Fit": [_fit_from_1],
}
"""For each class, the step from format 1, then from format 2, and so on."""
