"""On messy tables, penalties, the absolute loss and cross-validation give the right answers.

The references are exact arithmetic, a linear program, the optimality conditions, and refitting.
Each check is a seeded round; see `support.rounds`. A refusal is a failure.
"""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.linalg import norm
from scipy.optimize import linprog

import orthofit as of
from orthofit import sklearn as estimators
from support import messy
from support.hostile import pick
from support.messy_truth import Truth, check_estimator, clear_table, streamed
from support.regression import Regression
from support.rounds import Checks, run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
check = Checks()
EPS = np.finfo(float).eps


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


@check.each
@pytest.mark.rounds
def test_messy_penalty_rounds(function):
    run_rounds(function, 40)
