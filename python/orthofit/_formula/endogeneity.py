"""Refuses a formula that takes some function of an endogenous term to be exogenous."""

from collections.abc import Collection, Sequence

from orthofit._formula import functions
from orthofit._formula.syntax import Form, Part, parts_of
from orthofit._formula.variables import BoundFactor, Variable

Terms = Sequence[list[BoundFactor]]

_NEW_VARIABLES = frozenset({"lag", "lead", "shift", "groupby"})
"""The calls whose result counts as a variable of its own, and not as the column that they read."""


def _calls(part: Part, names: Collection[str]) -> bool:
    return part.form in (Form.CALL, Form.METHOD) and part.name in names


def _hides_its_columns(part: Part) -> bool:
    return _calls(part, _NEW_VARIABLES) or _calls(part, functions.SUMMARIES)


def _ingredients(variable: Variable) -> set[str]:
    """Return the columns that a variable reads in its own row, and the lags that it reads."""
    if variable.code is None:
        return {variable.name}
    columns = dict(variable.columns)
    found = set()
    for part in parts_of(variable.code).walk(_hides_its_columns):
        # A difference has its own row in it, and an earlier one too.
        if _calls(part, _NEW_VARIABLES | {"diff"}):
            found.add(part.text)
        elif part.form is Form.NAME and part.name in columns:
            found.add(columns[part.name])
    return found or {variable.name}


def check_roles(
    text: str, controls: Terms, absorbed: Terms, instruments: Terms, endogenous: Terms
) -> None:
    """Refuse a term with two roles, or an exogenous one that reads all that an endogenous one does.

    Beside an endogenous ``x``, neither ``x:w`` nor ``np.log(x)`` is exogenous, but ``lag(x)`` is.
    """

    def ingredients(term: list[BoundFactor]) -> set[str]:
        return {name for factor in term for name in _ingredients(factor.variable)}

    def label(term: list[BoundFactor]) -> str:
        return ":".join(factor.label for factor in term)

    exogenous = {"controls": controls, "absorbed effects": absorbed, "instruments": instruments}
    for term in endogenous:
        needed = ingredients(term)
        for role, others in exogenous.items():
            if other := next((other for other in others if needed <= ingredients(other)), None):
                raise ValueError(
                    f"in the formula {text!r}, {label(term)} is endogenous, so {label(other)} "
                    f"cannot be among the {role}; list it only before the second tilde"
                )
    for term in instruments:
        if any(set(term) == set(control) for control in controls):
            raise ValueError(
                f"in the formula {text!r}, {label(term)} is a control, and so is its own "
                "instrument already; list only the others"
            )
