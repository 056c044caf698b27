"""Reads the arguments that say how rows are related, such as ``absorb`` and ``cluster``."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orthofit._input.data import Data
from orthofit._input.factors import Factor, as_codes, read_factors
from orthofit._input.keys import Keys
from orthofit._input.numbers import TIMES
from orthofit._input.panel import Panel
from orthofit._input.periods import steps_of
from orthofit._input.sample import Sample, Structure, as_matrix, read_columns
from orthofit._input.tables import Table, check_aligned
from orthofit._input.uncertainties import read_sigma_x

_MOST_NAMES = 16
"""Only this many entries of a list are taken for names, since it may be every row's label."""


class Relations(NamedTuple):
    """The arguments that relate rows to each other, as the user gave them to `fit` or `fit_by`."""

    absorb: Any = None
    cluster: Any = None
    time: Any = None
    sigma: Any = None
    by: Any = None
    panel: Any = None
    """A formula, whose lags need it first, puts a `Panel` here that has been read already."""
    sigma_x: Any = None

    @property
    def names(self) -> list[str]:
        """The strings in these arguments that may name columns of ``data``.

        A product such as ``"a:b"`` is listed whole, and then part by part.
        """
        names = []
        for argument in self:
            entries = argument[:_MOST_NAMES] if isinstance(argument, (list, tuple)) else [argument]
            for entry in argument.values() if isinstance(argument, dict) else entries:
                if isinstance(entry, str):
                    names += [entry, *entry.split(":")]
        return names

    def added_to(
        self, sample: Sample, data: Data | None, absorbed: Sequence[Factor] = (), **beside: Any
    ) -> Sample:
        """Return the sample with these relations between its rows.

        ``absorbed`` are the factors that a formula absorbs. ``beside`` holds the user's other
        arguments that have the same rows, by name, and pandas indexes must agree with theirs.
        """
        if not absorbed and all(argument is None for argument in self):
            return sample
        rows = sample.x.rows

        def read_numbers(value: Any, role: str) -> Table:
            if data is not None:
                value = data.pick(value)
            check_aligned(**beside, **{role: value})
            if role == "sigma" and (np.isscalar(value) or getattr(value, "ndim", 1) == 0):
                value = value * np.ones(rows, float)
            table = read_columns(value, role, any_axes=role == "sigma")
            if table.rows != rows:
                raise ValueError(f"x has {rows} rows, but {role} has {table.rows}")
            return table

        weights = sample.weights
        covariance = None
        if self.sigma is not None:
            sigma = read_numbers(self.sigma, "sigma")
            _check_sigma_units(sigma, sample.y)
            if _is_covariance(sigma, sample.y):
                covariance = sigma
            else:
                sigma.check_order(sample.y, "sigma")
                weights = weights_of(sigma)

        factors = [*absorbed, *read_factors(self.absorb, "absorb", rows, data, **beside)]
        factor_names = [factor.name for factor in factors]
        if len(set(factor_names)) < len(factors):
            raise ValueError(f"an absorbed factor's name comes twice: {factor_names}")
        clusters = read_factors(self.cluster, "cluster", rows, data, **beside)
        time = None if self.time is None else steps_of(read_numbers(self.time, "time"))[0]
        structure = Structure(
            absorb=as_codes(factors, rows),
            cluster=as_codes(clusters, rows),
            time=time,
            covariance=covariance,
            factors=tuple(factors),
        )
        if self.panel is not None:
            panel = self.panel
            if not isinstance(panel, Panel):
                panel = Panel.read(panel, rows, data, **beside)
            structure = structure._replace(unit=panel.unit, time=panel.time)
            if sample.missing == "raise" and not panel.is_complete:
                sample._replace(structure=structure).refuse_missing(roles=("unit", "time"))
        if self.sigma_x is not None:
            sigma_x = read_sigma_x(self.sigma_x, sample.x, data, beside)
            structure = structure._replace(sigma_x=sigma_x)
        if self.by is not None:
            keys = Keys.read(self.by, rows, data, **beside)
            structure = structure._replace(by=as_codes([keys.factor], rows), keys=keys)
        weights_role = "weights" if self.sigma is None else "sigma"
        return sample._replace(weights=weights, structure=structure, weights_role=weights_role)


def _check_sigma_units(sigma: Table, y: Table) -> None:
    """Refuse a ``sigma`` whose physical unit is not that of its target."""
    for j in range(y.width):
        sigma_unit = sigma.units.get(min(j, sigma.width - 1))
        y_unit = y.units.get(j)
        if sigma_unit and y_unit and sigma_unit != y_unit and sigma_unit not in TIMES:
            raise ValueError(
                f"sigma holds {sigma_unit}, but y holds {y_unit}; convert it, or give plain numbers"
            )


def _is_covariance(sigma: Table, y: Table) -> bool:
    """Whether ``sigma`` is the covariance of the rows, and not their standard deviations.

    A ``sigma`` that could be either, or is neither, is refused.
    """
    rows = sigma.rows
    if sigma.axes:
        return False
    if y.axes and sigma.width == rows > 1:
        return True
    if sigma.width == rows == y.width > 1 and _is_symmetric(sigma):
        raise ValueError(
            "y is square and sigma is symmetric, so it may be a covariance or a "
            "standard deviation for each entry; fit the targets in two parts"
        )
    if sigma.is_vector or (sigma.width in (1, y.width) and rows > 1):
        return False
    if sigma.width == rows:
        return True
    raise ValueError(
        f"sigma must be a standard deviation for each of the {rows} rows or for "
        f"each entry of y, or the covariance of the rows, not {rows} x {sigma.width}"
    )


def _is_symmetric(table: Table) -> bool:
    """Whether a square table is symmetric, other than by having all its entries equal."""
    matrix = as_matrix(table)
    return np.allclose(matrix, matrix.T, rtol=1e-6, atol=0) and np.ptp(matrix) > 0


def weights_of(sigma: Table) -> Table:
    """Return the weights ``1 / sigma**2`` for a table of standard deviations."""
    is_one_array = len(sigma.parts) == len(sigma.parts[0]) == 1
    entries = sigma.parts[0][0] if is_one_array else as_matrix(sigma)
    deviations = np.asarray(entries, np.float64).reshape(sigma.rows, sigma.width)
    is_out_of_range = (deviations < 1e-153) | ((deviations > 1e153) & (deviations < np.inf))
    if is_out_of_range.any():
        row, column = np.argwhere(is_out_of_range)[0]
        raise ValueError(
            "sigma must be above zero, with a square that float64 holds, "
            f"but row {row} has {deviations[row, column]:g}"
        )
    variances = deviations * deviations
    return sigma._replace(parts=[[np.reciprocal(variances, out=variances)]], units={})
