"""Bases: descriptions of the columns of a design matrix. The core makes the columns."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.numbers import as_numbers, is_duration, is_same_unit, refuse_quantities
from orthofit._input.options import as_count, as_reals
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table
from orthofit._terms.inputs import ADVICE_TO_ABSORB, MAX_COLUMNS, Inputs
from orthofit._terms.survey import Survey

BLOCK_TOLERANCE = 1e-4
"""A function's values may vary with the block by this share of their range, and by rounding."""
LONE_TRIALS = 8
"""A function is given this many rows one at a time, to see whether it looks at the others."""


class Basis:
    """Columns made from the inputs. ``a + b`` has the columns of ``a`` and then those of ``b``."""

    def matrix(self, x: Any) -> Array:
        """Return the columns that this basis makes of ``x``, as a float64 matrix.

        There is no constant column, since a model's intercept supplies that.
        """
        table = read_columns(x, "x")
        inputs = Inputs.of(table)
        survey = Survey.of_inputs(table)
        basis = Sum(tuple(term._learnt(survey, range(table.width)) for term in terms_of(self)))
        return layout_of(basis, False, inputs, term_widths(basis, inputs, table)).matrix(table)

    def __add__(self, other: "BasisLike") -> "Basis":
        return Sum(terms_of(self) + terms_of(other)) if _is_basis(other) else NotImplemented

    def __radd__(self, other: "BasisLike") -> "Basis":
        return Sum(terms_of(other) + terms_of(self)) if _is_basis(other) else NotImplemented


BasisLike = Basis | Callable[[Array], Any]


class Term(Basis):
    """A basis that is not a sum."""

    def _learnt(self, survey: Survey | None, columns: Sequence[int]) -> "Term":
        """Return the term with what it learns from these columns filled in.

        The ``survey`` is None in a stream, which has no rows to learn from.
        """
        return self

    @property
    def _learns(self) -> bool:
        """Whether its columns depend on the rows that it is fitted to."""
        return False

    def _parts(self, inputs: Inputs, columns: Sequence[int]) -> Iterator["TermOnInputs"]:
        """Yield the simple terms that it is made of."""
        yield self, inputs, columns

    def _combinations(self, inputs: Inputs, earlier: Inputs, width: int) -> list["Combination"]:
        """Return each column in terms of those that it has while ``earlier`` levels are open."""
        return [[(j, 1.0)] for j in range(width)]

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        """Return the number of columns, or refuse the inputs. Only a function needs the rows."""
        raise NotImplementedError

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        raise NotImplementedError

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        """Return the ``kind`` and the parameters, which ``bindings/model/spec.rs`` reads."""
        raise NotImplementedError


TermOnInputs = tuple[Term, Inputs, Sequence[int]]
"""A simple term, with its inputs and their positions in ``x``."""
Combination = list[tuple[int, float]]
"""A weighted sum of columns, as pairs of a column's position and its weight."""


@dataclass(frozen=True)
class Sum(Basis):
    """Several terms, whose columns stand side by side."""

    terms: tuple[Term, ...]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.terms))


@dataclass(frozen=True, repr=False)
class Polynomial(Term):
    """The basis of the powers ``x, x**2, ..., x**degree``.

    With several inputs it has every monomial up to that degree, in scikit-learn's order. A fit
    always reports the coefficients of these plain powers, though it may solve in a better
    conditioned form.

    Like every basis, it can be added to another, as ``a + b``, and `matrix` returns its columns.
    """

    degree: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "degree", as_count(self.degree, "degree", 0))

    def __repr__(self) -> str:
        return f"Polynomial({self.degree})"

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        return math.comb(inputs.width + self.degree, inputs.width) - 1

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        if not width:
            return []
        labels = inputs.labels("x")
        monomials = (
            Counter(factors)
            for degree in range(1, self.degree + 1)
            for factors in itertools.combinations_with_replacement(range(inputs.width), degree)
        )
        return [
            " ".join(labels[j] + (f"^{power}" if power > 1 else "") for j, power in powers.items())
            for powers in monomials
        ]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        return {"kind": "polynomial", "degree": self.degree if width else 0}


@dataclass(frozen=True)
class Fourier(Term):
    """The basis of the sines and cosines of one input, for a periodic curve.

    For each ``k`` from 1 to ``harmonics`` it has the column ``sin(2 * pi * k * x / period)``, which
    is named ``sin k``, and then the cosine. Phases are reduced exactly, so a sine that should be
    zero at every sample is exactly zero.

    Parameters
    ----------
    period : float or timedelta
        The period of the first harmonic. If the input holds dates, a number counts as days.
    harmonics : int
        The number of harmonics.
    cos : bool
        Whether there are cosines as well as sines.
    """

    period: Any
    harmonics: int
    cos: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "period", _as_length(self.period, "period"))
        object.__setattr__(self, "harmonics", as_count(self.harmonics, "harmonics", 0))
        object.__setattr__(self, "cos", bool(self.cos))

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        check_one_input("a Fourier basis", inputs.width)
        return 2 * self.harmonics if self.cos else self.harmonics

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        waves = ("sin", "cos") if self.cos else ("sin",)
        return [f"{wave} {k}" for k in range(1, self.harmonics + 1) for wave in waves]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        return {"kind": "fourier", "dates": bool(inputs.times), **vars(self)}


@dataclass(frozen=True, repr=False)
class Gaussian(Term):
    """The basis of radial Gaussians, ``exp(-norm(x - c)**2 / (2 * width**2))`` for each centre.

    Parameters
    ----------
    centers : (n,) or (n, d) array_like
        The centres ``c``, with a row for each if there are ``d`` inputs. They may be dates.
    width : float or timedelta
        The standard deviation that all the Gaussians share.
    """

    centers: Any
    width: Any
    _units: Mapping[int, str] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        table = read_columns(self.centers, "centers")
        centers = as_matrix(table)
        object.__setattr__(self, "_units", table.units)
        if not centers.size or not np.isfinite(centers).all():
            raise ValueError("centers must hold at least one centre, and be finite")
        object.__setattr__(self, "centers", tuple(map(tuple, centers.tolist())))
        object.__setattr__(self, "width", _as_length(self.width, "width"))

    def __repr__(self) -> str:
        first = ", ".join(f"{value:g}" for value in self.centers[0])
        return f"Gaussian(<{len(self.centers)} centres from ({first})>, {self.width:g})"

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        if inputs.width != len(self.centers[0]):
            raise ValueError(
                f"the centres have {len(self.centers[0])} coordinates each, "
                f"but x has {inputs.width} columns"
            )
        for j, unit in self._units.items():
            if not is_same_unit(unit, inputs.units.get(j, unit)):
                raise ValueError(
                    f"x column {inputs.label('x', j)!r} holds {inputs.units[j]}, but the "
                    f"centres are {unit}"
                )
        return len(self.centers)

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        return [f"gaussian {j}" for j in range(width)]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        return {"kind": "gaussian", "centers": self.centers, "width": self.width}


@dataclass(frozen=True, repr=False)
class Function(Term):
    """The user's callable, which gets blocks of rows in float64, 1-D if ``x`` is."""

    function: Callable[[Array], Any]

    def __repr__(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__))

    def _call(self, block: Array, inputs: Inputs) -> Table:
        columns = read_columns(
            self.function(block[:, 0] if inputs.is_vector else block), f"{self!r}(x)"
        )
        if columns.rows != len(block):
            raise ValueError(
                f"the basis {self!r} returned {columns.rows} rows for a block of {len(block)}; "
                "it must return one row for each"
            )
        return columns

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        rows = _orthofit.varied_rows(x)
        return self.try_out(rows if len(rows) else np.ones((2, inputs.width)), inputs)

    def try_out(self, rows: Array, inputs: Inputs) -> int:
        """Return the number of columns, and refuse a function such as ``x - x.mean()``.

        Its columns would depend on how the rows are cut into blocks. So each of a few rows must get
        the same values among the others as beside a copy of itself.
        """
        table = self._call(rows.copy(), inputs)
        whole = as_matrix(table)
        is_finite = np.isfinite(whole)
        first_finite = whole[is_finite.argmax(axis=0), range(table.width)]
        finite = np.where(is_finite, whole, first_finite)
        types = (np.result_type(chunks[0], 0.0) for chunks in table.parts)
        eps = max((np.finfo(dtype).eps for dtype in types), default=0.0)
        with np.errstate(all="ignore"):
            rounding = 64 * eps * (1 + np.abs(finite).max(axis=0))
            allowed = BLOCK_TOLERANCE * np.ptp(finite, axis=0) + rounding
        for i in np.unique(np.linspace(0, len(rows) - 1, LONE_TRIALS, dtype=int)):
            alone = as_matrix(self._call(rows[[i, i]], inputs))
            if alone.shape[1] != table.width:
                raise self._ragged(table.width, alone.shape[1])
            with np.errstate(all="ignore"):
                differs = np.abs(alone - whole[i]) > allowed
            differs |= np.isnan(alone) != np.isnan(whole[i])
            if differs.any():
                raise ValueError(
                    f"the basis {self!r} gives a row different values in different blocks of rows. "
                    "It must treat each row on its own: compute any mean, scale or knots beforehand"
                )
        return table.width

    def _ragged(self, first: int, second: int) -> ValueError:
        return ValueError(
            f"the basis {self!r} returned {first} columns for one block of rows and "
            f"{second} for another"
        )

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        stem = repr(self) if repr(self).isidentifier() else "f"
        return [stem] if width == 1 else [f"{stem} {j}" for j in range(width)]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        def call(block: Array) -> Table:
            columns = self._call(block, inputs)
            if columns.width != width:
                raise self._ragged(width, columns.width)
            return columns

        return {"kind": "callback", "function": call, "columns": width}


@dataclass(frozen=True, repr=False)
class Linear(Term):
    """The inputs themselves, which is what no basis means."""

    def __repr__(self) -> str:
        return "None"

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        return inputs.width

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        return inputs.labels("x")

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        return {"kind": "linear"}


def check_one_input(what: str, count: int) -> None:
    if count != 1:
        raise ValueError(
            f"{what} takes one input, but x has {count} columns; choose one with "
            f"basis={{column: basis}}"
        )


def _as_length(value: Any, name: str) -> float:
    """Read a number above zero, or a timedelta in days."""
    refuse_quantities(value, name)
    if is_duration(value):
        value = as_numbers(np.array([value]), name)[0][0]
    number = as_reals(value, name)
    if number.ndim or not 0 < number < np.inf:
        raise ValueError(f"{name} must be one finite number above zero, not {value!r}")
    return float(number)


def _is_basis(value: object) -> bool:
    return isinstance(value, Basis) or (callable(value) and not isinstance(value, type))


def terms_of(basis: BasisLike | None) -> tuple[Term, ...]:
    """Return the terms of anything that may be given as a basis."""
    if basis is None:
        return (Linear(),)
    if not _is_basis(basis):
        raise TypeError(
            "basis must be a Polynomial(...), Fourier(...), Gaussian(...), Spline(...), "
            "Smooth(...), a sum of them or a function, or a dict of those by column, "
            f"not {basis!r}"
        )
    if isinstance(basis, Basis):
        return basis.terms if isinstance(basis, Sum) else (basis,)  # type: ignore[return-value]
    return (Function(basis),)


def term_widths(basis: Sum, inputs: Inputs, x: Table | None) -> tuple[int, ...]:
    """Return the number of columns of each term, and refuse an absurd total."""
    return check_widths(basis, inputs, tuple(term._width(inputs, x) for term in basis.terms))


def check_widths(basis: Sum, inputs: Inputs, widths: tuple[int, ...]) -> tuple[int, ...]:
    """Return the ``widths`` of the terms, unless their total is over the limit."""
    if basis.terms != (Linear(),) and (total := sum(widths)) > MAX_COLUMNS:
        count = f"{total:,}" if total < 10**30 else f"about 1e{math.log10(total):.0f}"
        what = "the model" if inputs.levels else f"{basis!r} on {inputs.width} inputs"
        advice = ADVICE_TO_ABSORB if inputs.levels else ""
        raise ValueError(f"{what} has {count} columns, and the limit is {MAX_COLUMNS:,}{advice}")
    return widths


def layout_of(
    basis: Basis, intercept: bool, inputs: Inputs, widths: Sequence[int]
) -> _orthofit.Layout:
    """Describe the terms to the core. Each takes every input, unless it says otherwise."""
    pairs = zip(terms_of(basis), widths, strict=True)
    terms = [{"inputs": range(inputs.width), **term._core(inputs, width)} for term, width in pairs]
    return _orthofit.Layout(inputs.width, intercept, terms)
