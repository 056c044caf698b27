"""On messy tables, every way to fit a model gives the results of exact arithmetic.

Each check is a seeded round; see `support.rounds`. A refusal is a failure.
"""

import itertools
import pickle
from dataclasses import replace
from fractions import Fraction

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import orthofit as of
import orthofit.dask
from orthofit import sklearn as estimators
from support import messy, panels
from support.hostile import pick
from support.messy_truth import Truth, check_estimator, chunks, clear_table, streamed
from support.rounds import Checks, run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
check = Checks()
EPS = np.finfo(float).eps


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
        d = np.hstack([panels.dummies(labels[seen])[:, 1:] for labels in factors]).astype(int)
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
    truth.check_values(
        model.predict(truth.table.x, absorb=[labels[seen] for labels in factors]), "fit"
    )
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


@check.each
@pytest.mark.rounds
def test_messy_fit_rounds(function):
    run_rounds(function, 40)
