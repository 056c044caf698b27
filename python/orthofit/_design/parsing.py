"""From the text of a formula to its variables and terms. formulaic parses it."""

import ast
import builtins
import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from orthofit._design.basis import Fourier, Polynomial, Term
from orthofit._design.inputs import MAX_COLUMNS
from orthofit._design.levels import Levels
from orthofit._design.splines import Smooth, Spline
from orthofit._errors import caller
from orthofit._input.data import unknown_column
from orthofit._input.expressions import Variable, sources_of
from orthofit._input.transforms import evaluate, load_formulaic

OWN_TERMS = {
    "C": Levels.of,
    "powers": Polynomial,
    "fourier": Fourier,
    "spline": Spline,
    "smooth": Smooth,
}
"""Each is called with the arguments that follow the column."""


class Text(NamedTuple):
    """A formula as the user gave it, with whatever its names meant where it was written."""

    text: str
    context: Mapping[str, Any]

    @classmethod
    def of(cls, text: str) -> "Text":
        frame, transforms = caller()[0], load_formulaic().transforms.TRANSFORMS
        scope = {**frame.f_globals, **frame.f_locals}
        context: dict[str, Any] = {}
        for part in (factor for side in _split(text, ()) for term in side for factor in term):
            if part.is_code:
                called, used = _names(_tree(part.text)[0])
                own = (called - transforms.keys() - OWN_TERMS.keys()) | used
                context |= {name: scope[name] for name in own if name in scope}
        return cls(
            text,
            {
                name: _kept(value)
                for name, value in context.items()
                if value is not transforms.get(name)
            },
        )


def _kept(value: Any) -> Any:
    """A small container is copied, so that a later change to it cannot change the model."""
    is_small = (
        type(value).__name__ in ("list", "dict", "ndarray")
        and getattr(value, "size", 0) <= MAX_COLUMNS
    )
    return copy.copy(value) if is_small else value


class Factor(NamedTuple):
    label: str
    variable: Variable
    term: Term | None
    """One of our own, applied to the variable."""


class Parsed(NamedTuple):
    text: str
    targets: list[Variable]
    terms: list[list[Factor]]
    intercept: bool
    context: dict[str, Any]
    """Only what the variables use."""
    constants: dict[str, Any]
    """What the arguments of our own terms use."""
    absorbed: list[tuple[Variable, ...]]
    """The terms after a bar."""

    @property
    def variables(self) -> list[Variable]:
        return [*self.targets, *(factor.variable for term in self.terms for factor in term)]


class _Part(NamedTuple):
    text: str
    is_code: bool


_Side = tuple[tuple[_Part, ...], ...]


@functools.lru_cache(maxsize=256)
def _split(text: str, columns: tuple[str, ...]) -> tuple[_Side, _Side, _Side]:
    """Return the terms on the left, on the right, and after a bar. The intercept has no parts."""
    formulaic = load_formulaic()
    try:
        formula = formulaic.Formula(text, _context={"__formulaic_variables_available__": columns})
    except (
        formulaic.errors.FormulaicError,
        SyntaxError,
        KeyError,
        IndexError,
        RecursionError,
    ) as error:
        reason = str(error).partition("\n\n")[0]
        if isinstance(error, SyntaxError):
            reason += '. Put a chain of methods in I(), and a name that is a keyword in Q("name")'
        elif "^" in text.partition("|")[2]:
            reason += " For the pairs of two absorbed factors, write g:h"
        raise ValueError(f"the formula {text!r} is malformed: {reason}") from error
    left, right = (formula.lhs, formula.rhs) if hasattr(formula, "lhs") else ([], formula)
    sides = (left, *(right if isinstance(right, tuple) else (right, [])))
    if len(sides) > 3 or any(
        not isinstance(side, (list, formulaic.SimpleFormula)) for side in sides
    ):
        raise ValueError(
            f"the formula {text!r} has too many parts; it must be y ~ terms | fixed effects"
        )

    def parts(term: Any) -> tuple[_Part, ...]:
        kinds = [(factor.expr, factor.eval_method.value) for factor in term.factors]
        if any(kind == "literal" and expr != "1" for expr, kind in kinds):
            raise ValueError(
                f"the term {term} is scaled by a number; write that in I(), as I(2 * x)"
            )
        return tuple(_Part(expr, kind == "python") for expr, kind in kinds if kind != "literal")

    return tuple(map(parts, sides[0])), tuple(map(parts, sides[1])), tuple(map(parts, sides[2]))


@functools.lru_cache(maxsize=256)
def _mentioned(text: str) -> list[str]:
    """Return the columns that are named outside expressions, even those that a minus takes out."""
    from formulaic.parser.algos.tokenize import tokenize

    return [
        each.token for each in tokenize(text) if each.kind == each.Kind.NAME and each.token != "."
    ]


def _tree(code: str) -> tuple[ast.expr, dict[str, str]]:
    """Parse an expression. Names in backticks get others, which the dict takes back to them."""
    from formulaic.utils.code import sanitize_variable_names

    aliases: dict[str, str] = {}
    plain = sanitize_variable_names(code, {}, aliases, template="_quoted_{}")
    tree = ast.parse(plain, mode="eval").body
    # formulaic draws a name at random for one that comes twice.
    steady = {column: f"_quoted_{i}" for i, column in enumerate(dict.fromkeys(aliases.values()))}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and aliases.get(node.id, node.id) != node.id:
            node.id = steady[aliases[node.id]]
    return tree, {alias: column for column, alias in steady.items()}


def _names(tree: ast.AST) -> tuple[set[str], set[str]]:
    """Return the free names that are called, and the others."""
    nodes = list(ast.walk(tree))
    functions = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    called = {node.id for node in names if id(node) in functions}
    return called - bound, {node.id for node in names if id(node) not in functions} - bound


class _Binder:
    """Decides whether each name is a column, something of the user's, or one of formulaic's."""

    def __init__(self, given: Text, columns: Sequence[str]) -> None:
        self.given, self.columns, self.known = given.context, list(columns), set(columns)
        self.context: dict[str, Any] = {}
        self.constants: dict[str, Any] = {}

    def factor(self, part: _Part) -> Factor:
        if not part.is_code:
            return Factor(part.text, self._column(part.text), None)
        tree, aliases = _tree(part.text)
        name = getattr(getattr(tree, "func", None), "id", None)
        if not (isinstance(tree, ast.Call) and name in OWN_TERMS):
            return Factor(part.text, self._variable(part.text, tree, aliases), None)
        if not tree.args:
            raise ValueError(f"{part.text} needs a column as its first argument")
        inner = tree.args[0]
        rest = ast.Call(ast.Name("_term", ast.Load()), tree.args[1:], tree.keywords)
        if isinstance(inner, ast.Name):
            variable = self._column(aliases.get(inner.id, inner.id))
        else:
            shown = ast.unparse(inner)
            for alias, column in reversed(aliases.items()):
                shown = shown.replace(alias, f"`{column}`")
            variable = self._variable(shown, inner, aliases)
        missing = (
            _names(rest)[1] - self.given.keys() - load_formulaic().transforms.TRANSFORMS.keys()
        )
        if columns := sorted(self.known & {aliases.get(each, each) for each in missing}):
            raise ValueError(
                f"in {part.text}, only the first argument may use the column {columns[0]!r}"
            )
        self.constants |= {
            each: self.given[each] for each in set.union(*_names(rest)) if each in self.given
        }
        term = evaluate(
            ast.unparse(rest), part.text, {}, {**self.constants, "_term": OWN_TERMS[name]}
        )
        return Factor(
            part.text, Variable(variable.name, variable.code, variable.columns, name == "C"), term
        )

    def _column(self, name: str) -> Variable:
        if name not in self.known:
            raise unknown_column(name, self.columns)
        return Variable(name)

    def _variable(self, name: str, tree: ast.expr, aliases: dict[str, str]) -> Variable:
        (called, used), transforms = _names(tree), load_formulaic().transforms.TRANSFORMS
        columns = {
            each: aliases.get(each, each) for each in used if aliases.get(each, each) in self.known
        }
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Q" and node.args:
                quoted = str(getattr(node.args[0], "value", ""))
                columns[quoted] = self._column(quoted).name
        for each in sorted((called - transforms.keys()) | (used - columns.keys())):
            if each in self.given:
                self.context[each] = self.given[each]
            elif each in OWN_TERMS and each != "C":
                raise ValueError(f"{each}() must be a factor of its own, not part of {name}")
            elif each not in transforms and not hasattr(builtins, each):
                if each in called:
                    raise ValueError(f"{name} calls {each!r}, which is not defined")
                raise unknown_column(aliases.get(each, each), self.columns)
        return Variable(name, ast.unparse(tree), tuple(sorted(columns.items())))


def parse(given: Text, columns: Sequence[str], reserved: Sequence[Any] = ()) -> Parsed:
    """Bind a formula to a table's ``columns``. A dot leaves out those that are ``reserved``."""
    binder = _Binder(given, columns)
    factor = functools.cache(binder.factor)
    effects = [list(map(factor, term)) for term in _split(given.text, ())[2] if term]
    if bases := [own.label for term in effects for own in term if own.term not in (None, Levels())]:
        raise ValueError(f"only levels can be absorbed, and not {bases[0]}")
    absorbed = [tuple(replace(own.variable, is_labels=True) for own in term) for term in effects]
    taken = {name for name in reserved if isinstance(name, str)}
    taken |= set(sources_of(own for term in absorbed for own in term))
    unused = tuple(name for name in columns if name not in taken)
    left, right, _ = _split(given.text, unused if "." in given.text else ())
    for name in _mentioned(given.text):
        factor(_Part(name, False))
    if len(right) > MAX_COLUMNS:
        raise ValueError(f"the formula has {len(right):,} terms, and the limit is {MAX_COLUMNS:,}")
    targets = [list(map(factor, term)) for term in left]
    if any(len(term) != 1 or term[0].term for term in targets):
        raise ValueError(
            f"the left side of {given.text!r} must list columns or expressions of numbers, "
            "as y1 + y2"
        )
    variables = [
        Variable(v.name, v.code, v.columns, False) for v in (term[0].variable for term in targets)
    ]
    terms = _with_constants([list(map(factor, term)) for term in right if term])
    return Parsed(
        given.text, variables, terms, () in right, binder.context, binder.constants, absorbed
    )


def _with_constants(terms: list[list[Factor]]) -> list[list[Factor]]:
    """A smooth has no constant, so whatever multiplies it is a term too."""
    known = {frozenset(own.label for own in term): term for term in terms}
    for term in terms:
        if rest := [own for own in term if not isinstance(own.term, Smooth)]:
            known.setdefault(frozenset(own.label for own in rest), rest)
    return sorted(known.values(), key=len)


@functools.lru_cache(maxsize=256)
def coded_terms(
    terms: tuple[tuple[int, ...], ...], spanning: frozenset[int]
) -> list[tuple[tuple[int, bool], ...]]:
    """Return the products that span ``terms`` at full rank, as formulaic chooses them.

    Factors are numbered, and those that are ``spanning`` span a constant unless they are reduced.
    In the result, each is paired with whether it is.
    """
    mixed = {frozenset(term) - spanning for term in terms if spanning.intersection(term)}
    asked = [term for term in terms if frozenset(term) - spanning in mixed]
    found = {}
    if asked:
        import pandas as pd
        from formulaic import Formula

        # Stand-ins of two rows show the structure, which does not depend on the data.
        frame = pd.DataFrame(
            {
                f"f{i}": pd.Categorical(["a", "b"]) if i in spanning else [0.0, 1.0]
                for term in asked
                for i in term
            }
        )
        formula = Formula(
            [":".join(f"f{i}" for i in term) or "1" for term in asked], _ordering="none"
        )
        structure = formula.get_model_matrix(frame, output="numpy").model_spec.structure
        for term, row in zip(asked, structure, strict=True):
            found[term] = [
                tuple((int(each.factor.expr[1:]), each.reduced) for each in scoped.factors)
                for scoped in row.scoped_terms
            ]
    each = (found.get(term, [tuple((i, False) for i in term)]) for term in terms)
    return [product for products in each for product in products if product]
