"""Cuts the text of a formula into the factors of its terms, with the help of formulaic's parser.

formulaic sees a skeleton in which each factor is a made-up name, so no column's name is read as
syntax. Arithmetic that the algebra of terms would silently give another meaning is refused, and the
error has a better spelling.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from orthofit._formula.syntax import Code, is_identifier
from orthofit._optional import load_formulaic

_PLACEHOLDER = re.compile(r"\bv\d+\b")
_POWER = re.compile(r"(?:\*\*|\^)(?P<sign>-?)")
_SIGNS = ("+", "-")
_POWERS = ("**", "^")
_PRODUCTS = ("*", ":", "/")
_PLAIN_DECIMAL = re.compile(r"\d+\.?\d*|\.\d+")


class Atom(NamedTuple):
    """A factor as it is written: the name of a column, or code."""

    label: str
    code: Code | None = None

    @classmethod
    def of_code(cls, text: str) -> "Atom":
        code = Code.of(text)
        return cls(code.label, code)

    @property
    def spelling(self) -> str:
        """How an expression would refer to it."""
        return self.label if self.code or is_identifier(self.label) else f"`{self.label}`"


Side = tuple[tuple[Atom, ...], ...]
"""Terms, each of which is its factors. The intercept has none."""


class Sides(NamedTuple):
    """The terms before the tilde, after it, after a bar, and on each side of a second tilde."""

    targets: Side
    terms: Side
    absorbed: Side
    endogenous: Side = ()
    instruments: Side = ()


@contextmanager
def _parsing(text: str, atoms: dict[str, Atom]) -> Iterator[None]:
    """Report a failure to parse in the user's own words."""
    errors = load_formulaic().errors
    try:
        yield
    except (errors.FormulaicError, SyntaxError, KeyError, IndexError, RecursionError) as error:
        reason = _spelt(str(error).partition("\n\n")[0], atoms)
        if isinstance(error, SyntaxError):
            reason += ". Put a name that is a keyword, or is no identifier, in backticks"
        elif "^" in text.partition("|")[2]:
            reason += " For the pairs of two absorbed factors, write g:h"
        elif "**" in text or "^" in text:
            reason += " For a power of a column, write I(x ** k)"
        raise ValueError(f"the formula {text!r} is malformed: {reason}") from error


def _spelt(skeleton: str, atoms: dict[str, Atom]) -> str:
    def spelling(match: re.Match[str]) -> str:
        return atoms[match[0]].spelling if match[0] in atoms else match[0]

    return _PLACEHOLDER.sub(spelling, skeleton)


class _Token(NamedTuple):
    word: str
    kind: str


def _pieces(text: str) -> list[Atom | str]:
    """Return the factors, and the operators and numbers between them."""
    from formulaic.parser.algos.tokenize import tokenize

    tokens: list[_Token] = []
    for token in tokenize(text):
        word = token.token
        if tokens and tokens[-1].kind == "python" and word.startswith(".") and len(word) > 1:
            # formulaic cuts a chain of methods after each call.
            tokens[-1] = _Token(tokens[-1].word + word, "python")
        else:
            tokens.append(_Token(word, token.kind.value))

    pieces: list[Atom | str] = []
    for word, kind in tokens:
        if kind == "python":
            pieces.append(Atom.of_code(word))
        elif kind == "name" and word != ".":
            pieces.append(Atom(word))
        else:
            pieces.append(f"%{word}%" if kind == "operator" and word.isalpha() else word)
        match pieces[-3:]:
            case [Atom() as base, str() as operator, str() as number] if (
                power := _POWER.fullmatch(operator)
            ) and _PLAIN_DECIMAL.fullmatch(number):
                # The algebra of terms would leave a lone factor as it is.
                if (exponent := power["sign"] + number) != "1":
                    pieces[-3:] = [Atom.of_code(f"I(({base.spelling}) ** {exponent})")]
    return pieces


_FULL_FORM = "y ~ controls | fixed effects | endogenous ~ instruments"


def _split_instruments(text: str, skeleton: str) -> tuple[str, ...]:
    """Cut a skeleton into the ordinary formula, and then any endogenous terms and instruments."""
    if skeleton.count("~") < 2:
        return (skeleton,)
    ordinary, _, last = skeleton.rpartition("|")
    endogenous, _, instruments = last.partition("~")
    parts = (ordinary, endogenous, instruments)
    is_whole = all(part.strip() and part.count("(") == part.count(")") for part in parts)
    if not (is_whole and ordinary.count("~") == last.count("~") == 1):
        raise ValueError(
            f"the formula {text!r} is malformed. With instruments it must be {_FULL_FORM}, in "
            "which the fixed effects may be left out, and the controls may be 1"
        )
    if "." in last.split():
        raise ValueError(f"in the formula {text!r}, a dot may stand only for the controls")
    return parts


class Outline:
    """A formula's skeleton, and the factors that its names stand for."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._atoms: dict[str, Atom] = {}
        with _parsing(text, self._atoms):
            pieces = _pieces(text)
            distinct = dict.fromkeys(piece for piece in pieces if isinstance(piece, Atom))
            self._names = {atom: f"v{i}" for i, atom in enumerate(distinct)}
            self._atoms |= {name: atom for atom, name in self._names.items()}
            words = [piece if isinstance(piece, str) else self._names[piece] for piece in pieces]
            self._skeleton, *self._instrumented = _split_instruments(text, " ".join(words))
            self.has_dot = "." in words
            if "~" in self._skeleton:
                self._check_targets(self._skeleton.partition("~")[0].strip())
            for part in (self._skeleton, *self._instrumented):
                self._check(load_formulaic().parser.DefaultFormulaParser().get_ast(part))

    @property
    def atoms(self) -> list[Atom]:
        """Every factor that is mentioned, even one that a minus takes out."""
        return list(self._names)

    def _check_targets(self, left: str) -> None:
        if left and not re.fullmatch(r"[( ]*v\d+[) ]*(\+[( ]*v\d+[) ]*)*", left):
            shown = self._as_python(left)
            advice = "name the targets" if "." in left.split() else f"write I({shown})"
            raise ValueError(
                f"the left side of {self.text!r} must list targets, as y1 + y2, but it is "
                f"{shown}; {advice}"
            )

    def _as_python(self, skeleton: str) -> str:
        plain = skeleton.replace("^", "**").replace(":", "*").replace("( ", "(").replace(" )", ")")
        return _spelt(plain, self._atoms)

    def _refusal(self, skeleton: str, problem: str, enclosing: Any) -> ValueError:
        """Return the error for a piece of the formula, which may be in an ``enclosing`` node."""
        written = _spelt(skeleton, self._atoms).replace(" : ", ":")
        arithmetic = skeleton if enclosing is None else _shown(enclosing)
        return ValueError(
            f"in the formula {self.text!r}, {written} {problem}. For arithmetic, write "
            f"I({self._as_python(arithmetic)})"
        )

    def _check(self, tree: Any) -> None:
        """Refuse each operation on terms that was probably meant as arithmetic."""
        # Each node comes with the outermost quotient or power around it. Left outside I(), that
        # would still not be arithmetic.
        pending = [(tree, None)]
        while pending:
            node, enclosing = pending.pop()
            if not (operands := _operands(node)):
                continue
            symbol = node.operator.symbol
            if enclosing is None and symbol in ("/", *_POWERS):
                enclosing = node
            pending += [(operand, enclosing) for operand in operands]
            if problem := _problem_with(node):
                piece = _difference(node) if symbol in _SIGNS else _shown(node)
                raise self._refusal(piece, problem, enclosing)

    def sides(self, columns: Sequence[str] = ()) -> Sides:
        """Return the terms, where a dot stands for ``columns``."""
        atoms = dict(self._atoms)
        available = []
        for atom in map(Atom, columns):
            available.append(self._names.get(atom, f"v{len(atoms)}"))
            atoms[available[-1]] = atom
        formulaic = load_formulaic()
        with _parsing(self.text, atoms):
            context = {"__formulaic_variables_available__": available}
            formula = formulaic.Formula(self._skeleton, _context=context)
            instrumented = list(map(formulaic.Formula, self._instrumented))
        left = getattr(formula, "lhs", [])
        right = getattr(formula, "rhs", formula)
        sides = (left, *right) if isinstance(right, tuple) else (left, right, [])
        if len(sides) > 3 or not all(
            isinstance(side, (list, formulaic.SimpleFormula)) for side in sides
        ):
            raise ValueError(
                f"the formula {self.text!r} has too many parts; it must be "
                f"y ~ terms | fixed effects, or {_FULL_FORM}"
            )
        if not all(len(side) > 1 and side[0] == "1" for side in instrumented):
            raise ValueError(
                f"in the formula {self.text!r}, each side of the second tilde must list terms. "
                "The intercept is kept or removed among the controls"
            )
        sides += tuple(list(side)[1:] for side in instrumented)

        def factors(term: Any) -> tuple[Atom, ...]:
            return tuple(atoms[factor.expr] for factor in term.factors if factor.expr != "1")

        return Sides(*(tuple(map(factors, side)) for side in sides))


def _operands(node: Any) -> list[Any]:
    return list(getattr(node, "args", ()))


def _is_number(node: Any) -> bool:
    return not hasattr(node, "args") and node.kind.value == "value"


def _is_sum(node: Any) -> bool:
    return len(_operands(node)) == 2 and node.operator.symbol in _SIGNS


def _leaves(node: Any) -> Iterator[Any]:
    pending = [node]
    while pending:
        if operands := _operands(node := pending.pop()):
            # An exponent is no term.
            pending += operands[:1] if node.operator.symbol in _POWERS else operands
        else:
            yield node


def _shown(node: Any) -> str:
    """Return a node as text, with the parentheses that keep its meaning as arithmetic too."""
    if not hasattr(node, "args"):
        return str(node.token)
    symbol = node.operator.symbol
    texts = [_as_operand(operand, symbol, place == 0) for place, operand in enumerate(node.args)]
    return f" {symbol} ".join(texts) if len(texts) > 1 else symbol + "".join(texts)


def _as_operand(node: Any, outer: str, is_first: bool) -> str:
    """Return a node as text, in parentheses if the ``outer`` operator would otherwise split it."""
    if not _operands(node):
        return _shown(node)
    inner = node.operator.symbol
    if outer in _POWERS or len(node.args) == 1:
        is_whole = False
    elif inner in _SIGNS:
        is_whole = outer in _SIGNS and is_first
    elif inner in _PRODUCTS and outer in _PRODUCTS:
        is_whole = is_first and (outer != ":" or inner == ":")
    else:
        is_whole = True
    return _shown(node) if is_whole else f"({_shown(node)})"


def _difference(node: Any) -> str:
    """Return the end of a sum as text, from the last term that is added before its last sign."""
    tail = ""
    while True:
        symbol = node.operator.symbol
        last = _as_operand(node.args[-1], symbol, is_first=False)
        if tail and symbol == "+":
            return f"{last} {tail}"
        tail = f"{symbol} {last} {tail}".strip()
        if len(node.args) == 1:
            return tail
        node = node.args[0]
        if _is_number(node) and node.source is None:
            # This is the intercept that the parser adds.
            return tail
        if not _is_sum(node):
            return f"{_as_operand(node, symbol, is_first=True)} {tail}"


def _problem_with(node: Any) -> str | None:
    """Return why an operation on terms was probably meant as arithmetic, or None if it was not."""
    symbol = node.operator.symbol
    operands = _operands(node)
    ends_in_number = _is_number(operands[-1]) and operands[-1].token != "1"
    if symbol in _SIGNS and ends_in_number:
        return "adds or removes a term, and a number is none"
    if symbol == "-" and len(operands) == 2 and not _removes_some(*operands):
        return "removes a term that is not there"
    if symbol in _POWERS and ends_in_number and not _makes_products(node):
        return "means the products of several terms"
    if symbol in _PRODUCTS and any(_has_stray_number(operand, symbol) for operand in operands):
        return "combines terms, and a number is none"
    if symbol in ("*", ":") and _repeats_factor(*operands):
        return "has a factor twice, which would count once"
    return None


def _terms(node: Any) -> set[Any] | None:
    """Return the terms that a node stands for, unless it has a dot."""
    if any(hasattr(leaf, "args") for leaf in _leaves(node)):
        return None
    return set(node.to_terms())


def _removes_some(left: Any, right: Any) -> bool:
    if _is_number(right):
        return True
    present = _terms(left)
    removed = _terms(right)
    return present is None or removed is None or bool(present & removed)


def _makes_products(power: Any) -> bool:
    base, exponent = _operands(power)
    if not exponent.token.isdigit():
        return False
    if (before := _terms(base)) is None:
        return True
    is_plain = all(leaf.token == "1" for leaf in _leaves(base) if _is_number(leaf))
    return is_plain and _terms(power) != before


def _has_stray_number(operand: Any, symbol: str) -> bool:
    """Return whether an operand of a product or a nesting is a number.

    A product may have the intercept.
    """
    return _is_number(operand) and (operand.token != "1" or symbol == "/")


def _repeats_factor(left: Any, right: Any) -> bool:
    """Return whether one operand is a lone factor that the other has too."""
    for lone, other in ((left, right), (right, left)):
        is_factor = not hasattr(lone, "args") and not _is_number(lone)
        if is_factor and lone.token in (getattr(leaf, "token", None) for leaf in _leaves(other)):
            return True
    return False


@functools.lru_cache(maxsize=256)
def outline_of(text: str) -> Outline:
    return Outline(text)


@functools.lru_cache(maxsize=256)
def sides_of(text: str, columns: tuple[str, ...] = ()) -> Sides:
    """Return the terms of a formula, in which a dot stands for ``columns``."""
    return outline_of(text).sides(columns)
