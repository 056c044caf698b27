"""Tables as people hold them, through every entry point; see `support.rounds`.

Each must give the rank, the fit and the statistics of exact arithmetic, a linear program or an
optimality certificate. A refusal is a failure.
"""

import itertools
import pickle
from dataclasses import replace
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.linalg import norm
from scipy.optimize import linprog

import orthofit as of
import orthofit.dask
import orthofit.scipy
from orthofit import sklearn as estimators
from support import messy, panels
from support.hostile import pick
from support.optimality import certify
from support.regression import Regression
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CHECKS = []
EPS = np.finfo(float).eps


def check(function):
    CHECKS.append(function)
    return function


class Truth(Regression):
    """Of a table's observations, with the error that its rounding and its conditioning explain."""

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


@check
def fit_is_exact(rng):
    table, truth = clear_table(rng)
    cov_type = pick(rng, "classical", "classical", "HC0", "HC3")
    model = of.fit(
        table.held(rng), table.y, weights=table.weights, missing="drop", cov_type=cov_type
    )
    truth.check_fit(pickle.loads(pickle.dumps(model)), "fit", cov_type)
    truth.check_slopes(model.coef[1:], "fit")
    if truth.df and cov_type != "HC3":
        assert np.isfinite(model.predict_interval(truth.table.x)).all(), "an interval of the data"


@check
def many_rows_change_nothing(rng):
    table, truth = clear_table(rng)
    copies = pick(rng, 150, 1000)
    rows = pick(rng, np.repeat, np.tile)(np.arange(table.rows), copies)
    x = {name: values[rows] for name, values in table.x.items()}
    weights = (np.ones(table.rows) if table.weights is None else table.weights)[rows] / copies
    stream = of.Accumulator()
    for part in np.array_split(np.arange(len(rows)), 3):
        stream.add(
            {name: v[part] for name, v in x.items()}, table.y[rows][part], weights[part], "drop"
        )
    for label, model in (
        ("fit", of.fit(x, table.y[rows], weights=weights, missing="drop")),
        ("stream", stream.fit()),
    ):
        assert model.rank == truth.rank, f"{label}: rank {model.rank}, not {truth.rank}"
        truth.check_values(model.predict(truth.table.x), label)
        assert np.isnan(model.r2) == (truth.tss == 0), f"{label}: r2"


@check
def streams_are_exact(rng):
    table, truth = clear_table(rng)
    model = streamed(rng, table).fit()
    truth.check_fit(model, "Accumulator")
    truth.check_slopes(model.coef[1:], "Accumulator")
    if rng.random() < 0.25:
        weights = 1.0 if table.weights is None else table.weights
        frame = dd.from_pandas(pd.DataFrame(table.x).assign(y=table.y, w=weights), npartitions=3)
        model = orthofit.dask.fit(
            frame[list(table.x)], frame.y, weights=frame.w, missing="drop", scheduler="sync"
        )
        truth.check_fit(model, "Dask")


def quadratic(x):
    pairs = itertools.combinations_with_replacement(x.T, 2)
    return np.column_stack([x, *(a * b for a, b in pairs)])


@check
def polynomials_are_exact(rng):
    kinds = [
        messy.exclusive,
        messy.count,
        messy.rare,
        messy.skewed,
        messy.constant,
        messy.dummies,
        messy.shares,
    ]
    table, truth = clear_table(rng, columns=quadratic, makers=(1, 3), rows=(40,), only=kinds)
    model = of.fit(
        table.held(rng), table.y, basis=of.Polynomial(2), weights=table.weights, missing="drop"
    )
    truth.check_fit(model, "fit", None)
    truth.check_fit(streamed(rng, table, basis=of.Polynomial(2)).fit(), "Accumulator", None)


@check
def formulas_are_exact(rng):
    """With levels, and their products with the first column."""
    while True:
        table = messy.table(rng, makers=(1, 3), rows=(60,))
        labels = pick(rng, np.sort, np.asarray)(rng.choice(list("abcd"), table.rows))
        seen = table.is_complete & (True if table.weights is None else table.weights > 0)
        dummies = np.equal.outer(labels[seen], np.unique(labels[seen])[1:]).astype(int)
        truth = Truth(table, 0, lambda x, d=dummies: np.hstack([x, d, d * x[:, :1]]))
        if truth.is_clear and table.x[first := next(iter(table.x))].dtype != bool:
            break
    copies = pick(rng, 1, 100)
    weights = (np.ones(table.rows) if table.weights is None else table.weights) / copies
    columns = table.x | {"g": labels, "y": table.y, "w": weights}
    whole = replace(table, x={name: np.tile(values, copies) for name, values in columns.items()})
    formula = f"y ~ {' + '.join(table.x)} + g + g:{first}"
    stream = of.Accumulator(formula)
    for rows in np.array_split(np.arange(copies * table.rows), 3):
        part = replace(whole, x={name: values[rows] for name, values in whole.x.items()})
        stream.add(data=part.held(rng), weights="w", missing="drop")
    fitted = of.fit(formula, data=whole.held(rng), weights="w", missing="drop")
    for label, model in (("fit", fitted), ("Accumulator", stream.fit())):
        assert model.rank == truth.rank, f"{label}: rank {model.rank}, not {truth.rank}"
        truth.check_values(model.predict(truth.table.x | {"g": labels[seen]}), label)


@check
def fixed_effects_are_exact(rng):
    while True:
        table = messy.table(rng, makers=(1, 4), rows=(60,))
        factors = [
            pick(rng, np.sort, np.asarray)(rng.integers(4, size=60)) for _ in range(pick(rng, 1, 2))
        ]
        seen = table.is_complete & (True if table.weights is None else table.weights > 0)
        d = np.hstack([panels.dummies(own[seen])[:, 1:] for own in factors]).astype(int)
        truth = Truth(table, 0, lambda x, d=d: np.hstack([x, d]))
        if truth.is_clear and (panels.without_singletons(factors, seen) == seen).all():
            break
    cov_type, count = pick(rng, "classical", "HC0"), len(table.x)
    model = of.fit(
        table.held(rng),
        table.y,
        absorb=factors,
        weights=table.weights,
        missing="drop",
        cov_type=cov_type,
    )
    assert model.edf == truth.rank, f"rank {model.edf}, not {truth.rank}"
    truth.check_values(model.predict(truth.table.x, absorb=[own[seen] for own in factors]), "fit")
    expected = truth.stderr(cov_type)[1 : 1 + count]
    assert np.array_equal(np.isnan(model.stderr), np.isnan(expected)), "which errors are NaN"
    unit = np.sqrt((truth.influence[1 : 1 + count] ** 2 / truth.w).sum(axis=1).astype(float))
    assert not (
        abs(model.stderr - expected) > 10 * (truth.slack * unit + truth.tolerance * expected)
    ).any(), "stderr"


@check
def related_errors_are_exact(rng):
    table, truth = clear_table(rng, rows=(25, 60))
    seen = table.is_complete & (True if table.weights is None else table.weights > 0)
    time, labels, m = rng.permutation(table.rows), np.arange(table.rows) % 5, int(seen.sum())
    scores = truth.influence * truth.residuals
    deviations = np.where(seen, 1.0 if table.weights is None else table.weights, 1.0) ** -0.5
    options, kernel = pick(
        rng,
        ({"cluster": labels}, np.equal.outer(labels, labels) * Fraction(5 * (m - 1), 4 * truth.df)),
        (
            {"cov_type": "HAC", "lags": 3, "time": time},
            messy.rational(np.maximum(1 - abs(time[:, None] - time) / 4, 0)),
        ),
        ({"sigma": pick(rng, deviations, np.diag(deviations**2))}, None),
    )
    unit = np.sqrt((truth.influence**2 / truth.w).sum(axis=1).astype(float))
    if kernel is None:
        expected, model = (
            unit,
            of.fit(table.held(rng), np.where(seen, table.y, np.nan), missing="drop", **options),
        )
    else:
        expected = np.sqrt((scores @ kernel[np.ix_(seen, seen)] * scores).sum(axis=1).astype(float))
        model = of.fit(table.held(rng), table.y, weights=table.weights, missing="drop", **options)
    truth.check_fit(model, "fit", None)
    assert np.array_equal(np.isnan(model.stderr), ~truth.is_identified), "which errors are NaN"
    assert not (
        abs(model.stderr - expected) > 10 * (truth.slack * unit + truth.tolerance * expected)
    ).any(), "stderr"


def check_one_of_many(fits, index, truth, label):
    assert (fits.rank[index], fits.nobs[index]) == (truth.rank, truth.table.rows), f"{label}: rank"
    known = truth.is_identified
    assert np.array_equal(np.isnan(fits.coef[index]), ~known), f"{label}: which are NaN"
    unit = np.sqrt((truth.influence**2 / truth.w).sum(axis=1).astype(float))
    allowed = truth.slack * unit + 4 * EPS * abs(truth.coef)
    assert (abs(fits.coef[index] - truth.coef) <= 10 * allowed)[known].all(), f"{label}: coef"
    assert abs(fits.rss[index] ** 0.5 - truth.rss**0.5) <= truth.slack, f"{label}: rss"
    assert np.isnan(fits.r2[index]) == (truth.tss == 0), f"{label}: r2"
    if truth.df:
        expected = truth.stderr()
        assert (abs(fits.stderr[index] - expected) <= 10 * (allowed + truth.tolerance * expected))[
            known
        ].all(), f"{label}: stderr"


@check
def many_fits_are_exact(rng):
    table, _ = clear_table(rng, rows=(25, 60))
    window, by = pick(rng, 6, 12, 25), rng.integers(3, size=table.rows)
    options = {"weights": table.weights, "missing": "drop", "min_obs": 1}
    windows, groups = (
        of.rolling(table.held(rng), table.y, window, **options),
        of.fit_by(table.held(rng), table.y, by, **options),
    )
    parts = [
        (windows, end, np.arange(max(0, end + 1 - window), end + 1), "rolling")
        for end in rng.integers(table.rows, size=3)
    ]
    for fits, index, rows, label in [*parts, (groups, 0, np.flatnonzero(by == by.min()), "fit_by")]:
        if table.take(rows).observed().rows and (truth := Truth(table.take(rows))).is_clear:
            check_one_of_many(fits, index, truth, label)
            if label == "fit_by":
                is_seen = table.is_complete & (True if table.weights is None else table.weights > 0)
                truth.check_values(fits.fitted[rows[is_seen[rows]]], label)


@check
def targets_with_their_own_gaps_are_exact(rng):
    table, _ = clear_table(rng, rows=(25, 60))
    y = np.where(rng.random((table.rows, 20)) < 0.15, np.nan, table.y[:, None])
    model = of.fit(table.held(rng), y, weights=table.weights, missing="drop")
    if (truth := Truth(replace(table, y=y[:, 3]))).is_clear:
        assert model.rank[3] == truth.rank, f"rank {model.rank[3]}, not {truth.rank}"
        truth.check_values(model.predict(truth.table.x)[:, 3], "fit")
        if truth.rank == Truth(replace(table, y=np.zeros(table.rows))).rank:
            truth.check_slopes(model.coef[1:, 3], "fit")
        else:
            assert np.isnan(model.coef[:, 3]).any(), "what its gaps leave unidentified is NaN"


@check
def solvers_are_exact(rng):
    table, truth = clear_table(rng, gaps=False)
    frame, seen = pd.DataFrame({"one": 1, **table.x}), truth.table
    design = np.column_stack([np.ones(seen.rows), seen.array])
    found = of.solve(
        pick(rng, frame, pd.DataFrame(frame).convert_dtypes()), table.y, weights=table.weights
    )
    assert found.rank == truth.rank, f"solve: rank {found.rank}, not {truth.rank}"
    # With no intercept to spare, the shortest solution may have far larger terms.
    slack = truth.slack + truth.tolerance * np.abs(found.x[1:]) @ truth.spreads
    slack += 100 * EPS * norm(truth.roots * (np.abs(design) @ np.abs(found.x)))
    assert norm(truth.roots * (design @ found.x - truth.predict(truth.x))) <= slack, "solve"

    if all(values.dtype != np.float32 for values in table.x.values()):
        a, b = design * truth.roots[:, None], seen.y * truth.roots
        numpy = np.linalg.lstsq(a, b)
        assert numpy[2] <= of.matrix_rank(a) <= truth.rank, "matrix_rank"
        for label, x in (("lstsq", of.lstsq(a, b)[0]), ("pinv", of.pinv(a) @ b)):
            rounding = 100 * EPS * norm(np.abs(a) @ (np.abs(of.pinv(a)) @ np.abs(b)))
            assert norm(a @ x - b) <= norm(a @ numpy[0] - b) + slack + rounding, label
        assert norm(of.project(a, b) - b) <= norm(a @ numpy[0] - b) + slack, "project"


@check
def ridge_is_exact(rng):
    l2 = pick(rng, 0.01, 1.0, 300.0)
    table, truth = clear_table(rng, l2)
    truth.tolerance = max(truth.tolerance, 1e-9)
    # A penalty takes the columns as they are held.
    held = truth.table
    exact = Regression(messy.rational(held.array), held.y, held.weights, l2)
    fitted = of.fit(table.held(rng), table.y, weights=table.weights, missing="drop", l2=l2)
    for label, model in (("fit", fitted), ("Accumulator", streamed(rng, table).fit(l2=l2))):
        assert (
            norm(truth.roots * (model.predict(held.x) - exact.predict(exact.x))) <= truth.slack
        ), label
        if model.rank == exact.rank:
            assert abs(model.df_resid - held.rows + exact.edf) <= 10 * truth.tolerance, (
                f"{label}: df"
            )
    whole = table.complete()
    peer = estimators.Ridge(l2).fit(pd.DataFrame(whole.x), whole.y, whole.weights)
    check_estimator(peer, truth, "Ridge")


def check_estimator(model, truth, label):
    coef = np.append(model.intercept_, model.coef_)
    design = np.column_stack([np.ones(truth.table.rows), truth.table.array])
    # Results are rounded to float32 if every column is.
    rounding = 4 * np.finfo(coef.dtype).eps * norm(truth.roots * (np.abs(design) @ np.abs(coef)))
    gap = norm(truth.roots * (design @ coef - truth.predict(truth.x)))
    assert gap <= truth.slack + rounding, f"{label}: off by {gap:.1e}"


@check
def linear_regression_is_exact(rng):
    table, truth = clear_table(rng, gaps=False)
    whole = estimators.LinearRegression().fit(pd.DataFrame(table.x), table.y, table.weights)
    parts = estimators.LinearRegression()
    for chunk in chunks(rng, table):
        if chunk.rows:
            parts.partial_fit(pd.DataFrame(chunk.x), chunk.y, chunk.weights)
    for label, model in (("fit", whole), ("partial_fit", parts)):
        assert model.rank_ == truth.rank - 1, f"{label}: rank {model.rank_}, not {truth.rank - 1}"
        check_estimator(model, truth, label)


@check
def validation_errors_are_exact(rng):
    table, _ = clear_table(rng, makers=(1, 3), rows=(12, 25))
    l2 = pick(rng, 0.0, 0.0, 1.0)
    loo = table.rows == 12 and rng.random() < 0.5
    labels = np.arange(table.rows) if loo else np.arange(table.rows) % 3
    total = weight = slack = 0.0
    for fold in np.unique(labels):
        test, truth = table.take(labels == fold).observed(), Truth(table.take(labels != fold), l2)
        if not truth.is_clear:
            return
        w = np.ones(test.rows) if test.weights is None else test.weights
        total, weight = total + w @ (test.y - truth.predict(test.ideal)) ** 2, weight + w.sum()
        away = np.abs(test.ideal - truth.means).astype(float) / np.where(
            truth.spreads, truth.spreads, 1
        )
        slack += truth.cond * truth.slack * (1 + away.sum()) * w.sum() ** 0.5
    found = of.cross_validate(
        table.held(rng),
        table.y,
        l2=l2,
        cv="loo" if loo else labels,
        weights=table.weights,
        missing="drop",
    )
    gap = abs((found.validation_error[0] * weight) ** 0.5 - total**0.5)
    assert gap <= slack + 1e-9 * total**0.5, f"off by {gap:.1e} > {slack:.1e}"


def lasso_gap(truth, slopes, l1, l2):
    """How far the slopes are from meeting the optimality conditions, in the units of the target."""
    held = messy.rational(truth.table.array)
    centred = held - truth.w @ held / truth.w.sum()
    slope = 2 * (centred.T * truth.w @ (truth.y - centred @ messy.rational(slopes))).astype(float)
    slope -= 2 * l2 * slopes
    miss = np.where(slopes == 0, np.abs(slope) - l1, np.abs(slope - l1 * np.sign(slopes)))
    return np.max(miss / np.maximum(truth.spreads, 1e-300), initial=0)


@check
def lassos_are_optimal(rng):
    table, truth = clear_table(rng)
    l1, l2, held = pick(rng, 0.01, 1.0, 30.0), pick(rng, 0.0, 0.0, 1.0), truth.table
    fitted = of.fit(table.held(rng), table.y, weights=table.weights, missing="drop", l1=l1, l2=l2)
    found = {"fit": fitted.coef[1:], "Accumulator": streamed(rng, table).fit(l2, l1).coef[1:]}
    total = float(truth.w.sum())
    alpha = (l1 / 2 + l2) / total
    peer = estimators.ElasticNet(alpha, l1_ratio=l1 / 2 / total / alpha if l2 else 1.0)
    found["ElasticNet"] = peer.fit(held.array, held.y, held.weights).coef_
    for label, slopes in found.items():
        allowed = 1e-9 * (truth.tss**0.5 + np.abs(slopes) @ truth.spreads) + 100 * EPS * truth.size
        assert lasso_gap(truth, slopes, l1, l2) <= allowed, label
    assert abs(truth.w.astype(float) @ fitted.residuals(held.x, held.y)) <= truth.slack * total**0.5
    if not l2:
        used = Regression(held.ideal[:, fitted.coef[1:] != 0], held.y, held.weights)
        assert fitted.edf == used.rank, "edf"


@check
def absolute_fits_are_optimal(rng):
    table, truth = clear_table(rng)
    l1, held, w = pick(rng, 0.0, 0.01, 1.0, 5.0), truth.table, truth.w.astype(float)
    # The linear program is given columns that it can handle: centred, scaled and ideal.
    varies = truth.spreads > 0
    a = np.column_stack(
        [np.ones(held.rows), truth.centred[:, varies].astype(float) / truth.spreads[varies]]
    )
    penalty, identity = np.append(0, l1 / truth.spreads[varies]), np.eye(held.rows)
    best = linprog(
        np.concatenate([penalty, penalty, w, w]),
        A_eq=np.hstack([a, -a, identity, -identity]),
        b_eq=held.y - np.median(held.y),
    )
    model = of.fit(
        table.held(rng), table.y, weights=table.weights, missing="drop", l1=l1, loss="absolute"
    )
    peer = estimators.QuantileRegressor(alpha=l1 / 2 / w.sum()).fit(
        pd.DataFrame(held.x), held.y, held.weights
    )
    for label, coef in (
        ("fit", model.coef),
        ("QuantileRegressor", np.append(peer.intercept_, peer.coef_)),
    ):
        exact = messy.rational(coef)
        residuals = truth.y - exact[0] - messy.rational(held.array) @ exact[1:]
        cost = float(truth.w @ np.abs(residuals) + Fraction(l1) * np.abs(exact[1:]).sum())
        allowed = 1e-6 * (1 + best.fun) + 10 * truth.slack * w.sum() ** 0.5
        assert cost <= best.fun + allowed, f"{label}: cost {cost}, not {best.fun}"
        assert l1 or cost >= best.fun - allowed, f"{label}: cost {cost} fits noise; not {best.fun}"


@check
def estimators_choose_as_refitting_does(rng):
    table, _ = clear_table(rng, gaps=False, rows=(25, 60))
    frame, alphas = pd.DataFrame(table.x).astype(float), [10.0, 0.3, 0.01]
    weights = np.ones(table.rows) if table.weights is None else table.weights
    folds = [
        (np.flatnonzero(~m), np.flatnonzero(m))
        for m in np.arange(table.rows) % 3 == [[0], [1], [2]]
    ]

    def error(model, train, test):
        model.fit(frame.iloc[train], table.y[train], weights[train])
        return np.average(
            (model.predict(frame.iloc[test]) - table.y[test]) ** 2, weights=weights[test]
        )

    # No prediction is finer than the last bits of the target.
    rounding = 1e-6 + 8 * EPS * np.abs(table.y).max()
    lasso = estimators.LassoCV(alphas=alphas, cv=folds).fit(frame, table.y, table.weights)
    expected = [[error(estimators.Lasso(alpha), *fold) for fold in folds] for alpha in alphas]
    # Where columns tie on the training rows, two optima may predict the others differently.
    if all(Truth(table.take(train)).rank == 1 + frame.shape[1] for train, _ in folds):
        # The reference predicts from plain coefficients, so it has the rounding of the intercept.
        atol = rounding + 1e-14 * abs(lasso.intercept_)
        np.testing.assert_allclose(lasso.mse_path_**0.5, np.sqrt(expected), rtol=1e-5, atol=atol)
    ridge = estimators.RidgeCV(alphas, store_cv_results=True).fit(frame, table.y, table.weights)
    for row in rng.integers(4, table.rows, size=3):
        if weights[row]:
            others = np.delete(np.arange(table.rows), row)
            expected = [
                weights[row] * error(estimators.Ridge(alpha), others, [row]) for alpha in alphas
            ]
            np.testing.assert_allclose(
                ridge.cv_results_[row] ** 0.5, np.sqrt(expected), rtol=1e-5, atol=rounding
            )


@check
def bounds_are_certified(rng):
    table, truth = clear_table(rng, gaps=False)
    rows, n = truth.table, len(table.x)
    bounds = pick(rng, (0, np.inf), (-np.inf, 0), (-(own := np.abs(truth.coef[1:]) / 2), own))
    design, is_positive = (
        np.insert(rows.array, 0, 1, axis=1),
        np.isscalar(bounds[0]) and not bounds[0],
    )
    lower, upper = (
        np.r_[end, np.broadcast_to(own, n)]
        for end, own in zip((-np.inf, np.inf), bounds, strict=True)
    )
    frame = pd.DataFrame({"one": np.ones(table.rows), **table.x})
    found = {
        "fit": of.fit(table.held(rng), table.y, weights=table.weights, bounds=bounds).coef,
        "solve": of.solve(frame, table.y, weights=table.weights, bounds=(lower, upper)).x,
    }
    if is_positive:
        model = estimators.LinearRegression(positive=True)
        model.fit(pd.DataFrame(table.x), table.y, table.weights)
        found["estimator"] = np.r_[model.intercept_, model.coef_]
    is_single = any(values.dtype == np.float32 for values in table.x.values())
    for name, coef in found.items():
        try:
            weighted = truth.roots[:, None] * design, truth.roots * rows.y
            certify(*weighted, coef, (lower, upper), tolerance=1e-6 if is_single else 1e-12)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


@check
def scipy_drop_ins_are_exact(rng):
    table, truth = clear_table(rng, gaps=False)
    if any(values.dtype == np.float32 for values in table.x.values()):
        return
    design = truth.roots[:, None] * np.insert(truth.table.array, 0, 1, axis=1)
    right = truth.roots * truth.table.y
    certify(design, right, orthofit.scipy.nnls(design, right)[0], (0, np.inf))
    if (dense := of.lstsq(design, right))[2] == truth.rank:
        x, _, rank, _ = orthofit.scipy.lstsq(design, right)
        assert rank == orthofit.scipy.pinv(design, return_rank=True)[1] == truth.rank
        assert norm(design @ (x - dense[0])) <= truth.slack + 10 * EPS * norm(abs(design) @ abs(x))


@check
def sparse_rows_beside_many_levels_are_exact(rng):
    """Each level has rows of its own, so the table's fit is as it was, on a sparse route."""
    table, truth = clear_table(rng, gaps=False)
    if any(values.dtype == np.float32 for values in table.x.values()):
        return
    design, levels = np.insert(table.array, 0, 1, axis=1), pick(rng, 3, 600)
    a = scipy.sparse.block_diag([scipy.sparse.csr_array(design), scipy.sparse.eye(levels)])
    weights = None if table.weights is None else np.r_[table.weights, np.ones(levels)]
    found = of.solve(a, np.r_[table.y, np.full(levels, truth.size / levels)], weights=weights)
    assert found.rank in (None, truth.rank + levels), (
        f"rank {found.rank - levels}, not {truth.rank}"
    )
    coef, rows = found.x[:-levels], np.insert(truth.table.array, 0, 1, axis=1)
    gap = norm(truth.roots * (rows @ coef - truth.predict(truth.x)))
    # A dependency may hold only within the noise of its columns.
    rounding = 2.0**-42 * norm(truth.roots * (abs(rows) @ abs(coef)))
    assert gap <= truth.slack + rounding, f"fitted values off by {gap:.1e}"


@pytest.mark.parametrize("function", CHECKS, ids=lambda function: function.__name__)
@pytest.mark.rounds
def test_messy_rounds(function):
    run_rounds(function, 40)
