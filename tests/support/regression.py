"""A regression with an intercept in rational arithmetic, with all that is said about it."""

from fractions import Fraction
from functools import cached_property

import numpy as np

from support.messy import rational


def generalised_inverse(gram):
    """Of a symmetric matrix, by sweeping: it, the pivots, and what the others are of the pivots."""
    n = len(gram)
    rows = np.hstack([gram, np.eye(n, dtype=int)]) + Fraction(0)
    pivots = []
    for j in range(n):
        if rows[j, j]:
            rows[j] /= rows[j, j]
            for i in set(range(n)) - {j}:
                rows[i] -= rows[j] * rows[i, j]
            pivots.append(j)
    inverse = np.zeros((n, n), object)
    inverse[pivots] = rows[pivots, n:]
    null = np.eye(n, dtype=int) + Fraction(0)
    null[pivots] -= rows[pivots, :n]
    return inverse, pivots, np.delete(null, pivots, axis=1)


class Regression:
    """Of `y` on the fractions `x`. The slopes are the shortest that minimise the penalised loss."""

    def __init__(self, x, y, weights=None, l2=0):
        self.w = rational(np.ones(len(y)) if weights is None else weights)
        self.x, self.y = x, rational(y)
        self.means = self.w @ x / self.w.sum()
        self.centred, level = x - self.means, self.w @ self.y / self.w.sum()
        gram = self.centred.T * self.w @ self.centred
        ridge = np.eye(len(gram), dtype=int) * Fraction(l2)
        self.inverse, self.pivots, self.null = generalised_inverse(gram + ridge)
        slopes = self.inverse @ (self.centred.T * self.w @ self.y)
        if self.null.size:
            slopes -= (
                self.null @ generalised_inverse(self.null.T @ self.null)[0] @ self.null.T @ slopes
            )
        self.exact_coef = np.append(level - self.means @ slopes, slopes)
        self.residuals = self.y - level - self.centred @ slopes
        self.rank = 1 + len(self.pivots)
        self.edf = float(1 + np.trace(self.inverse @ gram))
        self.rss = float(self.w @ self.residuals**2)
        self.tss = float(self.w @ (self.y - level) ** 2)
        self.df = len(y) - self.rank

    @property
    def coef(self):
        return self.exact_coef.astype(float)

    def predict(self, x):
        return (self.exact_coef[0] + x @ self.exact_coef[1:]).astype(float)

    @property
    def is_identified(self):
        """For each coefficient."""
        return ~np.vstack([self.means @ self.null, self.null]).astype(bool).any(axis=1)

    @cached_property
    def influence(self):
        """How each coefficient moves with each target."""
        slopes = self.inverse @ self.centred.T * self.w
        return np.vstack([self.w / self.w.sum() - self.means @ slopes, slopes])

    @cached_property
    def leverage(self):
        return self.influence[0] + (self.x * self.influence[1:].T).sum(axis=1)

    def stderr(self, cov_type="classical"):
        """NaN where a coefficient is not identified, or rests on a row of leverage 1 under HC3."""
        unknown = ~self.is_identified
        if cov_type == "classical":
            variances = Fraction(self.rss) / self.df / self.w
        else:
            alone = (self.leverage == 1) & (cov_type == "HC3")
            slack = np.where(alone | (cov_type == "HC0"), 1, 1 - self.leverage)
            variances = (self.residuals / slack) ** 2
            shares = self.influence**2 / self.w
            unknown |= shares[:, alone].sum(axis=1) > Fraction(1, 10**10) * shares.sum(axis=1)
        return np.where(unknown, np.nan, np.sqrt((self.influence**2 @ variances).astype(float)))

    @cached_property
    def spreads(self):
        """The weighted norm of each centred column."""
        return np.sqrt((self.w @ self.centred**2).astype(float))

    @cached_property
    def cond(self):
        """Of the independent columns, centred and of unit length."""
        if not self.pivots:
            return 1.0
        columns = (
            self.centred[:, self.pivots].astype(float) * np.sqrt(self.w.astype(float))[:, None]
        )
        return np.linalg.cond(columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300))
