"""The functions and methods that an expression may use, and what is known of each."""

import builtins
import datetime
import functools
import inspect
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Flag, auto
from types import CodeType
from typing import Any

import numpy as np

from orthofit._formula import shifts
from orthofit._optional import load_formulaic


class Reach(Flag):
    """What a row's value depends on, beyond that row."""

    ROW = 0
    STATISTIC = auto()
    """A value that is learnt from the rows and stored, such as a mean."""
    KNOTS = auto()
    """The knots of a spline, which are learnt and stored too."""
    EARLIER = auto()
    """Rows that come before it."""
    LATER = auto()
    """Rows that come after it."""
    UNGROUPED = auto()
    """Other rows that are not confined to a group that the expression names."""
    ORDER = auto()
    """Other rows that are found by their position in the whole table."""
    OUTSIDE = auto()
    """One of the caller's arrays, which has a value for each row."""
    THIS_TABLE = auto()
    """The table as a whole, so that the value would mean something else on new rows."""
    UNTESTED = auto()
    """Whatever an unknown step looks at, until a probe has shown what that is."""

    LEARNT = STATISTIC | KNOTS
    OTHER_ROWS = EARLIER | LATER
    UNKNOWN = EARLIER | LATER | UNGROUPED | THIS_TABLE


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TESTS = _words("isna isnull notna notnull isnan isfinite isnat")
"""The functions and methods that say whether a value is missing."""
FILLS = _words("fillna combine_first nan_to_num replace where mask fmax fmin")
"""The functions and methods that may put something in place of a missing value."""
ON_FLOATS = _words("isnan isfinite nan_to_num fmax fmin")
"""The tests and fills that know no missing value but NaN."""
NAN_SUMMARIES = _words("nanmean nanmedian nansum nanmin nanmax nanstd nanvar")
"""NumPy's functions that skip NaN."""
SKIPPING_GAPS = _words("mean median mode std var sum count min max quantile dropna")
"""The methods of pandas that skip missing values."""
SUMMARIES = NAN_SUMMARIES | _words("mean median std var quantile")
"""The functions and methods that make one number of a column."""
GAP_WORDS = TESTS | _words("fillna combine_first nan_to_num fmax fmin ffill bfill interpolate")
"""A user's function deals with missing values on purpose if its code has one of these names."""
TEXT_WORDS = _words("str format")
"""A user's function may turn numbers into text if its code has one of these names."""

LOOKUPS = _words("isin map replace astype")
"""The methods whose arguments are tables or functions to look each row up in."""
CONVERSIONS = _words("values array to_numpy copy rename")
"""The attributes and methods that give the same values in another container."""
ARITHMETIC_METHODS = _words("add sub mul div truediv floordiv mod pow subtract multiply divide")
ROW_METHODS = (
    CONVERSIONS
    | ARITHMETIC_METHODS
    | _words("abs round clip between tolist to_list eq ne lt le gt ge")
)
"""The other attributes and methods of a column that treat each row on its own."""
ROW_ACCESSORS = _words("dt str")
"""The accessors whose attributes and methods treat each row on its own."""
ROW_FUNCTIONS = _words("where clip round around nan_to_num isna isnull notna notnull abs")
"""The functions of NumPy, pandas and Python that treat each row on its own, apart from ufuncs."""

RUNNING = _words("cumsum cumprod cummax cummin cumcount")
_SHIFTS = _words("lag lead shift diff pct_change")
_WINDOWS = _words("rolling expanding ewm")
_FROM_NEIGHBOURS = {"ffill": Reach.EARLIER, "bfill": Reach.LATER, "interpolate": Reach.OTHER_ROWS}
ACROSS_ROWS = RUNNING | _SHIFTS | _WINDOWS | frozenset(_FROM_NEIGHBOURS)
"""The methods that are known to find other rows by their position."""

R_SPELLINGS = {
    "factor": "C(g)",
    "i": "C(g, ref=…)",
    "relevel": "C(g, ref=…)",
    "ifelse": "np.where(condition, a, b)",
    "pmax": "np.maximum(a, b)",
    "pmin": "np.minimum(a, b)",
    "ns": "spline(x, df, natural=True)",
    "s": "smooth(x)",
    "l": "lag(x), with panel=(unit, time)",
    "f": "lead(x), with panel=(unit, time)",
    "d": "diff(x), with panel=(unit, time)",
    "cut": "pd.cut(x, bins)",
    "cbind": "y1 + y2 ~ x",
    "c": "y1 + y2 ~ x for several targets, or a list as [a, b]",
    "offset": "I(y - z) ~ x",
    "mean": "x.mean()",
    "median": "x.median()",
    "sd": "x.std()",
}
"""How to write what a function of R or fixest does."""


def reach_of_method(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Reach:
    """Return the reach of a method that looks at other rows, given its arguments."""
    by_position = Reach.UNGROUPED | Reach.ORDER
    if name in _SHIFTS:
        steps = args[0] if args else kwargs.get("periods", kwargs.get("offset", kwargs.get("k", 1)))
        if name == "lead":
            steps = np.negative(steps)
        return by_position | (Reach.LATER if np.any(np.less(steps, 0)) else Reach.EARLIER)
    if name in _FROM_NEIGHBOURS:
        return by_position | _FROM_NEIGHBOURS[name]
    if name in RUNNING or name in _WINDOWS:
        directions = Reach.EARLIER if _looks_back(name, args, kwargs) else Reach.OTHER_ROWS
        return by_position | directions | Reach.THIS_TABLE
    return Reach.UNKNOWN


def _looks_back(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Return whether a running value or a window ends at each row."""
    if name == "cumcount":
        return bool(args[0] if args else kwargs.get("ascending", True))
    if name != "rolling":
        return True
    options = dict(zip(("window", "min_periods", "center"), args, strict=False)) | dict(kwargs)
    # Any other window is an object that chooses its rows as it likes.
    window = options.get("window")
    is_length = isinstance(window, (numbers.Integral, str, datetime.timedelta))
    return (is_length or hasattr(window, "freqstr")) and not options.get("center")


def exp10(x: Any) -> Any:
    return np.power(10.0, x)


@functools.cache
def _built_ins() -> dict[str, Any]:
    ufuncs = "sqrt log1p expm1 sin cos tan sinh cosh tanh floor ceil sign"
    return {
        **vars(builtins),
        **load_formulaic().transforms.TRANSFORMS,
        **{name: getattr(np, name) for name in ufuncs.split()},
        **shifts.FUNCTIONS,
        "exp10": exp10,
    }


def is_built_in(name: str) -> bool:
    return name in _built_ins()


def built_in(name: str) -> Any:
    return _built_ins()[name]


def overrides(value: Any) -> bool:
    """Return whether something of the caller's takes the place of a built-in function of its name.

    Anything that can be called does, but for a class and for what math and patsy have.
    """
    if not callable(value) or isinstance(value, type):
        return False
    return _library_of(value) not in ("math", "cmath", "patsy")


def is_same_as_built_in(name: str, value: Any) -> bool:
    """Return whether the caller's ``value`` is the built-in of its name, or patsy's twin of it."""
    return is_built_in(name) and (value is built_in(name) or _library_of(value) == "patsy")


def function_named(name: str, context: Mapping[str, Any]) -> Any:
    """Return what a name that is called stands for."""
    if name not in context or (is_built_in(name) and not overrides(context[name])):
        return built_in(name)
    function = context[name]
    if _library_of(function) == "math":
        # A function of math takes one number, and NumPy has it for columns.
        return getattr(np, function.__name__, function)
    return function


def _library_of(function: Any) -> str:
    return str(getattr(function, "__module__", None) or "").partition(".")[0]


def library_name(function: Any) -> str:
    """Return the name of a function of Python, NumPy, pandas, SciPy or formulaic, or else ""."""
    libraries = ("numpy", "pandas", "scipy", "builtins", "formulaic")
    if isinstance(function, np.ufunc) or _library_of(function) in libraries:
        return str(getattr(function, "__name__", ""))
    return ""


def names_in(function: Any) -> Iterator[str]:
    """Yield the names in the code of a user's function, and in that of the functions it calls."""
    pending = [function]
    seen = set()
    while pending:
        function = pending.pop()
        if not callable(function) or id(function) in seen:
            continue
        seen.add(id(function))
        if isinstance(function, functools.partial):
            pending.append(function.func)
        elif isinstance(function, np.vectorize):
            pending.append(function.pyfunc)
        elif name := library_name(function):
            yield name
        elif inspect.ismethod(function):
            pending.append(function.__func__)
        elif inspect.isfunction(function):
            names = list(_names_in_code(function.__code__))
            yield from names
            pending += [function.__globals__.get(name) for name in names]
            for cell in function.__closure__ or ():
                with suppress(ValueError):
                    pending.append(cell.cell_contents)
        elif inspect.isfunction(method := type(function).__call__):
            pending.append(method)


def _names_in_code(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in_code(constant)


def is_stateful(function: Any) -> bool:
    """Return whether a function is a transform that keeps what it learns, as formulaic's do."""
    return bool(getattr(function, "__is_stateful_transform__", False))


def transform_name(function: Any) -> str | None:
    """Return the name of one of formulaic's transforms of numbers, and None for anything else."""
    names = ("center", "scale", "standardize", "poly", "bs", "cc", "cr", "cs")
    return next((name for name in names if built_in(name) is function), None)


def reach_of_transform(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Reach:
    """Return what one of formulaic's transforms of numbers learns, given its arguments."""
    bound = inspect.signature(built_in(name)).bind(*args, **kwargs)
    bound.apply_defaults()
    options = bound.arguments
    if name == "center":
        return Reach.STATISTIC
    if name == "poly":
        return Reach.ROW if options["raw"] else Reach.STATISTIC
    if name in ("scale", "standardize"):
        scale = options["scale" if name == "scale" else "rescale"]
        return Reach.STATISTIC if options["center"] is True or scale is True else Reach.ROW
    has_ends = options["lower_bound"] is not None and options["upper_bound"] is not None
    is_centred = isinstance(options.get("constraints"), str)
    return Reach.ROW if has_ends and not options["df"] and not is_centred else Reach.KNOTS
