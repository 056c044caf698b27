"""What the user asks for, before any rows: a formula or a basis. And `design_matrix`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._formula.binding import Text, parse
from orthofit._formula.formula import Reading, apply
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample, as_matrix
from orthofit._terms.basis import Sum
from orthofit._terms.placement import Bases, as_basis
from orthofit._terms.survey import Survey

Missing = Literal["raise", "drop"]


class Rows(NamedTuple):
    """The arguments that hold rows. Under a formula, ``x`` is the table and ``y`` is None."""

    x: Any
    y: Any
    weights: Any
    data: Data | None = None
    """Where other arguments' names are looked up, if there is no formula."""

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any, data: Any) -> "Rows":
        """Look up the names in ``data``, where there is no formula."""
        if y is None:
            raise TypeError('y must be given, or else a formula such as "y ~ x" with data')
        if data is None:
            return cls(x, y, weights)
        table = Data(data)
        return cls(table.pick_all(x), table.pick_all(y), table.pick(weights), table)


def formula_and_table(x: Any, y: Any, data: Any) -> tuple[str, Any] | None:
    """Return those, if the first argument is a formula. The table may be the second."""
    if not isinstance(x, str) or not ("~" in x or y is None):
        return None
    if (y is None) == (data is None):
        raise TypeError("a formula takes its columns from one table: pass it as data, and no y")
    return x, y if data is None else data


class Request(NamedTuple):
    basis: Sum
    intercept: bool
    formula: Text | None = None

    @classmethod
    def of(cls, formula: str | None, basis: Bases, intercept: bool) -> "Request":
        if formula is not None and basis is not None:
            raise ValueError(
                "a formula has its own bases, such as spline(x, 5), and takes no basis"
            )
        text = None if formula is None else Text.of(formula)
        return cls(as_basis(basis), bool(intercept), text)

    @classmethod
    def of_call(
        cls, x: Any, y: Any, weights: Any, data: Any, basis: Bases, intercept: bool
    ) -> tuple["Request", Rows]:
        """Sort out the arguments of `fit` and its kin."""
        if (given := formula_and_table(x, y, data)) is None:
            return cls.of(None, basis, intercept), Rows.of(x, y, weights, data)
        return cls.of(given[0], basis, intercept), Rows(given[1], None, weights)

    def for_stream(self) -> "Request":
        """Refuse a basis that must see all the rows, and let go of the caller's tables."""
        for term in self.basis.terms:
            term._learnt(None, ())
        return self if self.formula is None else self._replace(formula=self.formula.detached())

    def read(
        self,
        rows: Rows,
        missing: str,
        *,
        is_stream: bool = False,
        reserved: Sequence[Any] = (),
        needs_target: bool = True,
        relations: Relations | None = None,
        training: Array | None = None,
    ) -> tuple[Design, Sample]:
        """Read the first rows, or the only ones.

        A formula's dot leaves out the ``reserved`` names. Only with ``relations`` may it absorb
        factors, or each target have its own weights. Terms learn from the ``training`` rows, or
        from all.
        """
        basis, intercept, formula = self.basis, self.intercept, None
        given = relations or Relations()
        if self.formula is None:
            sample = Sample.read(*rows[:3], missing, labelled=True, apart=relations is not None)
            beside = {"x": rows.x, "y": rows.y} if rows.data is None else {"table": rows.data.table}
            sample = given.added_to(sample, rows.data, **beside)
        else:
            data = Data(rows.x)
            parsed = parse(
                self.formula,
                data.names,
                [rows.weights, *reserved, *given.names],
                list(data.index_levels),
            )
            if parsed.absorbed and relations is None:
                raise ValueError(
                    f"the fixed effects in {parsed.text!r} can be absorbed only by fit, "
                    "which has all the rows at once; here, add them as terms in C()"
                )
            if needs_target and not parsed.targets:
                raise ValueError(
                    f'the formula {parsed.text!r} has no target; write it as "y ~ terms"'
                )
            intercept &= parsed.intercept
            reading = Reading(rows.weights, relations, missing, is_stream, training)
            formula, sample, basis = apply(parsed, data, reading, intercept)
        sample = Survey(sample).with_levels()
        return Design.of(sample, basis, intercept, formula, is_stream, training), sample


def design_matrix(
    formula: str, data: Any, *, missing: Missing = "raise"
) -> tuple[Array, Array | None, list[str]]:
    """Return ``(A, y, names)``: the columns that `fit` makes of a formula, as a float64 matrix.

    ``A`` has the intercept, if there is one. ``y`` is None if the formula has no left side. With
    ``missing="drop"``, a row is left out if it lacks an input or every target.
    """
    request = Request.of(formula, None, True)
    design, sample = request.read(Rows(data, None, None), missing, needs_target=False)
    with sample.naming_faults():
        observed = _orthofit.Observed(sample, trusting=False)
    rows = slice(None) if len(observed) == sample.x.rows else observed.rows()
    has_target = design.formula is not None and design.formula.targets
    y = np.asarray(design.by_target(as_matrix(sample.y)[rows])) if has_target else None
    return design.layout.matrix(sample.x)[rows], y, list(design.names)
