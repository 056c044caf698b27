"""Decides what each name in a formula means: a column, something of the caller's, or a built-in."""

import ast
import copy
import functools
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from orthofit._errors import caller
from orthofit._formula import functions
from orthofit._formula.endogeneity import check_roles
from orthofit._formula.evaluation import Pass
from orthofit._formula.slopes import AbsorbedSlope, split_term
from orthofit._formula.syntax import Code, Form, Part, parts_of
from orthofit._formula.text import Atom, outline_of, sides_of
from orthofit._formula.values import is_table, length_of
from orthofit._formula.variables import BoundFactor, Variable, sources_of
from orthofit._input.data import unknown_column
from orthofit._optional import load_formulaic
from orthofit._terms.basis import Fourier, Polynomial
from orthofit._terms.inputs import MAX_COLUMNS
from orthofit._terms.levels import Levels
from orthofit._terms.splines import Smooth, Spline

OWN_TERMS: dict[str, Any] = {
    "C": Levels.of,
    "powers": Polynomial,
    "fourier": Fourier,
    "spline": Spline,
    "smooth": Smooth,
}
"""The terms that are this library's. Each is called with the arguments after the column."""


@functools.lru_cache(maxsize=256)
def _trees_of(text: str) -> list[Part]:
    return [parts_of(atom.code.source) for atom in outline_of(text).atoms if atom.code]


class Text(NamedTuple):
    """A formula as the user gave it, with whatever its names meant where it was written."""

    text: str
    context: Mapping[str, Any]

    @classmethod
    def of(cls, text: str) -> "Text":
        load_formulaic()
        context = {}
        if trees := _trees_of(text):
            frame = caller()[0]
            scope = ChainMap(frame.f_locals, frame.f_globals)
            for name in frozenset().union(*(tree.names | tree.functions for tree in trees)):
                if name in scope and not functions.is_same_as_built_in(name, scope[name]):
                    context[name] = scope[name]
        return cls(text, context)

    def detached(self) -> "Text":
        """Return the formula for rows that are yet to come.

        What it takes from one of the caller's tables, such as ``df.z.mean()``, is computed now. The
        table itself is kept only if each row is to be looked up in it.
        """
        tables = {name for name, value in self.context.items() if is_table(value)}
        context = {name: value for name, value in self.context.items() if name not in tables}

        def is_finished(part: Part) -> bool:
            """Keep what a part needs of the tables, unless its children must be looked at."""
            if part.names.isdisjoint(tables):
                return True
            if part.form is Form.NAME:
                context[part.name] = self.context[part.name]
                return True
            attempt = Pass.without_table(self.context)
            # Some of its names may be those of columns, and it then fails here.
            with suppress(Exception):
                attempt.value(part)
            if part.text in attempt.plain:
                context[part.text] = attempt.plain[part.text]
            return part.text in attempt.plain

        for tree in _trees_of(self.text):
            list(tree.walk(is_finished))
        for text, value in context.items():
            if length_of(value) is not None:
                # A later change to the caller's list must not change the model.
                context[text] = copy.copy(value)
        return Text(self.text, context)

    def without_columns(self, columns: Collection[str]) -> "Text":
        """Return the formula without the caller's arrays whose names are those of ``columns``."""
        parts = [part for tree in _trees_of(self.text) for part in tree.walk()]
        shadowed = {part.text for part in parts if not part.names.isdisjoint(columns)}
        shadowed -= {part.text for part in parts if part.form is Form.FUNCTION}
        context = {text: value for text, value in self.context.items() if text not in shadowed}
        return Text(self.text, context)


class Parsed(NamedTuple):
    """A formula whose names have been bound to the columns of a table."""

    text: str
    targets: list[Variable]
    terms: list[list[BoundFactor]]
    intercept: bool
    absorbed: list[tuple[Variable, ...]]
    """The terms after a bar."""
    context: Mapping[str, Any]
    instruments: Sequence[list[BoundFactor]] = ()
    endogenous: Sequence[list[BoundFactor]] = ()
    """With these, ``terms`` are only the controls."""
    slopes: Sequence[AbsorbedSlope] = ()

    @property
    def all_terms(self) -> list[list[BoundFactor]]:
        return [*self.terms, *self.instruments, *self.endogenous]

    @property
    def variables(self) -> list[Variable]:
        return [*self.targets, *(factor.variable for term in self.all_terms for factor in term)]

    def refuse_effects(self) -> None:
        """Refuse absorbed effects, for an entry point that cannot absorb them."""
        if self.absorbed or self.slopes:
            raise ValueError(
                f"the fixed effects in {self.text!r} can be absorbed only by fit, "
                "which has all the rows at once; here, add them as terms in C()"
            )

    def require_target(self) -> None:
        if not self.targets:
            raise ValueError(f'the formula {self.text!r} has no target; write it as "y ~ terms"')


@functools.lru_cache(maxsize=1024)
def _split_call(source: str) -> tuple[str, str | None]:
    """Return the first argument of a call, and a call of ``_term`` with the others, if any."""
    call: Any = ast.parse(source, mode="eval").body
    if not call.args:
        raise ValueError(f"{source} needs a column as its first argument")
    rest = ast.Call(ast.Name("_term"), call.args[1:], call.keywords)
    return ast.unparse(call.args[0]), ast.unparse(rest) if rest.args or rest.keywords else None


def _has_reference(call: Part) -> bool:
    node: Any = ast.parse(call.text, mode="eval").body
    return any(keyword.arg == "ref" for keyword in node.keywords)


class _Binder:
    """Turns the atoms of a formula into factors, and refuses a name that means nothing."""

    def __init__(self, context: Mapping[str, Any], columns: Collection[str]) -> None:
        self.context = context
        self.columns = columns

    def factor(self, atom: Atom) -> BoundFactor:
        if atom.code is None:
            head = atom.label.partition(".")[0]
            if atom.label not in self.columns and head in self.columns and head.isidentifier():
                raise ValueError(
                    f"data has no column {atom.label!r}; for an attribute, write I({atom.label})"
                )
            return BoundFactor(atom.label, self._column(atom.label))
        tree = parts_of(atom.code.source)
        if tree.form is not Form.CALL or not self._is_library_term(tree.name):
            return BoundFactor(atom.label, self._variable(atom.label, atom.code))

        first, rest = _split_call(atom.code.source)
        inner = atom.code._replace(source=first)
        if parts_of(first).form is Form.NAME:
            name = parts_of(first).name
            variable = self._column(dict(inner.aliases).get(name, name))
        else:
            variable = self._variable(inner.label, inner)
        arguments = (
            None if rest is None else self._variable(atom.label, inner._replace(source=rest))
        )
        return BoundFactor(
            atom.label, replace(variable, is_labels=tree.name == "C"), tree.name, arguments
        )

    def _is_library_term(self, name: str) -> bool:
        return name in OWN_TERMS and not functions.overrides(self.context.get(name))

    def _column(self, name: str) -> Variable:
        if name not in self.columns:
            raise unknown_column(name, list(self.columns))
        return Variable(name)

    def _variable(self, label: str, code: Code) -> Variable:
        tree = parts_of(code.source)
        aliases = dict(code.aliases)
        sources = {name: aliases.get(name, name) for name in sorted(tree.names)}
        columns = {name: source for name, source in sources.items() if source in self.columns}

        def is_computed(part: Part) -> bool:
            return part.text in self.context and part.names.isdisjoint(columns)

        for part in tree.walk(is_computed):
            name = part.name
            is_known = name in self.context or functions.is_built_in(name)
            if part.form is Form.FUNCTION:
                if self._is_library_term(name) and name != "C":
                    raise ValueError(f"{name}() must be a factor of its own, not part of {label}")
                if not is_known and name != "_term":
                    message = f"{label} calls {name!r}, which is not defined"
                    if name in functions.R_SPELLINGS:
                        message += f". For R's {name}(), write {functions.R_SPELLINGS[name]}"
                    raise ValueError(message)
            elif part.form is Form.CALL and self._is_library_term(name) and _has_reference(part):
                raise ValueError(
                    f"C() with ref must be a factor of its own, not part of {label}; put it "
                    "outermost, as in C(lag(g), ref=…)"
                )
            elif part.form is Form.NAME and name not in columns:
                is_quoted = part.text != name
                if is_quoted or not is_known:
                    raise unknown_column(sources[name], list(self.columns))
        return Variable(label, code.source, tuple(columns.items()))


def parse(
    formula: Text, columns: Sequence[str], reserved: Sequence[Any] = (), others: Sequence[str] = ()
) -> Parsed:
    """Bind a formula to a table's ``columns``, and to ``others`` that it may name.

    A dot stands for the columns that are not ``reserved``, and that no other part uses.
    """
    text = formula.text
    outline = outline_of(text)
    binder = _Binder(formula.context, dict.fromkeys([*columns, *others]))
    factors = {atom: binder.factor(atom) for atom in outline.atoms}
    sides = sides_of(text)

    targets = [factors[atom] for term in sides.targets for atom in term]
    if terms := [factor.label for factor in targets if factor.term]:
        raise ValueError(f"the left side of {text!r} must list numbers, and {terms[0]} is a term")
    after_bar = [split_term(term, binder.columns) for term in sides.absorbed if term]
    effects = [list(map(binder.factor, term.factor)) for term in after_bar]
    slopes = [list(map(binder.factor, term.slopes)) for term in after_bar]
    if bases := [factor.label for term in slopes for factor in term if factor.term]:
        raise ValueError(f"an absorbed slope must be one column of numbers, and not {bases[0]}")
    for factor in (factor for term in effects for factor in term):
        if factor.term not in (None, "C") or factor.arguments:
            raise ValueError(f"only levels can be absorbed, and not {factor.label}")

    instruments = [[factors[atom] for atom in term] for term in sides.instruments]
    endogenous = [[factors[atom] for atom in term] for term in sides.endogenous]

    if outline.has_dot:
        taken = {name for name in reserved if isinstance(name, str)}
        for term in [targets, *effects, *slopes, *instruments, *endogenous]:
            taken.update(sources_of(factor.variable for factor in term))
        sides = sides_of(text, tuple(name for name in columns if name not in taken))
        if len(sides.terms) > MAX_COLUMNS:
            raise ValueError(
                f"the formula has {len(sides.terms):,} terms, and the limit is {MAX_COLUMNS:,}"
            )
    inputs = [
        [factors.get(atom) or binder.factor(atom) for atom in term] for term in sides.terms if term
    ]
    target_names = {factor.label for factor in targets}
    explaining = [*inputs, *effects, *slopes, *instruments, *endogenous]
    for factor in (factor for term in explaining for factor in term):
        if factor.variable.name in target_names:
            raise ValueError(
                f"{factor.variable.name} is on both sides of {text!r}, so it would explain itself. "
                f"Leave it out on the right, or for its past write lag({factor.variable.name})"
            )
    if endogenous:
        absorbed_terms = [
            [*factor, slope]
            for factor, of_term in zip(effects, slopes, strict=True)
            for slope in of_term
        ]
        check_roles(text, inputs, [*effects, *absorbed_terms], instruments, endogenous)
    levels = [
        tuple(replace(factor.variable, is_labels=True) for factor in term) for term in effects
    ]
    absorbed = [factor for factor, term in zip(levels, after_bar, strict=True) if term.has_levels]
    absorbed_slopes = [
        AbsorbedSlope(factor, replace(slope.variable, is_labels=False))
        for factor, of_term in zip(levels, slopes, strict=True)
        for slope in of_term
    ]
    return Parsed(
        text,
        [replace(factor.variable, is_labels=False) for factor in targets],
        _with_constants(inputs),
        () in sides.terms,
        list(dict.fromkeys(absorbed)),
        formula.context,
        instruments,
        endogenous,
        slopes=list(dict.fromkeys(absorbed_slopes)),
    )


def _with_constants(terms: list[list[BoundFactor]]) -> list[list[BoundFactor]]:
    """Add whatever multiplies a smooth as a term too, since a smooth has no constant."""
    known = {frozenset(factor.label for factor in term): term for term in terms}
    for term in terms:
        if rest := [factor for factor in term if factor.term != "smooth"]:
            known.setdefault(frozenset(factor.label for factor in rest), rest)
    return sorted(known.values(), key=len)
