"""Reads the arguments that say how rows are related: ``absorb``, ``cluster`` and their kin."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.arrays import Array
from orthofit._input.data import Data
from orthofit._input.factors import Factor, as_codes, read_factors
from orthofit._input.keys import Keys
from orthofit._input.numbers import MICROSECONDS_A_DAY, TIMES
from orthofit._input.sample import Sample, Structure, as_matrix, read_columns
from orthofit._input.tables import Table, check_aligned

_WEEK, _MONTH = 7 * MICROSECONDS_A_DAY, 30.436875 * MICROSECONDS_A_DAY


class Relations(NamedTuple):
    absorb: Any = None
    cluster: Any = None
    time: Any = None
    sigma: Any = None
    by: Any = None

    @property
    def names(self) -> list[str]:
        """Those that may be columns of ``data``."""
        given = (
            one for own in self for one in (own[:16] if isinstance(own, (list, tuple)) else [own])
        )
        return [name for one in given if isinstance(one, str) for name in (one, *one.split(":"))]

    def added_to(
        self, sample: Sample, data: Data | None, absorbed: Sequence[Factor] = (), **beside: Any
    ) -> Sample:
        """Return the sample with these relations between its rows.

        ``absorbed`` are a formula's factors. ``beside`` are the user's objects with the same rows.
        """
        if not absorbed and all(each is None for each in self):
            return sample
        rows, weights, covariance = sample.x.rows, sample.weights, None

        def read(value: Any, role: str) -> Table:
            value = value if data is None else data.pick(value)
            check_aligned(**beside, **{role: value})
            is_number = role == "sigma" and (np.isscalar(value) or getattr(value, "ndim", 1) == 0)
            table = read_columns(value * np.ones(rows) if is_number else value, role)
            if table.rows != rows:
                raise ValueError(f"x has {rows} rows, but {role} has {table.rows}")
            return table

        if self.sigma is not None:
            sigma = read(self.sigma, "sigma")
            for j in range(sample.y.width):
                own, of_y = sigma.units.get(min(j, sigma.width - 1)), sample.y.units.get(j)
                if own and of_y and own != of_y and own not in TIMES:
                    raise ValueError(
                        f"sigma holds {own}, but y holds {of_y}; convert it, or give plain numbers"
                    )
            if sigma.width == rows == sample.y.width > 1 and _is_symmetric(sigma):
                raise ValueError(
                    "y is square and sigma is symmetric, so it may be a covariance or a "
                    "standard deviation for each entry; fit the targets in two parts"
                )
            if sigma.is_vector or (sigma.width in (1, sample.y.width) and rows > 1):
                sigma.check_order(sample.y, "sigma")
                weights = _weights_of(sigma)
            elif sigma.width == rows:
                covariance = sigma
            else:
                raise ValueError(
                    f"sigma must be a standard deviation for each of the {rows} rows or for "
                    f"each entry of y, or the covariance of the rows, not {rows} x {sigma.width}"
                )
        factors = [*absorbed, *read_factors(self.absorb, "absorb", rows, data, **beside)]
        if len({each.name for each in factors}) < len(factors):
            raise ValueError(
                f"an absorbed factor's name comes twice: {[each.name for each in factors]}"
            )
        if factors and covariance is not None:
            raise ValueError(
                "fixed effects cannot be absorbed under a covariance sigma; put them in C()"
            )
        clusters = as_codes(read_factors(self.cluster, "cluster", rows, data, **beside), rows)
        time = None if self.time is None else _steps_of(read(self.time, "time"))
        structure = Structure(as_codes(factors, rows), clusters, time, covariance, tuple(factors))
        if self.by is not None:
            keys = Keys.read(self.by, rows, data, **beside)
            structure = structure._replace(by=as_codes([keys.factor], rows), keys=keys)
        role = "weights" if self.sigma is None else "sigma"
        return sample._replace(weights=weights, structure=structure, weights_role=role)


def _is_symmetric(table: Table) -> bool:
    matrix = as_matrix(table)
    return np.allclose(matrix, matrix.T, 1e-6, 0) and np.ptp(matrix) > 0


def _weights_of(sigma: Table) -> Table:
    is_whole = len(sigma.parts) == len(sigma.parts[0]) == 1
    deviations = np.asarray(
        sigma.parts[0][0] if is_whole else as_matrix(sigma), np.float64
    ).reshape(sigma.rows, sigma.width)
    if (is_wrong := (deviations < 1e-153) | ((deviations > 1e153) & (deviations < np.inf))).any():
        wrong = np.argwhere(is_wrong)
        raise ValueError(
            "sigma must be above zero, with a square that float64 holds, "
            f"but row {wrong[0, 0]} has {deviations[tuple(wrong[0])]:g}"
        )
    weights = deviations * deviations
    return sigma._replace(parts=[[np.reciprocal(weights, out=weights)]], units={})


def _steps_of(time: Table) -> Table:
    """Count times in the longest step that divides all their differences."""
    if time.width != 1:
        raise ValueError(f"time must be one column, not {time.width}")
    values = as_matrix(time)[:, 0]
    known = values[is_known := np.isfinite(values)]
    if time.times:
        ticks = _periods_of(known)
    elif (wrong := (known % 1 != 0) | (abs(known) > 2**62)).any():
        raise ValueError(
            f"time must be whole numbers or dates, but it holds {known[wrong.argmax()]:g}"
        )
    else:
        is_whole = all(chunk.dtype.kind in "iu" for chunk in time.parts[0])
        ticks = (np.concatenate(time.parts[0]).ravel() if is_whole else known).astype(np.int64)
    ticks -= ticks.min() if len(ticks) else 0
    values[is_known] = ticks // (np.gcd.reduce(ticks) or 1)
    return time._replace(parts=[[values]], units={})


def _periods_of(days: Array) -> Array:
    """Number dates by their period.

    Holidays, summer time and the lengths of months may make the periods uneven.
    """
    ticks = np.round(days * MICROSECONDS_A_DAY).astype(np.int64)
    distinct, places = np.unique(ticks, return_inverse=True)
    if not len(gaps := np.diff(distinct)):
        return places
    step = float(gaps.min())
    if step != np.gcd.reduce(gaps):
        step = gaps[gaps < 1.5 * step].mean()
        # A long gap must come out whole too.
        for unit in (_MONTH / 2, _WEEK, MICROSECONDS_A_DAY):
            if abs(step / unit - (count := round(step / unit))) < 0.05 * min(count, 4):
                step = count * unit
                break
    periods = np.round(gaps / step)
    if (abs(gaps / step - periods) > 0.3).any() or not periods.all():
        raise ValueError(
            "time is not on a regular step; round it, or give the number of each period"
        )
    return np.append(0, periods.cumsum()).astype(np.int64)[places]
