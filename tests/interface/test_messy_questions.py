"""On messy tables, a fit's answers are those of exact arithmetic; see `support.rounds`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import orthofit as of
from support import messy
from support.hostile import pick
from support.messy_truth import Truth, clear_table, streamed
from support.regression import Regression
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


def check_estimates(found, rows, truth, label):
    """`rows` are exact, and begin with the intercept's weight."""
    null = np.vstack([-truth.means @ truth.null, truth.null])
    is_identified = ~(rows @ null).astype(bool).any(axis=1)
    assert np.array_equal(~np.isnan(found.estimate), is_identified), f"{label}: which are NaN"
    unit = np.sqrt(((rows @ truth.influence) ** 2 / truth.w).sum(axis=1).astype(float))
    gaps = np.abs(found.estimate - (rows @ truth.exact_coef).astype(float))
    assert not (gaps > 10 * truth.slack * unit).any(), f"{label}: estimate"
    if truth.df:
        sigma = (truth.rss / truth.df) ** 0.5
        allowed = 10 * unit * (truth.slack + truth.tolerance * sigma)
        assert not (np.abs(found.stderr - sigma * unit) > allowed).any(), f"{label}: stderr"


def functions_of_coefficients_are_exact(rng):
    table, truth = clear_table(rng)
    model = of.fit(table.held(rng), table.y, weights=table.weights, missing="drop")
    model = pick(rng, pickle.loads(pickle.dumps(model)), streamed(rng, table).fit())
    n = len(model.names)
    check_estimates(model.estimate(np.eye(n)), messy.rational(np.eye(n)), truth, "coefficients")
    held = np.column_stack([np.ones(3), truth.table.array[:3]])
    ideal = np.column_stack([np.ones(3, int), truth.x[:3]])
    check_estimates(model.estimate(held), ideal, truth, "rows of the data")
    slopes = model.slopes(list(table.x), table.held(rng))
    check_estimates(slopes, messy.rational(np.eye(n)[1:]), truth, "slopes")


def terms_are_differences_of_exact_fits(rng):
    table, truth = clear_table(rng, makers=(1, 4), rows=(25,))
    model = of.fit(table.held(rng), table.y, weights=table.weights, missing="drop")
    kind, count = pick(rng, 1, 2, 3), len(table.x)
    found = model.anova(kind)

    def fit(kept):
        if not kept:
            return 1, truth.tss
        exact = Regression(truth.x[:, kept], truth.table.y, truth.table.weights)
        return exact.rank, exact.rss

    for j in range(count):
        others = list(range(j)) if kind == 1 else [i for i in range(count) if i != j]
        (rank, before), (larger_rank, after) = fit(others), fit([*others, j])
        assert found.df[j] == larger_rank - rank, f"type {kind}: df"
        allowed = 10 * truth.slack * (truth.tss**0.5 + truth.slack)
        assert abs(found.sum_sq[j] - (before - after)) <= allowed, f"type {kind}: sum of squares"


def pairs_of_means_are_exact(rng):
    while True:
        table = messy.table(rng, makers=(1, 3), rows=(60,))
        labels = pick(rng, np.sort, np.asarray)(rng.choice(list("abc"), table.rows))
        seen = table.is_complete & (True if table.weights is None else table.weights > 0)
        dummies = np.equal.outer(labels[seen], ["b", "c"]).astype(int)
        truth = Truth(table, 0, lambda x, d=dummies: np.hstack([x, d]))
        if truth.is_clear and len(set(labels[seen])) == 3:
            break
    data = replace(table, x=table.x | {"g": labels, "y": table.y}).held(rng)
    model = of.fit(
        f"y ~ {' + '.join(table.x)} + g", data=data, weights=table.weights, missing="drop"
    )
    rows = np.hstack([np.zeros((3, 1 + len(table.x)), int), [[-1, 0], [0, -1], [1, -1]]])
    check_estimates(model.means("g", data).pairs(), rows, truth, "pairs")
    check_estimates(model.slopes("g", data), -rows[:2], truth, "slopes")


@pytest.mark.parametrize(
    "function",
    [
        functions_of_coefficients_are_exact,
        terms_are_differences_of_exact_fits,
        pairs_of_means_are_exact,
    ],
    ids=lambda function: function.__name__,
)
@pytest.mark.rounds
def test_messy_question_rounds(function):
    run_rounds(function, 40)
