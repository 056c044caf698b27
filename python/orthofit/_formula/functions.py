"""The functions and methods that an expression may use, and what is known of each."""

import builtins
import functools
import inspect
from collections.abc import Mapping
from enum import Flag, auto
from typing import Any

import numpy as np

from orthofit._optional import load_formulaic


class Reach(Flag):
    """What a row's value depends on, beyond that row."""

    ROW = 0
    STATISTIC = auto()
    """A value that is learnt from the rows and stored, such as a mean."""
    KNOTS = auto()
    """The knots of a spline, which are learnt and stored too."""
    EARLIER = auto()
    LATER = auto()
    UNGROUPED = auto()
    """Those other rows are not confined to a group that the expression names."""
    ORDER = auto()
    """They are found by their position in the whole table."""
    OUTSIDE = auto()
    """One of the caller's arrays, which has a value for each row."""
    THIS_TABLE = auto()
    """It would mean something else on other rows."""

    LEARNT = STATISTIC | KNOTS
    OTHER_ROWS = EARLIER | LATER
    UNKNOWN = EARLIER | LATER | UNGROUPED | THIS_TABLE


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TESTS = _words("isna isnull notna notnull isnan isfinite isnat")
"""They say whether a value is missing."""
FILLS = _words("fillna combine_first nan_to_num replace where mask fmax fmin")
"""They may put something in place of a missing value."""
LOOKUPS = _words("isin map apply replace astype")
"""Their arguments are tables or functions, and never columns."""
ROW_METHODS = (
    TESTS
    | FILLS
    | LOOKUPS
    | _words("abs round clip between copy to_numpy tolist to_list rename eq ne lt le gt ge")
    | _words("add sub mul div truediv floordiv mod pow subtract multiply divide")
)
"""The methods of a column that treat each row on its own."""
ROW_ATTRIBUTES = _words("dt str cat values array")
ROW_FUNCTIONS = _words("where clip round around nan_to_num isna isnull notna notnull abs")
"""The functions of NumPy, pandas and Python that do, apart from ufuncs."""

_SHIFTS = _words("lag shift diff pct_change")
_RUNNING = _words("cumsum cumprod cummax cummin cumcount")
_WINDOWS = _words("rolling expanding ewm")
_BY_POSITION = {"ffill": Reach.EARLIER, "bfill": Reach.LATER, "interpolate": Reach.OTHER_ROWS}


def reach_of_method(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Reach:
    """Return the reach of a method that is not among `ROW_METHODS`."""
    by_position = Reach.UNGROUPED | Reach.ORDER
    if name in _SHIFTS:
        steps = args[0] if args else kwargs.get("periods", kwargs.get("offset", 1))
        return by_position | (Reach.LATER if np.any(np.less(steps, 0)) else Reach.EARLIER)
    if name in _BY_POSITION:
        return by_position | _BY_POSITION[name]
    if name in _RUNNING or name in _WINDOWS:
        directions = Reach.OTHER_ROWS if kwargs.get("center") else Reach.EARLIER
        return by_position | directions | Reach.THIS_TABLE
    return Reach.UNKNOWN


def lag(column: Any, offset: int = 1) -> Any:
    """Return the value that is ``offset`` rows earlier."""
    import pandas as pd

    return (column if isinstance(column, pd.Series) else pd.Series(column)).shift(offset)


def exp10(x: Any) -> Any:
    return np.power(10.0, x)


@functools.cache
def _built_ins() -> dict[str, Any]:
    ufuncs = "sqrt log1p expm1 sin cos tan sinh cosh tanh floor ceil sign"
    return {
        **vars(builtins),
        **load_formulaic().transforms.TRANSFORMS,
        **{name: getattr(np, name) for name in ufuncs.split()},
        "lag": lag,
        "exp10": exp10,
    }


def is_built_in(name: str) -> bool:
    return name in _built_ins()


def built_in(name: str) -> Any:
    return _built_ins()[name]


def overrides(value: Any) -> bool:
    """Whether something of the caller's takes the place of a built-in function of its name."""
    is_function = inspect.isroutine(value) or isinstance(
        value, (np.ufunc, np.vectorize, functools.partial)
    )
    return is_function and _library_of(value) not in ("math", "cmath")


def function_named(name: str, context: Mapping[str, Any]) -> Any:
    """Return what a name that is called stands for."""
    if name not in context or (is_built_in(name) and not overrides(context[name])):
        return built_in(name)
    function = context[name]
    # A function of math takes one number, and NumPy has it for columns.
    return getattr(np, function.__name__, function) if _library_of(function) == "math" else function


def _library_of(function: Any) -> str:
    return str(getattr(function, "__module__", None) or "").partition(".")[0]


def is_from_library(function: Any) -> bool:
    """Whether a function is one whose treatment of missing values the user has not chosen."""
    libraries = ("numpy", "pandas", "scipy", "builtins", "formulaic")
    return isinstance(function, np.ufunc) or _library_of(function) in libraries


def is_stateful(function: Any) -> bool:
    """Whether it is a transform in formulaic's manner, which keeps what it learns in a dict."""
    return bool(getattr(function, "__is_stateful_transform__", False))


def transform_name(function: Any) -> str | None:
    """Return the name of one of formulaic's transforms of numbers."""
    names = ("center", "scale", "standardize", "poly", "bs", "cc", "cr", "cs")
    return next((name for name in names if built_in(name) is function), None)


def reach_of_transform(name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Reach:
    """Return what one of those transforms learns from the rows, given its arguments."""
    bound = inspect.signature(built_in(name)).bind(*args, **kwargs)
    bound.apply_defaults()
    given = bound.arguments
    if name == "center":
        return Reach.STATISTIC
    if name == "poly":
        return Reach.ROW if given["raw"] else Reach.STATISTIC
    if name in ("scale", "standardize"):
        options = given["center"], given["scale" if name == "scale" else "rescale"]
        return Reach.STATISTIC if any(option is True for option in options) else Reach.ROW
    has_ends = given["lower_bound"] is not None and given["upper_bound"] is not None
    is_centred = isinstance(given.get("constraints"), str)
    return Reach.ROW if has_ends and not given["df"] and not is_centred else Reach.KNOTS
