"""The exact fit of a table from `support.messy`, and the means to check a model against it."""

import pickle

import numpy as np
from numpy.linalg import norm

import orthofit as of
from support import messy
from support.hostile import pick
from support.regression import Regression

EPS = np.finfo(float).eps


class Truth(Regression):
    """The exact fit of a table, with the error that its rounding and its conditioning explain."""

    def __init__(self, table, l2=0, columns=lambda x: x):
        self.table = table = table.observed()
        super().__init__(columns(table.ideal), table.y, table.weights, l2)
        self.roots = np.sqrt(self.w.astype(float))
        held = columns(messy.rational(table.array))
        blur = norm((held - self.x).astype(float) * self.roots[:, None], axis=0)
        self.sizes = norm(self.x.astype(float) * self.roots[:, None], axis=0)
        varies = self.spreads > 0
        blur = np.max((blur + EPS * self.sizes)[varies] / self.spreads[varies], initial=0)
        self.tolerance = 100 * (blur + 10 * EPS) * self.cond
        self.size = norm(self.roots * table.y)
        terms = np.abs(self.coef[1:]) @ self.spreads
        self.slack = self.tolerance * (self.tss**0.5 + terms) + 100 * EPS * self.cond * self.size

    @property
    def is_clear(self):
        """Whether no direction is so near a column's noise that the rank is a matter of taste."""
        noise = [1e-6 if v.dtype == np.float32 else 2e-13 for v in self.table.x.values()]
        noise = np.array(noise) if len(noise) == len(self.sizes) else 2 * max(noise)
        varies = self.spreads > 0
        return (
            100 * self.cond * np.max((noise * self.sizes)[varies] / self.spreads[varies], initial=0)
            < 1
        )

    def check_values(self, fitted, label):
        gap = norm(self.roots * (fitted - self.predict(self.x)))
        assert gap <= self.slack, f"{label}: fitted values off by {gap:.1e} > {self.slack:.1e}"

    def check_slopes(self, slopes, label):
        gap = norm((slopes - self.coef[1:]) * self.spreads)
        # Where rounding hides a dependency, it tilts the line of best fits toward large columns.
        known = self.is_identified[1:]
        free = norm(self.coef[1:][~known]) * np.max(self.spreads[~known], initial=0)
        allowed = self.cond * self.slack + self.tolerance * free
        assert gap <= allowed, f"{label}: slopes off by {gap:.1e} > {allowed:.1e}"

    def check_fit(self, model, label, cov_type="classical"):
        assert (model.rank, model.nobs) == (self.rank, self.table.rows), (
            f"{label}: rank {model.rank}, not {self.rank}"
        )
        self.check_values(model.predict(self.table.x), label)
        assert abs(model.rss**0.5 - self.rss**0.5) <= self.slack, f"{label}: rss"
        if self.tss == 0:
            assert np.isnan(model.r2) and not model.coef[1:].any(), f"{label}: a constant"
        else:
            assert abs(model.r2 - 1 + self.rss / self.tss) <= 4 * self.slack / self.tss**0.5, (
                f"{label}: r2"
            )
        if cov_type is None or self.df == 0:
            return
        expected = self.stderr(cov_type)
        if cov_type != "classical" and model.rss:
            # A robust variance that is identically zero has not been estimated.
            expected = np.where(expected == 0, np.nan, expected)
        assert np.array_equal(np.isnan(model.stderr), np.isnan(expected)), (
            f"{label}: which errors are NaN"
        )
        unit = np.sqrt((self.influence**2 / self.w).sum(axis=1).astype(float))
        inflation = (
            1
            if cov_type != "HC3"
            else max((float(1 / (1 - h)) ** 2 for h in self.leverage if h < 1), default=1)
        )
        wrong = np.abs(model.stderr - expected) > 10 * inflation * (
            self.slack * unit + self.tolerance * expected
        )
        assert not wrong.any(), f"{label}: stderr"
        if (
            self.table.target == "exact"
            and self.rss**0.5 < EPS * self.size
            and self.tolerance < 1e-9
        ):
            is_zero = (np.abs(self.coef) < EPS * self.size * unit) & self.is_identified
            assert np.isnan(model.pvalues[is_zero]).all(), f"{label}: a zero has a p-value"


def clear_table(rng, l2=0, columns=lambda x: x, **options):
    while True:
        table = messy.table(rng, **options)
        truth = Truth(table, l2, columns)
        if truth.is_clear and (not l2 or Truth(table, 0, columns).is_clear):
            return table, truth


def chunks(rng, table):
    cuts = np.sort(rng.integers(table.rows + 1, size=pick(rng, 1, 2, 6)))
    return [table.take(rows) for rows in np.split(np.arange(table.rows), cuts)]


def streamed(rng, table, **options):
    total = of.Accumulator(**options)
    for chunk in chunks(rng, table):
        part = pick(rng, total, of.Accumulator(**options))
        part.add(chunk.held(rng), chunk.y, chunk.weights, missing="drop")
        total = pickle.loads(pickle.dumps(total if part is total else total.merge(part)))
    return total


def check_estimator(model, truth, label):
    coef = np.append(model.intercept_, model.coef_)
    design = np.column_stack([np.ones(truth.table.rows), truth.table.array])
    # Results are rounded to float32 if every column is.
    rounding = 4 * np.finfo(coef.dtype).eps * norm(truth.roots * (np.abs(design) @ np.abs(coef)))
    gap = norm(truth.roots * (design @ coef - truth.predict(truth.x)))
    assert gap <= truth.slack + rounding, f"{label}: off by {gap:.1e}"
