"""Least squares in rational arithmetic, taking each float as the number it exactly is."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

CERTIFIED_DIGITS = 15


@dataclass(frozen=True)
class Exact:
    """The shortest minimiser. For a complex problem `parts` is real parts, then imaginary."""

    parts: list
    rank: int
    rss: Fraction
    is_complex: bool

    @property
    def x(self):
        """The solution, correctly rounded."""
        return self._rounded(self.parts)

    def error_of(self, x, scales=1.0):
        """The true relative error of `x` in the 2-norm, each entry weighted by its scale."""
        given = np.concatenate([x.real, x.imag]) if self.is_complex else x
        gaps = [Fraction(float(g)) - p for g, p in zip(given, self.parts, strict=True)]
        size = math.hypot(*np.abs(scales * self.x))
        return math.hypot(*np.abs(scales * self._rounded(gaps))) / size

    def length(self, scales):
        """The 2-norm of the solution with each entry times its scale, as a fraction."""
        return Fraction(math.hypot(*np.abs(scales * self.x)))

    def _rounded(self, parts):
        values = np.array([float(part) for part in parts])
        half = len(values) // 2
        return values[:half] + 1j * values[half:] if self.is_complex else values


def exact_lstsq(a, b, *, weights=None, l2=0.0):
    """The shortest x that minimises sum(weights * |a x - b|^2) + sum(l2 * |x|^2); b is 1-D."""
    a, b = np.asarray(a), np.asarray(b)
    weights = np.ones(len(a)) if weights is None else np.asarray(weights)
    l2 = np.broadcast_to(l2, a.shape[1])
    is_complex = np.iscomplexobj(a) or np.iscomplexobj(b)
    if is_complex:
        a = np.block([[a.real, -a.imag], [a.imag, a.real]])
        b, weights, l2 = np.concatenate([b.real, b.imag]), np.tile(weights, 2), np.tile(l2, 2)

    # The long sums run over integers, which is far quicker than over fractions.
    table, unit = _integers(np.column_stack([a, b]))
    counts, count_unit = _integers(weights)
    moments = ((table.T * counts) @ table) * (unit * unit * count_unit)
    gram, right = moments[:-1, :-1], moments[:-1, -1]
    penalised = gram + np.diag([Fraction(float(penalty)) for penalty in l2])

    x, rank = _any_solution(penalised, right)
    if rank < len(x):
        # The shortest solution is the one in the range of the symmetric matrix.
        x = penalised @ _any_solution(penalised @ penalised, right)[0]
    rss = moments[-1, -1] - 2 * (x @ right) + x @ gram @ x
    return Exact(list(x), rank // 2 if is_complex else rank, rss, is_complex)


class Refiner:
    """Solves a real problem of full rank to 30 digits, where elimination would take too long.

    Each step takes the gradient in exact arithmetic, and a correction from a rounded triangle.
    """

    def __init__(self, a, *, weights=None, l2=0.0):
        a = np.asarray(a, float)
        weights = np.ones(len(a)) if weights is None else np.asarray(weights, float)
        l2 = np.broadcast_to(l2, a.shape[1]).astype(float)
        stacked = np.vstack([a * np.sqrt(weights)[:, None], np.diag(np.sqrt(l2))])
        self.lengths = np.hypot.reduce(stacked, axis=0)
        """The norms of the weighted columns, with their penalties."""
        self._triangle = np.linalg.qr(stacked / self.lengths, mode="r")
        self.cond = np.linalg.cond(self._triangle)
        self._a, self._weights, self._l2 = _integers(a), _integers(weights), _fractions(l2)

    def unit_stderr(self):
        """The standard errors for a noise of 1, with the accuracy of a QR factorisation."""
        return np.linalg.norm(np.linalg.inv(self._triangle), axis=1) / self.lengths

    def solve(self, b):
        """Return the `Exact` solution for a 1-D `b`."""
        (a, a_unit), (weights, weight_unit) = self._a, self._weights
        b, b_unit = _integers(np.asarray(b))
        inverse = np.linalg.inv(self._triangle)
        x, size, length = _fractions(np.zeros(a.shape[1])), math.inf, 0.0
        for _ in range(30):
            whole_x, x_unit = _whole(x)
            unit = min(a_unit * x_unit, b_unit)
            residual = b * int(b_unit / unit) - (a @ whole_x) * int(a_unit * x_unit / unit)
            if size <= 1e-30 * length:
                rss = (weights * residual) @ residual * (weight_unit * unit * unit)
                return Exact(list(x), len(x), rss, False)
            gradient = (weights * residual) @ a * (weight_unit * unit * a_unit) - self._l2 * x
            step = inverse @ (inverse.T @ (gradient / _fractions(self.lengths)).astype(float))
            x = x + _fractions(step / self.lengths)
            size = math.hypot(*step)
            length = max(length, size)
        raise ArithmeticError(f"refinement does not converge at condition {self.cond:.0e}")


def correct_digits(values, certified):
    """Correct decimal digits in the worst of `values`: NIST's log relative error."""
    worst = max(
        abs(Fraction(float(value)) / truth - 1)
        for value, truth in zip(values, certified, strict=True)
    )
    return min(CERTIFIED_DIGITS, -math.log10(worst)) if worst else CERTIFIED_DIGITS


def _integers(values):
    """Python integers, and the unit that turns them back into `values`."""
    return _whole(values.astype(float))


def _fractions(values):
    return np.array([Fraction(value) for value in values.tolist()], dtype=object)


def _whole(values):
    """`_integers` for floats, or for fractions whose denominators are powers of two."""
    ratios = [value.as_integer_ratio() for value in values.ravel().tolist()]
    common = max(denominator for _, denominator in ratios)
    scaled = [numerator * (common // denominator) for numerator, denominator in ratios]
    return np.array(scaled, dtype=object).reshape(values.shape), Fraction(1, common)


def _any_solution(matrix, right):
    """Gauss-Jordan on a consistent square system: one solution, and the rank."""
    rows = np.column_stack([matrix, right])
    size = len(rows)
    pivots = []
    for column in range(size):
        top = len(pivots)
        found = next((i for i in range(top, size) if rows[i, column]), None)
        if found is None:
            continue
        rows[[top, found]] = rows[[found, top]]
        rows[top] = rows[top] / rows[top, column]
        for i in range(size):
            if i != top and rows[i, column]:
                rows[i] = rows[i] - rows[top] * rows[i, column]
        pivots.append(column)
    x = np.full(size, Fraction(0), dtype=object)
    x[pivots] = rows[: len(pivots), -1]
    return x, len(pivots)
