"""The model that the user asks for, as a formula or a basis, and how it reads its first rows.

`design_matrix` is here too, since it reads rows in the same way but fits nothing.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from orthofit import _orthofit
from orthofit._design.design import Design
from orthofit._design.instruments import Endogenous, joint_basis, joint_inputs, read_endogenous
from orthofit._design.making import design_of
from orthofit._formula.binding import Text, parse
from orthofit._formula.formula import Reading, apply
from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.relations import Relations
from orthofit._input.sample import Sample, as_matrix
from orthofit._input.tables import check_aligned
from orthofit._terms.basis import Sum
from orthofit._terms.inputs import Inputs
from orthofit._terms.placement import Bases, as_basis
from orthofit._terms.survey import Survey

Missing = Literal["raise", "drop"]

_IN_THE_FORMULA = (
    "a formula lists its endogenous columns and instruments itself, as in y ~ w | x ~ z"
)


class Rows(NamedTuple):
    """The arguments that hold rows. Under a formula, ``x`` is the table and ``y`` is None."""

    x: Any
    y: Any
    weights: Any
    data: Data | None = None
    """The table in which other arguments' names are looked up, if there is no formula."""
    instruments: Any = None

    @classmethod
    def of(cls, x: Any, y: Any, weights: Any, data: Any, instruments: Any = None) -> "Rows":
        """Return the rows of a call that has no formula, with any names looked up in ``data``."""
        if y is None:
            raise TypeError('y must be given, or else a formula such as "y ~ x" with data')
        if data is None:
            return cls(x, y, weights, None, instruments)
        table = Data(data)
        return cls(
            table.pick_all(x),
            table.pick_all(y),
            table.pick(weights),
            table,
            table.pick_all(instruments),
        )


def formula_and_table(x: Any, y: Any, data: Any) -> tuple[str, Any] | None:
    """Return the formula and its table if ``x`` is a formula, and otherwise None.

    The table is ``data``, or else the second argument, ``y``.
    """
    if not isinstance(x, str) or not ("~" in x or y is None):
        return None
    if (y is None) == (data is None):
        raise TypeError("a formula takes its columns from one table: pass it as data, and no y")
    return x, y if data is None else data


class Request(NamedTuple):
    """The model that the user asks for, before it has met any rows."""

    basis: Sum
    intercept: bool
    formula: Text | None = None
    endogenous: Endogenous | None = None
    """The columns of ``x`` that have instruments, where there is no formula."""

    @classmethod
    def of(
        cls, formula: str | None, basis: Bases, intercept: bool, endogenous: Any = None
    ) -> "Request":
        if formula is not None and basis is not None:
            raise ValueError(
                "a formula has its own bases, such as spline(x, 5), and takes no basis"
            )
        text = None if formula is None else Text.of(formula)
        if text is not None and endogenous is not None:
            raise ValueError(_IN_THE_FORMULA)
        return cls(as_basis(basis), bool(intercept), text, read_endogenous(endogenous))

    def check_instruments(self, instruments: Any) -> None:
        """Refuse the argument ``instruments`` without ``endogenous``, or its absence with that."""
        if instruments is not None and self.formula is not None:
            raise ValueError(_IN_THE_FORMULA)
        if (instruments is None) != (self.endogenous is None):
            raise TypeError(
                "endogenous and instruments go together: the first lists columns of x, and the "
                "second holds the columns that stand in for them"
            )

    @classmethod
    def of_call(
        cls,
        x: Any,
        y: Any,
        weights: Any,
        data: Any,
        basis: Bases,
        intercept: bool,
        endogenous: Any = None,
        instruments: Any = None,
    ) -> tuple["Request", Rows]:
        """Divide the arguments of `fit`, or of a function like it, into a request and its rows."""
        with_formula = formula_and_table(x, y, data)
        if with_formula is None:
            return cls.of(None, basis, intercept, endogenous), Rows.of(
                x, y, weights, data, instruments
            )
        formula, table = with_formula
        return cls.of(formula, basis, intercept, endogenous), Rows(
            table, None, weights, None, instruments
        )

    def for_stream(self) -> "Request":
        """Return the request for a stream of chunks, with no reference to the caller's tables.

        A basis that must see all the rows is refused.
        """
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
        """Read the rows of a fit, or the first chunk of a stream, and make their design.

        The dot in a formula leaves out the columns that ``reserved`` names. Only if ``relations``
        is given may a formula absorb factors, or each target have its own weights. Terms that
        learn from the data use the ``training`` rows, or all the rows if that is None.
        """
        intercept = self.intercept
        row_relations = relations or Relations()
        self.check_instruments(rows.instruments)
        roles = None
        if self.formula is None:
            formula = None
            basis = self.basis
            sample = Sample.read(
                rows.x,
                rows.y,
                rows.weights,
                missing,
                labelled=True,
                weights_by_target=relations is not None,
            )
            beside = {"x": rows.x, "y": rows.y} if rows.data is None else {"table": rows.data.table}
            if self.endogenous is not None:
                check_aligned(**beside, weights=rows.weights, instruments=rows.instruments)
                x = Inputs.of(sample.x)
                sample = sample._replace(x=joint_inputs(sample.x, rows.instruments))
                beside["instruments"] = rows.instruments
            sample = row_relations.added_to(sample, rows.data, **beside)
        else:
            data = Data(rows.x)
            not_in_dot = [rows.weights, *reserved, *row_relations.names]
            parsed = parse(self.formula, data.names, not_in_dot, list(data.index_levels))
            if relations is None:
                parsed.refuse_effects()
            if needs_target:
                parsed.require_target()
            intercept &= parsed.intercept
            reading = Reading(rows.weights, relations, missing, is_stream, training)
            formula, sample, basis, roles = apply(parsed, data, reading, intercept)
        sample = Survey(sample).with_levels()
        if self.endogenous is not None:
            has_constant = intercept or sample.structure.absorb is not None
            basis, roles = joint_basis(basis, x, Inputs.of(sample.x), self.endogenous, has_constant)
        design = design_of(sample, basis, intercept, formula, is_stream, training)
        return design if roles is None else dataclasses.replace(design, roles=roles), sample


def design_matrix(
    formula: str, data: Any, *, missing: Missing = "raise"
) -> tuple[Array, Array | None, list[str]]:
    """Return ``(A, y, names)``: the columns that `fit` makes of a formula, as a float64 matrix.

    ``A`` has the intercept, if there is one. ``y`` is None if the formula has no left side. With
    ``missing="drop"``, a row is left out if it lacks an input or every target.
    """
    request = Request.of(formula, None, True)
    design, sample = request.read(Rows(data, None, None), missing, needs_target=False)
    if design.roles is not None:
        raise ValueError("a formula with instruments has two designs; ask for each stage's alone")
    with sample.naming_faults():
        observed = _orthofit.Observed(sample, trusting=False)
    rows = slice(None) if len(observed) == sample.x.rows else observed.rows()
    y = None
    if design.formula is not None and design.formula.targets:
        y = np.asarray(design.by_target(as_matrix(sample.y)[rows]))
    return design.layout.matrix(sample.x)[rows], y, list(design.names)
