"""`Spline` and `Smooth`, the bases that take their knots from the rows unless those are given."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from orthofit import _orthofit
from orthofit._input.arrays import Array
from orthofit._input.numbers import refuse_quantities
from orthofit._input.options import as_count
from orthofit._input.sample import as_matrix, read_columns
from orthofit._input.tables import Table
from orthofit._terms.basis import Term, check_one_input
from orthofit._terms.inputs import MAX_COLUMNS, Inputs
from orthofit._terms.survey import Survey

MAX_DEGREE = 15
MAX_SMOOTH_KNOTS = 1_000
"""The most knots of a smooth, whose penalty takes a few dozen factorisations to choose."""


def _positions(values: Any, name: str) -> tuple[float, ...]:
    """Read numbers, dates or dates as text."""
    refuse_quantities(values, name)
    if isinstance(values, (list, tuple)):
        values = [np.datetime64(value) if isinstance(value, str) else value for value in values]
    table = read_columns(values, name)
    if table.width != 1 or not np.isfinite(positions := as_matrix(table)).all():
        raise ValueError(f"{name} must be a list of finite numbers or dates, not {values!r}")
    return tuple(positions[:, 0].tolist())


def _as_domain(domain: Any) -> tuple[float, ...] | None:
    ends = None if domain is None else _positions(domain, "domain")
    if ends is not None and (len(ends) != 2 or not 0 < ends[1] - ends[0] < np.inf):
        raise ValueError(f"domain must be a lower and a higher end, not {domain!r}")
    return ends


def _needs_rows(term: Term, what: str) -> ValueError:
    return ValueError(f"{term!r} learns from all the rows, so a stream needs its {what} given")


def _show(term: Any, title: str, first: str, options: Sequence[str]) -> str:
    arguments = [
        f"{name}={getattr(term, name)!r}"
        for name in options
        if getattr(term, name) != getattr(type(term), name)
    ]
    if first:
        arguments.insert(0, first)
    return f"{title}({', '.join(arguments)})"


@dataclass(frozen=True, repr=False)
class Spline(Term):
    """The basis of B-splines of one input. With an intercept, it spans every spline on its knots.

    Beyond the two outer knots, the curve continues as a straight line.

    Parameters
    ----------
    df : int, optional
        The number of columns. Unless ``knots`` is given, the inner knots are put at quantiles of
        the observations. A quantile that ties with another, or with an outer knot, is left out, and
        there are then fewer columns.
    knots : sequence of numbers or dates, optional
        The inner knots. With neither this nor ``df``, there are none.
    degree : int
        The degree of the polynomial pieces, up to 15.
    natural : bool
        Whether it is a natural spline, which is cubic and has no curvature at the outer knots.
    domain : (low, high), optional
        The outer knots, which may be dates. By default they are the ends of the observations.
    """

    df: int | None = None
    _: KW_ONLY
    knots: Any = None
    degree: int = 3
    natural: bool = False
    domain: Any = None

    def __post_init__(self) -> None:
        degree = as_count(self.degree, "degree", 0)
        if degree > MAX_DEGREE or (self.natural and degree != 3):
            raise ValueError(
                f"degree must be at most {MAX_DEGREE}, and 3 for a natural spline, not {degree}"
            )
        knots = None if self.knots is None else tuple(sorted(_positions(self.knots, "knots")))
        least = 1 if self.natural else degree
        df = None if self.df is None else as_count(self.df, "df", max(least, 1))
        if knots is not None and df not in (None, least + len(knots)):
            raise ValueError(f"{len(knots)} knots make {least + len(knots)} columns, not df={df}")
        if (df or 0) > MAX_COLUMNS:
            raise ValueError(f"df is {df:,}, and the limit is {MAX_COLUMNS:,}")
        if knots and max(Counter(knots).values()) > (1 if self.natural else degree + 1):
            raise ValueError(
                "a knot may come at most degree + 1 times, or once in a natural spline"
            )
        domain = _as_domain(self.domain)
        if knots and domain and not domain[0] <= knots[0] <= knots[-1] <= domain[1]:
            raise ValueError(
                f"the knots run from {knots[0]:g} to {knots[-1]:g}, beyond the ends of the spline, "
                f"{domain[0]:g} and {domain[1]:g}; leave some out, or give a wider domain"
            )
        vars(self).update(
            df=df, knots=knots, degree=degree, natural=bool(self.natural), domain=domain
        )

    def __repr__(self) -> str:
        return _show(self, "Spline", str(self.df or ""), ("knots", "degree", "natural", "domain"))

    @property
    def _least(self) -> int:
        """The number of columns that the spline has without inner knots."""
        return 1 if self.natural else self.degree

    @property
    def _learns(self) -> bool:
        return self.domain is None or (self.knots is None and (self.df or 0) > self._least)

    def _learnt(self, survey: Survey | None, columns: Sequence[int]) -> Term:
        inner = (self.df or self._least) - self._least if self.knots is None else 0
        knots = self.knots or ()
        domain = self.domain
        if survey and domain and columns:
            survey.check_reaches(columns[0], domain)
        if inner or domain is None:
            if survey is None:
                raise _needs_rows(self, "knots and domain")
            check_one_input("a spline", len(columns))
            domain = domain or survey.range(columns[0])
            if inner:
                knots = sorted(
                    set(survey.observed.quantiles(columns[0], domain[0], domain[1], inner + 1))
                )
        knots = [knot for knot in knots if knot not in domain]
        return dataclasses.replace(self, df=None, knots=knots, domain=domain)

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        check_one_input("a spline", inputs.width)
        return self._least + len(self.knots)

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        return [f"spline {j}" for j in range(1, width + 1)]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        knots = [self.domain[0], *self.knots, self.domain[1]]
        return {"kind": "spline", "knots": knots, "degree": self.degree, "natural": self.natural}


@dataclass(frozen=True, repr=False)
class Smooth(Term):
    """A penalised cubic spline of one input (a P-spline), which is as smooth as the data suggest.

    The second differences of its B-splines' coefficients are penalised, with a weight that
    restricted maximum likelihood (REML) chooses. If the model has an intercept, the curve is
    centred to sum to zero over the observations. Beyond ``domain`` it continues as a straight line.

    Parameters
    ----------
    knots : int
        The number of evenly spaced knots, up to 1,000. It limits the detail that the curve can
        follow. If ``summary()`` shows nearly all of the smooth's degrees of freedom in use, fit
        again with more.
    domain : (low, high), optional
        The first and the last knot, which may be dates. By default they are the ends of the
        observations.
    """

    knots: int = 20
    _: KW_ONLY
    domain: Any = None

    def __post_init__(self) -> None:
        knots = as_count(self.knots, "knots", 2)
        if knots > MAX_SMOOTH_KNOTS:
            raise ValueError(f"a smooth has at most {MAX_SMOOTH_KNOTS:,} knots, not {knots:,}")
        vars(self).update(knots=knots, domain=_as_domain(self.domain))

    def __repr__(self) -> str:
        return _show(self, "Smooth", str(self.knots), ("domain",))

    @property
    def _learns(self) -> bool:
        return self.domain is None

    def _learnt(self, survey: Survey | None, columns: Sequence[int]) -> Term:
        if survey is None:
            if self.domain is None:
                raise _needs_rows(self, "domain")
            return self
        check_one_input("a smooth", len(columns))
        if self.domain is not None:
            survey.check_reaches(columns[0], self.domain)
        pinned = Smooth(self.knots, domain=self.domain or survey.range(columns[0]))
        return pinned._centred(pinned._totals(survey, columns[0]))

    def _totals(self, survey: Survey, column: int) -> Array:
        """Return the number of observations, and then the sum of each column over them."""
        layout = _orthofit.Layout(1, False, [{"inputs": [0], **self._parameters()}])
        return np.array([len(survey.observed), *survey.observed.column_sums(layout, column)])

    def _centred(self, totals: Array) -> "CentredSmooth":
        # NaN comes only from an input that the fit is about to refuse.
        means = np.nan_to_num(totals[1:] / max(totals[0], 1), posinf=0, neginf=0)
        return CentredSmooth(self.knots, domain=self.domain, means=tuple(means.tolist()))

    def _parameters(self) -> dict[str, Any]:
        return {"kind": "smooth", "knots": self.knots, "domain": self.domain, "means": ()}

    def _width(self, inputs: Inputs, x: Table | None) -> int:
        check_one_input("a smooth", inputs.width)
        return self.knots + 1

    def _names(self, inputs: Inputs, width: int) -> list[str]:
        return [f"smooth {j}" for j in range(1, width + 1)]

    def _core(self, inputs: Inputs, width: int) -> dict[str, Any]:
        return self._parameters()


@dataclass(frozen=True, repr=False)
class CentredSmooth(Smooth):
    """A smooth whose columns have lost their ``means``."""

    means: tuple[float, ...] = ()

    def _parameters(self) -> dict[str, Any]:
        return super()._parameters() | {"means": self.means}
