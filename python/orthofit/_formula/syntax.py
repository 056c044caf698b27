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
"""The exponents of the powers that the core can centre."""

_STRING = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_FLOAT_LITERAL = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SPECIAL = re.compile(
    rf"{_STRING}|`(?P<quoted>[^`]*)`|\^(?=\s*(?P<exponent>-?\s*{_FLOAT_LITERAL})?)"
)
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
                if not is_identifier(name):
                    name = aliases.setdefault(name, f"_quoted_{len(aliases)}")
                return f" {name} "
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
    """Return whether Python would read a name as it stands."""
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
    """A call whose first child is the function."""
    METHOD = auto()
    """A call of an attribute of its first child, which may be a module."""
    SUBSCRIPT = auto()
    CONTAINER = auto()
    OTHER = auto()
    """A lambda or a comprehension, say. Its children are the parts that use no name it binds."""


@dataclass(frozen=True, eq=False)
class Part:
    """A node of an expression's syntax tree."""

    text: str
    form: Form
    name: str
    """The name of the variable, the function, the attribute or the operator."""
    children: tuple["Part", ...]
    build: Callable[..., Any]
    """Makes its value from those of the children. For a call, it makes ``(args, kwargs)``."""
    names: frozenset[str]
    """The free names in it that are used as values."""
    functions: frozenset[str]
    """The free names in it that are called."""

    @property
    def has_call(self) -> bool:
        return any(part.form in (Form.CALL, Form.METHOD) for part in self.walk())

    @property
    def words(self) -> list[str]:
        """The names and attributes in its text, whether they are free or not."""
        return re.findall(r"\w+", self.text)

    def walk(self, stops_at: Callable[["Part"], bool] = lambda part: False) -> Iterator["Part"]:
        """Yield this part and those within it, but none within one that it ``stops_at``."""
        yield self
        if not stops_at(self):
            for child in self.children:
                yield from child.walk(stops_at)


class Deferred(NamedTuple):
    """An operand of a lambda or a comprehension that is evaluated each time that it is reached."""

    part: Part
    scope: dict[str, Any]


def _reached(operand: Any) -> Any:
    if isinstance(operand, Deferred):
        return eval(_code_of(operand.part.text), operand.scope)
    return operand


@functools.lru_cache(maxsize=1024)
def _code_of(source: str) -> Any:
    return compile(source, "<formula>", "eval")


_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.IfExp)
_CONTAINERS = (ast.List, ast.Tuple, ast.Set, ast.Dict)
_WRAPPERS = (ast.Starred, ast.Slice, ast.keyword)
_FRAGMENTS = (ast.Starred, ast.Slice, ast.Tuple, ast.JoinedStr, ast.FormattedValue, ast.Constant)
"""The nodes that cannot always be evaluated apart from their parent, or need not be."""


@functools.lru_cache(maxsize=1024)
def parts_of(source: str) -> Part:
    """Return the tree of some Python source."""
    return _part(ast.parse(source, mode="eval").body)


def _leaf(name: str, form: Form, text: str | None = None) -> Part:
    names = frozenset([name])
    if form is Form.FUNCTION:
        return Part(name, form, name, (), _arguments, frozenset(), functions=names)
    return Part(text or name, form, name, (), _arguments, names, functions=frozenset())


def _arguments(*args: Any, **kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return args, kwargs


def _compiled(parameters: Sequence[str], body: ast.expr) -> Any:
    source = f"lambda {', '.join(parameters)}: ({ast.unparse(body)})"
    return eval(source, {"_arguments": _arguments, "_reached": _reached})


def _form_of(node: ast.expr) -> Form:
    match node:
        case ast.Constant():
            return Form.LITERAL
        case ast.Call(ast.Attribute()):
            return Form.METHOD
        case ast.Call():
            return Form.CALL
        case ast.Attribute():
            return Form.ATTRIBUTE
        case ast.Subscript():
            return Form.SUBSCRIPT
    if isinstance(node, _OPERATORS):
        return Form.OPERATOR
    return Form.CONTAINER if isinstance(node, _CONTAINERS) else Form.OTHER


def _name_of(node: ast.expr) -> str:
    match node:
        case ast.Call(ast.Attribute(_, name) | ast.Name(name)) | ast.Attribute(_, name):
            return name
    return type(getattr(node, "op", node)).__name__ if isinstance(node, _OPERATORS) else ""


def _part(node: ast.expr) -> Part:
    text = ast.unparse(node)
    match node:
        case ast.Name(name):
            return _leaf(name, Form.NAME)
        case ast.Call(ast.Name("Q"), [ast.Constant(str() as name)]):
            return _leaf(name, Form.NAME, text)
    form = _form_of(node)
    if form is Form.OTHER:
        return _closed_part(node, text)
    name = _name_of(node)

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
        elif isinstance(node.func, ast.Attribute):
            children.append(_part(node.func.value))
        else:
            children.append(_part(node.func))
        body = ast.Call(ast.Name("_arguments"), hollowed(node.args), hollowed(node.keywords))
    else:
        body = hollowed(node)
    return _joined(text, form, name, children, body)


def _joined(text: str, form: Form, name: str, children: list[Part], body: ast.expr) -> Part:
    """Return a part whose ``body`` refers to its children as ``_0``, ``_1`` and so on."""
    names = frozenset().union(*(child.names for child in children))
    functions = frozenset().union(*(child.functions for child in children))
    build = _compiled([f"_{i}" for i in range(len(children))], body)
    return Part(text, form, name, tuple(children), build, names, functions)


def _closed_part(node: ast.expr, text: str) -> Part:
    """Return a part that is run as a whole, since it may bind names."""
    bound = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.arg):
            bound.add(inner.arg)
        elif isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
            bound.add(inner.id)
    # Python evaluates the first iterable of a comprehension before it binds anything.
    first_iterable = node.generators[0].iter if hasattr(node, "generators") else None
    children: list[Part] = []

    def is_free(inner: ast.expr) -> bool:
        if inner is first_iterable:
            return True
        names = {leaf.id for leaf in ast.walk(inner) if isinstance(leaf, ast.Name)}
        return inner is not node and not isinstance(inner, _FRAGMENTS) and names.isdisjoint(bound)

    def hollowed(inner: Any, is_called: bool = False) -> Any:
        """Put a parameter in place of each largest free part, which becomes a child."""
        if isinstance(inner, list):
            return list(map(hollowed, inner))
        if not isinstance(inner, ast.AST):
            return inner
        if isinstance(inner, ast.expr) and is_free(inner):
            if is_called and isinstance(inner, ast.Name):
                children.append(_leaf(inner.id, Form.FUNCTION))
            else:
                children.append(_part(inner))
            parameter = ast.Name(f"_{len(children) - 1}")
            if children[-1].has_call:
                return ast.Call(ast.Name("_reached"), [parameter], [])
            return parameter
        hollow = copy.copy(inner)
        for field, value in ast.iter_fields(inner):
            setattr(hollow, field, hollowed(value, is_called=field == "func"))
        return hollow

    return _joined(text, Form.OTHER, "", children, hollowed(node))


def monomial_in(part: Part) -> tuple[float, Counter[str]] | None:
    """Return a number and the power of each name, if a part is the product of those."""
    if part.form is Form.NAME:
        return 1.0, Counter([part.name])
    if part.form is Form.LITERAL:
        number = part.build()
        if type(number) not in (int, float) or number == 0:
            return None
        return float(number), Counter()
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
