"""The designs of a model with instruments: the joint one, and those of its two stages."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._design.design import Design
from orthofit._formula.formula import Formula
from orthofit._input.sample import read_columns
from orthofit._input.tables import Table
from orthofit._terms.basis import Sum, Term
from orthofit._terms.inputs import Inputs
from orthofit._terms.placement import LINEAR, Product, is_plain, placed
from orthofit._terms.roles import TermRoles, columns_of, in_roles, split_by_role, with_constant_once

Endogenous = tuple[str | int, ...]
"""The names or the positions of the endogenous columns of ``x``."""


def read_endogenous(endogenous: Any) -> Endogenous | None:
    """Check the argument ``endogenous``, which is one name or position, or several."""
    if endogenous is None:
        return None
    keys = list(endogenous) if np.ndim(endogenous) == 1 else [endogenous]
    if not keys:
        raise ValueError("endogenous lists no column; for least squares, pass no instruments")
    for key in keys:
        if isinstance(key, bool) or not isinstance(key, (str, int, np.integer)):
            raise TypeError(
                "endogenous must list columns of x by name or position, "
                f"and not hold {type(key).__name__}"
            )
    return tuple(str(key) if isinstance(key, str) else int(key) for key in keys)


def _beside(x: Table, z: Table, names: Sequence[str]) -> Table:
    """Return the joint inputs, with these ``names``."""
    if x.rows != z.rows:
        raise ValueError(f"x has {x.rows} rows, but instruments has {z.rows}")
    named = [x._replace(names=list(names[: x.width])), z._replace(names=list(names[x.width :]))]
    return Table.beside(named, x.rows)._replace(unused=x.unused + z.unused)


def joint_inputs(x: Table, instruments: Any) -> Table:
    """Read the instruments, and put them after the columns of ``x``."""
    z = read_columns(instruments, "instruments", labelled=True)
    if not z.width:
        raise ValueError("instruments has no columns")
    x_names = Inputs.of(x).labels("x")
    z_names = Inputs.of(z).labels("z")
    if shared := [name for name in z_names if name in x_names]:
        raise ValueError(
            f"{shared[0]!r} is in both x and instruments. A control is its own instrument "
            "already, and an endogenous column cannot be one, so list only the others"
        )
    return _beside(x, z, x_names + z_names)


def later_joint_inputs(joint: Design, x: Any, instruments: Any) -> Table:
    """Read a later chunk of ``x`` and of the instruments, to match the columns of the first."""
    names = joint.inputs.labels("x")
    width = stages_of(joint)[1].design.inputs.width
    tables = []
    for role, given, span in (
        ("x", x, range(width)),
        ("instruments", instruments, range(width, len(names))),
    ):
        labelled = [j - span.start for j in joint.inputs.levels if j in span]
        table = read_columns(given, role, names[span.start : span.stop], labelled)
        if table.width != len(span):
            raise ValueError(
                f"the model has {len(span)} columns of {role}, but this chunk has {table.width}"
            )
        tables.append(table)
    return _beside(tables[0], tables[1], names)


def joint_basis(
    basis: Sum, x: Inputs, joint: Inputs, endogenous: Endogenous, has_constant: bool
) -> tuple[Sum, TermRoles]:
    """Return the terms of the ``joint`` inputs, of which ``x`` are the first and have ``basis``."""
    positions = [x.position(key) for key in endogenous]
    if len(set(positions)) < len(positions):
        raise ValueError(f"endogenous lists a column twice: {list(endogenous)}")
    of_x = dataclasses.replace(x, levels={j: joint.levels[j] for j in x.levels})
    controls, instrumented = split_by_role(placed(basis, of_x, has_constant), of_x, positions)
    z_columns = range(x.width, joint.width)
    of_z = joint.part(z_columns, is_vector=False)
    plain, _ = split_by_role(placed(LINEAR, of_z, has_constant), of_z, ())
    instruments = [_renumbered(term, dict(enumerate(z_columns))) for term in plain]

    # A factor among the controls spans a constant for the terms of both stages.
    spans_constant = has_constant or any(j not in positions for j in x.levels)
    terms, roles = in_roles(
        with_constant_once(controls, has_constant),
        with_constant_once(instruments, spans_constant),
        with_constant_once(instrumented, spans_constant),
        joint,
    )
    return terms, roles._replace(x_has_names=x.names is not None, x_is_vector=x.is_vector)


def _renumbered(term: Any, position: Mapping[int, int]) -> Any:
    """Return a placed term with the new ``position`` of each of its inputs."""
    if isinstance(term, Product):
        return Product(tuple(_renumbered(factor, position) for factor in term.factors))
    return dataclasses.replace(term, columns=tuple(position[j] for j in term.columns))


class StageDesign(NamedTuple):
    """The design of one stage, and the positions of its inputs among the joint ones."""

    design: Design
    inputs: list[int]


def _stage(
    joint: Design, variables: Sequence[int], kept: list[int], roles: TermRoles
) -> StageDesign:
    """Return the design of the ``kept`` terms, which reads only the inputs that they need.

    ``variables`` has the formula's variable for each joint input.
    """
    terms = [joint.basis.terms[i] for i in kept]
    columns = sorted({j for term in terms for j in columns_of(term)})
    formula = joint.formula
    if formula is not None:
        used = sorted({variables[j] for j in columns})
        columns = [j for j, variable in enumerate(variables) if variable in used]
        formula = dataclasses.replace(formula, inputs=tuple(formula.inputs[i] for i in used))
    inputs = joint.inputs.part(columns, is_vector=False)
    position = {j: i for i, j in enumerate(columns)}
    design = dataclasses.replace(
        joint,
        basis=Sum(tuple(_renumbered(term, position) for term in terms)),
        inputs=inputs,
        widths=tuple(joint.widths[i] for i in kept),
        formula=formula,
        monomials=None if formula is None else formula.monomials(inputs),
        roles=roles,
    )
    return StageDesign(design, columns)


def _with_targets(formula: Formula, variables: Sequence[int], terms: Sequence[Term]) -> Formula:
    """Return the formula whose targets are the endogenous ``terms``.

    It has no targets unless those terms are plain variables.
    """
    columns = [j for term in terms for j in columns_of(term)]
    used = list(dict.fromkeys(variables[j] for j in columns))
    if not all(map(is_plain, terms)) or len(columns) != sum(map(variables.count, used)):
        used = []
    return dataclasses.replace(formula, targets=tuple(formula.inputs[i] for i in used))


def stages_of(joint: Design) -> tuple[StageDesign, StageDesign]:
    """Return the first and the second stage of a joint design."""
    roles = joint.roles
    assert roles is not None
    exogenous = list(range(roles.controls + roles.instruments))
    endogenous = list(range(len(exogenous), len(joint.widths)))
    second = _stage(
        joint,
        roles.variables,
        exogenous[: roles.controls] + endogenous,
        TermRoles(roles.controls, 0, roles.endogenous),
    )
    if not roles.x_has_names or roles.x_is_vector:
        names = second.design.inputs.names if roles.x_has_names else None
        as_given = dataclasses.replace(
            second.design.inputs, names=names, is_vector=roles.x_is_vector
        )
        second = second._replace(design=dataclasses.replace(second.design, inputs=as_given))

    names = tuple(second.design.endogenous_names)
    terms = joint.basis.terms[len(exogenous) :]
    with_endogenous_targets = dataclasses.replace(
        joint,
        targets=Inputs(len(names), len(names) == 1, names, _units_of(terms, joint)),
        formula=joint.formula and _with_targets(joint.formula, roles.variables, terms),
    )
    first_roles = TermRoles(roles.controls, roles.instruments, 0)
    return _stage(with_endogenous_targets, roles.variables, exogenous, first_roles), second


def _units_of(terms: Sequence[Term], joint: Design) -> dict[int, str]:
    """Return the unit of each column of the last ``terms`` of a design that is a plain input."""
    units: dict[int, str] = {}
    start = 0
    for term, width in zip(terms, joint.widths[-len(terms) :], strict=True):
        if is_plain(term):
            given = joint.inputs.part(term.columns, is_vector=False).units
            units |= {start + j: unit for j, unit in given.items()}
        start += width
    return units
