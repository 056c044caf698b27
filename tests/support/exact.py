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


def correct_digits(values, certified):
    """Correct decimal digits in the worst of `values`: NIST's log relative error."""
    worst = max(
        abs(Fraction(float(value)) / truth - 1)
        for value, truth in zip(values, certified, strict=True)
    )
    return min(CERTIFIED_DIGITS, -math.log10(worst)) if worst else CERTIFIED_DIGITS


def _integers(values):
    """Python integers, and the unit that turns them back into `values`."""
    ratios = [value.as_integer_ratio() for value in values.astype(float).ravel().tolist()]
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
