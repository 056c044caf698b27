"""On messy tables, varying slopes and the covariances of panels are those of exact arithmetic.

Each check is a seeded round; see `support.rounds`. A refusal is a failure.
"""

from dataclasses import replace

import numpy as np
import pytest

import orthofit as of
from support import messy, one, panels
from support.hostile import pick
from support.messy_truth import Truth, clear_table
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ROWS = 60


def is_observed(table):
    return table.is_complete & (True if table.weights is None else table.weights > 0)


def varying_slopes_are_exact(rng):
    while True:
        table = messy.table(rng, makers=(1, 3), rows=(ROWS,))
        seen = is_observed(table)
        labels = pick(rng, np.sort, np.asarray)(rng.integers(3, size=ROWS))
        ((time, _),) = pick(rng, messy.year, messy.timestamp, messy.count)(rng, ROWS, [])
        d = panels.dummies(labels[seen]).astype(int)
        trends = d * (time[seen].astype(int) - int(np.median(time)))[:, None]
        truth = Truth(table, 0, lambda x, d=d, trends=trends: np.hstack([x, d[:, 1:], trends]))
        if truth.is_clear and d.sum(axis=0).min() > 1:
            break
    data = replace(table, x=table.x | {"g": labels, "t": time, "y": table.y}).held(rng)
    formula = f"y ~ {' + '.join(table.x)} | g[t]"
    model = of.fit(formula, data=data, weights=table.weights, missing="drop")
    assert model.edf == truth.rank, f"rank {model.edf}, not {truth.rank}"
    truth.check_values(model.predict(truth.table.x | {"g": labels[seen], "t": time[seen]}), "fit")
    assert abs(model.rss**0.5 - truth.rss**0.5) <= truth.slack, "rss"


def check_errors(model, truth, expected, inflation=1.0):
    unit = np.sqrt((truth.influence**2 / truth.w).sum(axis=1).astype(float))
    allowed = 10 * inflation * (truth.slack * unit + truth.tolerance * expected)
    assert not (abs(model.stderr - expected) > allowed).any(), "stderr"


def panel_errors_are_exact(rng):
    table, truth = clear_table(rng, rows=(ROWS,))
    seen = is_observed(table)
    unit, time = np.divmod(rng.permutation(ROWS + 12)[:ROWS], 12)
    cov_type = pick(rng, "HAC", "DK")
    kernel = np.maximum(1 - abs(time[:, None] - time) / 4, 0)
    kernel = messy.rational(kernel * (np.equal.outer(unit, unit) | (cov_type == "DK")))
    scores = truth.influence * truth.residuals
    expected = np.sqrt((scores @ kernel[np.ix_(seen, seen)] * scores).sum(axis=1).astype(float))
    options = {"panel": (unit, time), "cov_type": cov_type, "lags": 3, "missing": "drop"}
    model = of.fit(table.held(rng), table.y, weights=table.weights, **options)
    truth.check_fit(model, "fit", None)
    # An exact fit leaves no residuals to estimate the errors from, which may then be NaN.
    if truth.rss:
        assert np.array_equal(np.isnan(model.stderr), ~truth.is_identified), "which errors are NaN"
    check_errors(model, truth, expected)


def corrected_clusters_are_right(rng):
    """The hat matrix and the coefficients' dependence on each row are exact, then rounded."""
    table, truth = clear_table(rng, rows=(25, ROWS))
    labels = rng.integers(7, size=table.rows)
    cov_type = pick(rng, "CR2", "CR3")
    options = {"cluster": labels, "cov_type": cov_type, "missing": "drop"}
    model = of.fit(table.held(rng), table.y, weights=table.weights, **options)
    truth.check_fit(model, "fit", None)
    if truth.df == 0:
        return
    roots = truth.roots
    hat = (one(truth.x) @ truth.influence).astype(float) * roots[:, None] / roots
    solver = truth.influence.astype(float) / roots
    residuals = truth.residuals.astype(float) * roots
    labels = labels[is_observed(table)]
    scores = []
    is_lost = ~truth.is_identified
    inflation = 1.0
    for rows in map(np.flatnonzero, labels == np.unique(labels)[:, None]):
        slack, vectors = np.linalg.eigh(np.eye(len(rows)) - hat[np.ix_(rows, rows)])
        if ((slack > 1e-13) & (slack < 1e-4)).any():
            return
        parts = np.linalg.norm(solver[:, rows] @ vectors[:, slack < 1e-13], axis=1)
        is_lost = is_lost | (parts > 1e-5 * np.linalg.norm(solver, axis=1))
        vectors, slack = vectors[:, slack > 1e-13], slack[slack > 1e-13]
        inflation = max(inflation, *slack**-2, 1.0)
        factors = slack ** (-0.5 if cov_type == "CR2" else -1)
        scores.append(solver[:, rows] @ vectors @ (factors * (vectors.T @ residuals[rows])))
    expected = np.linalg.norm(scores, axis=0)
    if cov_type == "CR3":
        expected *= np.sqrt(1 - 1 / len(scores))
    if model.rss:
        assert np.array_equal(np.isnan(model.stderr), is_lost), "which errors are NaN"
    check_errors(model, truth, expected, inflation)


CHECKS = [varying_slopes_are_exact, panel_errors_are_exact, corrected_clusters_are_right]


@pytest.mark.parametrize("function", CHECKS, ids=lambda function: function.__name__)
@pytest.mark.rounds
def test_messy_panel_rounds(function):
    run_rounds(function, 40)
