"""The varying slopes after a formula's bar: ``g[t]``, ``g[t, u]`` and ``g[[t]]``."""

import ast
from collections.abc import Collection
from typing import NamedTuple

from orthofit._formula.syntax import parts_of
from orthofit._formula.text import Atom
from orthofit._formula.variables import Variable


class AbsorbedSlope(NamedTuple):
    """A slope of one variable, for each level of a factor."""

    factor: tuple[Variable, ...]
    """The variables whose combinations are the levels."""
    variable: Variable
    is_time: bool = False
    """Whether the variable held dates or durations in the fit."""


class AbsorbedTerm(NamedTuple):
    """A term after the bar, cut into its parts."""

    factor: tuple[Atom, ...]
    slopes: tuple[Atom, ...]
    has_levels: bool
    """False if only the slopes are absorbed."""


def split_term(term: tuple[Atom, ...], columns: Collection[str]) -> AbsorbedTerm:
    """Take the slopes off a term. In a product such as ``g:h[t]``, they go with the whole."""
    parts = [_split_atom(atom, columns) for atom in term]
    with_slopes = [part for part in parts if part.slopes]
    if len(with_slopes) > 1:
        label = ":".join(atom.label for atom in term)
        raise ValueError(f"{label} has two lists of slopes; list them all at its end, as g:h[t, u]")
    factor = tuple(atom for part in parts for atom in part.factor)
    return (with_slopes or parts)[0]._replace(factor=factor)


def _split_atom(atom: Atom, columns: Collection[str]) -> AbsorbedTerm:
    """Brackets hold slopes if what is before them and what is in them both read ``columns``.

    Any others, as in ``g.str[0]`` or ``region_of[g]``, are Python's.
    """
    plain = AbsorbedTerm((atom,), (), has_levels=True)
    code = atom.code
    if code is None:
        return plain
    node = ast.parse(code.source, mode="eval").body
    if not isinstance(node, ast.Subscript) or isinstance(node.value, ast.Attribute):
        return plain
    aliases = dict(code.aliases)

    def reads_columns(part: ast.expr) -> bool:
        return any(aliases.get(name, name) in columns for name in parts_of(ast.unparse(part)).names)

    def as_atom(part: ast.expr) -> Atom:
        if isinstance(part, ast.Name):
            return Atom(aliases.get(part.id, part.id))
        inner = code._replace(source=ast.unparse(part))
        return Atom(inner.label, inner)

    inside = node.slice
    slopes = inside.elts if isinstance(inside, (ast.Tuple, ast.List)) else [inside]
    if isinstance(inside, ast.Slice) or not reads_columns(node.value):
        return plain
    if not any(map(reads_columns, slopes)):
        return plain
    has_levels = not isinstance(inside, ast.List)
    return AbsorbedTerm((as_atom(node.value),), tuple(map(as_atom, slopes)), has_levels)
