"""From the text of a formula to the factors of its terms. formulaic parses it.

It parses a skeleton, in which each factor is a made-up name. So no column's name is read as syntax.
Whatever the algebra of terms would silently give another meaning is refused, with a better
spelling.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from orthofit._formula.syntax import Code, is_identifier
from orthofit._optional import load_formulaic

_PLACEHOLDER = re.compile(r"\bv\d+\b")
_POWER = re.compile(r"(\*\*|\^)(-?)")
_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")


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
    targets: Side
    terms: Side
    absorbed: Side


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


def _pieces(text: str) -> list[Atom | str]:
    """Return the factors, and the operators and numbers between them."""
    from formulaic.parser.algos.tokenize import tokenize

    tokens: list[tuple[str, str]] = []
    for token in tokenize(text):
        word, kind = token.token, token.kind.value
        if tokens and tokens[-1][1] == "python" and word.startswith(".") and len(word) > 1:
            # formulaic cuts a chain of methods after each call.
            tokens[-1] = (tokens[-1][0] + word, "python")
        else:
            tokens.append((word, kind))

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
            ) and _NUMBER.fullmatch(number):
                # The algebra of terms would leave a lone factor as it is.
                if (exponent := power[2] + number) != "1":
                    pieces[-3:] = [Atom.of_code(f"I(({base.spelling}) ** {exponent})")]
    return pieces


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
            self._skeleton = " ".join(words)
            self.has_dot = "." in words
            if "~" in self._skeleton:
                self._check_targets(self._skeleton.partition("~")[0].strip())
            tree = load_formulaic().parser.DefaultFormulaParser().get_ast(self._skeleton)
            self._check(tree)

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

    def _refusal(self, skeleton: str, problem: str) -> ValueError:
        written = _spelt(skeleton, self._atoms).replace(" : ", ":")
        return ValueError(
            f"in the formula {self.text!r}, {written} {problem}. For arithmetic, write "
            f"I({self._as_python(skeleton)})"
        )

    def _check(self, tree: Any) -> None:
        """Refuse each operation on terms that was probably meant as arithmetic."""
        pending = [tree]
        while pending:
            node = pending.pop()
            if not (operands := _operands(node)):
                continue
            pending += operands
            symbol, last = node.operator.symbol, operands[-1]
            if symbol in ("+", "-"):
                # The term just before the sign is the likely first operand.
                before = _operands(operands[0])[-1] if _is_sum(operands[0]) else operands[0]
                is_alone = len(operands) == 1 or _is_number(before)
                pair = f"{'' if is_alone else _shown(before) + ' '}{symbol} {_shown(last, True)}"
                if _is_number(last) and last.token != "1":
                    raise self._refusal(pair, "adds or removes a term, and a number is none")
                if symbol == "-" and len(operands) == 2 and not _removes_some(*operands):
                    raise self._refusal(pair, "removes a term that is not there")
            elif symbol in ("**", "^"):
                if _is_number(last) and last.token != "1" and not _makes_products(node):
                    raise self._refusal(_shown(node), "means the products of several terms")
            elif symbol in ("*", ":", "/"):
                if any(_has_stray_number(each, symbol) for each in operands):
                    raise self._refusal(_shown(node), "combines terms, and a number is none")
                if symbol != "/" and _repeats_factor(*operands):
                    raise self._refusal(_shown(node), "has a factor twice, which would count once")

    def sides(self, columns: Sequence[str] = ()) -> Sides:
        """Return the terms, where a dot stands for ``columns``."""
        atoms, available = dict(self._atoms), []
        for atom in map(Atom, columns):
            available.append(self._names.get(atom, f"v{len(atoms)}"))
            atoms[available[-1]] = atom
        formulaic = load_formulaic()
        with _parsing(self.text, atoms):
            context = {"__formulaic_variables_available__": available}
            formula = formulaic.Formula(self._skeleton, _context=context)
        left, right = (formula.lhs, formula.rhs) if hasattr(formula, "lhs") else ([], formula)
        sides = (left, *(right if isinstance(right, tuple) else (right, [])))
        if len(sides) > 3 or not all(
            isinstance(side, (list, formulaic.SimpleFormula)) for side in sides
        ):
            raise ValueError(
                f"the formula {self.text!r} has too many parts; it must be "
                "y ~ terms | fixed effects"
            )

        def factors(term: Any) -> tuple[Atom, ...]:
            return tuple(atoms[factor.expr] for factor in term.factors if factor.expr != "1")

        return Sides(*(tuple(map(factors, side)) for side in sides))


def _operands(node: Any) -> list[Any]:
    return list(getattr(node, "args", ()))


def _is_number(node: Any) -> bool:
    return not hasattr(node, "args") and node.kind.value == "value"


def _is_sum(node: Any) -> bool:
    return len(_operands(node)) == 2 and node.operator.symbol in ("+", "-")


def _leaves(node: Any) -> Iterator[Any]:
    pending = [node]
    while pending:
        if operands := _operands(node := pending.pop()):
            # An exponent is no term.
            pending += operands[:1] if node.operator.symbol in ("**", "^") else operands
        else:
            yield node


def _shown(node: Any, is_operand: bool = False) -> str:
    if not hasattr(node, "args"):
        return str(node.token)
    operands = [_shown(each, True) for each in _operands(node)]
    symbol = node.operator.symbol
    text = f" {symbol} ".join(operands) if len(operands) > 1 else symbol + "".join(operands)
    return f"({text})" if is_operand and _is_sum(node) else text


def _terms(node: Any) -> set[Any] | None:
    """Return the terms that a node stands for, unless it has a dot."""
    if any(hasattr(leaf, "args") for leaf in _leaves(node)):
        return None
    return set(node.to_terms())


def _removes_some(left: Any, right: Any) -> bool:
    if _is_number(right):
        return True
    present, removed = _terms(left), _terms(right)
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
    """Whether an operand of a product or a nesting is a number.

    A product may have the intercept.
    """
    return _is_number(operand) and (operand.token != "1" or symbol == "/")


def _repeats_factor(left: Any, right: Any) -> bool:
    """Whether one operand is a lone factor that the other has too."""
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
