"""The code of a factor as a tree of parts, each compiled once. Nothing here sees any data."""

import ast
import copy
import functools
import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

_EXPONENTS = range(1, 65)
"""The core centres no higher power."""

_STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SPECIAL = re.compile(rf"{_STRING}|`(?P<quoted>[^`]*)`|\^(?=\s*(?P<exponent>-?\s*{_NUMBER})?)")
_ALIAS = re.compile(rf"{_STRING}|\b_quoted_\d+\b")


class Code(NamedTuple):
    """Python source, in which each name that was in backticks has an alias."""

    source: str
    aliases: tuple[tuple[str, str], ...] = ()
    """Pairs of an alias and the column that it stands for."""

    @classmethod
    def of(cls, text: str) -> "Code":
        """Read an expression as it is written in a formula, where ``x^2`` is a power."""
        aliases: dict[str, str] = {}

        def translated(match: re.Match[str]) -> str:
            if (name := match["quoted"]) is not None:
                plain = name if is_identifier(name) else f"_quoted_{len(aliases)}"
                return f" {name if plain == name else aliases.setdefault(name, plain)} "
            if match[0] != "^":
                return match[0]
            if match["exponent"] is None or float(match["exponent"].replace(" ", "")) == 1:
                raise ValueError(
                    f"in {text}, ^ is a power only before a number other than 1. Write ** for a "
                    "power, or != for an exclusive or"
                )
            return "**"

        source = ast.unparse(ast.parse(_SPECIAL.sub(translated, text).strip(), mode="eval"))
        return cls(source, tuple((alias, name) for name, alias in aliases.items()))

    @property
    def label(self) -> str:
        """The expression as a formula would spell it."""
        quoted = {alias: f"`{name}`" for alias, name in self.aliases}
        return _ALIAS.sub(lambda match: quoted.get(match[0], match[0]), self.source)


def is_identifier(name: str) -> bool:
    """Whether Python would read a name as it stands."""
    is_normal = unicodedata.is_normalized("NFKC", name)
    return name.isidentifier() and is_normal and not keyword.iskeyword(name)


class Form(Enum):
    """What kind of syntax a part is."""

    LITERAL = auto()
    NAME = auto()
    FUNCTION = auto()
    """A name that is called."""
    OPERATOR = auto()
    ATTRIBUTE = auto()
    CALL = auto()
    """Its first child is the function."""
    METHOD = auto()
    """Its first child is the object whose attribute is called, which may be a module."""
    SUBSCRIPT = auto()
    CONTAINER = auto()
    OTHER = auto()
    """A lambda or a comprehension, say. Its children are its free names."""


@dataclass(frozen=True, eq=False)
class Part:
    """A node of an expression's syntax tree."""

    text: str
    form: Form
    name: str
    """That of the variable, the function, the attribute or the operator."""
    children: tuple["Part", ...]
    build: Callable[..., Any]
    """From the values of the children to its own; or, for a call, to the two kinds of arguments."""
    names: frozenset[str]
    """The free names in it that are used as values."""
    functions: frozenset[str]
    """The free names in it that are called."""

    def walk(self, stops_at: Callable[["Part"], bool] = lambda part: False) -> Iterator["Part"]:
        """Yield this part and those within it, but none within one that it ``stops_at``."""
        yield self
        if not stops_at(self):
            for child in self.children:
                yield from child.walk(stops_at)


_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.IfExp)
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict)
_WRAPPERS = (ast.Starred, ast.Slice, ast.keyword)


@functools.lru_cache(maxsize=1024)
def parts_of(source: str) -> Part:
    """Return the tree of some Python source."""
    return _part(ast.parse(source, mode="eval").body)


def _leaf(name: str, form: Form, text: str | None = None) -> Part:
    only, none = frozenset([name]), frozenset[str]()
    names, functions = (none, only) if form is Form.FUNCTION else (only, none)
    return Part(text or name, form, name, (), _arguments, names, functions)


def _arguments(*args: Any, **kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return args, kwargs


def _compiled(parameters: Sequence[str], body: ast.expr) -> Any:
    source = f"lambda {', '.join(parameters)}: ({ast.unparse(body)})"
    return eval(source, {"_arguments": _arguments})


def _part(node: ast.expr) -> Part:
    text = ast.unparse(node)
    match node:
        case ast.Name(name):
            return _leaf(name, Form.NAME)
        case ast.Call(ast.Name("Q"), [ast.Constant(str() as name)]):
            return _leaf(name, Form.NAME, text)
        case ast.Constant():
            form, name = Form.LITERAL, ""
        case ast.Call(ast.Attribute(_, name)):
            form = Form.METHOD
        case ast.Call(function):
            form, name = Form.CALL, getattr(function, "id", "")
        case ast.Attribute(_, name):
            form = Form.ATTRIBUTE
        case ast.Subscript():
            form, name = Form.SUBSCRIPT, ""
        case _ if isinstance(node, _OPERATORS):
            form, name = Form.OPERATOR, type(getattr(node, "op", node)).__name__
        case _ if isinstance(node, _CONTAINERS):
            form, name = Form.CONTAINER, ""
        case _:
            return _closed_part(node, text)

    children: list[Part] = []

    def hollowed(inner: Any) -> Any:
        """Put a parameter in place of each operand, which becomes a child."""
        if isinstance(inner, list):
            return list(map(hollowed, inner))
        is_index = isinstance(inner, ast.Tuple) and form is Form.SUBSCRIPT
        if inner is node or is_index or isinstance(inner, _WRAPPERS):
            hollow = copy.copy(inner)
            for field, value in ast.iter_fields(inner):
                setattr(hollow, field, hollowed(value))
            return hollow
        if not isinstance(inner, ast.expr):
            return inner
        children.append(_part(inner))
        return ast.Name(f"_{len(children) - 1}")

    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Name):
            children.append(_leaf(name, Form.FUNCTION))
        else:
            children.append(_part(node.func.value if form is Form.METHOD else node.func))  # type: ignore[attr-defined]
        body = ast.Call(ast.Name("_arguments"), hollowed(node.args), hollowed(node.keywords))
    else:
        body = hollowed(node)
    return _joined(
        text, form, name, children, _compiled([f"_{i}" for i in range(len(children))], body)
    )


def _joined(text: str, form: Form, name: str, children: list[Part], build: Any) -> Part:
    names = frozenset().union(*(child.names for child in children))
    functions = frozenset().union(*(child.functions for child in children))
    return Part(text, form, name, tuple(children), build, names, functions)


def _closed_part(node: ast.expr, text: str) -> Part:
    """Return a part that is run as a whole, since it may bind names of its own."""
    nodes = list(ast.walk(node))
    called = {id(each.func) for each in nodes if isinstance(each, ast.Call)}
    names = [each for each in nodes if isinstance(each, ast.Name)]
    bound = {each.arg for each in nodes if isinstance(each, ast.arg)}
    bound |= {each.id for each in names if isinstance(each.ctx, ast.Store)}
    values = {each.id for each in names if id(each) not in called}
    free = sorted({each.id for each in names} - bound)
    children = [_leaf(name, Form.NAME if name in values else Form.FUNCTION) for name in free]
    return _joined(text, Form.OTHER, "", children, _compiled(free, node))


def monomial_in(part: Part) -> tuple[float, Counter[str]] | None:
    """Return a number and the power of each name, if a part is the product of those."""
    if part.form is Form.NAME:
        return 1.0, Counter([part.name])
    if part.form is Form.LITERAL:
        number = part.build()
        return (float(number), Counter()) if type(number) in (int, float) and number else None
    operands = part.children
    if part.form is Form.CALL or (part.form is Form.METHOD and operands[0].text == "np"):
        operands = operands[1:]
    elif part.form is not Form.OPERATOR:
        return None
    match part.name, list(map(monomial_in, operands)):
        case "I", [inner]:
            return inner
        case "Mult", [(a, first), (b, second)]:
            return a * b, first + second
        case "Div", [(a, powers), (b, divisor)] if not divisor:
            return a / b, powers
        case "square", [(a, powers)]:
            return a * a, powers + powers
        case "Pow" | "power", [(1.0, powers), (k, names)] if not names and k in _EXPONENTS:
            return 1.0, Counter({name: power * int(k) for name, power in powers.items()})
    return None
