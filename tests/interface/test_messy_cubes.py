"""On messy tables, cubes, lazy tables and choices for each target match exact arithmetic.

Each check is a seeded round; see `support.rounds`. A refusal is a failure.
"""

from dataclasses import replace

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import orthofit as of
import orthofit.xarray
from orthofit import sklearn as estimators
from orthofit._input import lazy_tables
from support.hostile import pick
from support.messy_truth import Truth, check_estimator, clear_table
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore")


def among_pixels(rng, y, axes):
    """A cube of noise with gaps and an empty pixel, whose last pixel is `y`."""
    cube = rng.normal(size=(len(y), *axes))
    cube[4:][rng.random(cube[4:].shape) < pick(rng, 0, 0.1)] = np.nan
    cube[:, 0, 0] = np.nan
    cube[:, -1, -1] = y
    return cube


def a_pixel_is_exact(rng):
    table, truth = clear_table(rng)
    cube = among_pixels(rng, table.y, pick(rng, (2, 2), (3, 7)))
    model = of.fit(table.held(rng), cube, weights=table.weights, missing="drop", min_obs=2)
    array = xr.DataArray(cube, dims=["row", "lat", "lon"]).transpose("lat", "row", "lon")
    array = pick(rng, array, array.chunk(lat=1))
    dataset = orthofit.xarray.fit(array, "row", table.held(rng), weights=table.weights)
    dataset = dataset.compute(scheduler="sync")
    for label, found in (("fit", model), ("xarray", dataset)):
        coef, rss, nobs = (
            np.asarray(own)[..., -1, -1] for own in (found.coef, found.rss, found.nobs)
        )
        assert nobs == truth.table.rows and abs(rss**0.5 - truth.rss**0.5) <= truth.slack, label
        # A pixel whose own gaps cost it rank has NaN for what it cannot identify.
        is_lost = np.isnan(coef)
        assert not (is_lost & truth.is_identified).any(), label
        truth.check_slopes(np.where(is_lost, truth.coef, coef)[1:], label)


def a_lazy_table_is_exact(rng):
    table, truth = clear_table(rng)
    columns = table.x | {
        "y": table.y,
        "w": np.ones(table.rows) if table.weights is None else table.weights,
    }
    held = pa.table({name: pa.array(own, from_pandas=True) for name, own in columns.items()})
    source = pick(
        rng,
        lambda: held.to_reader(pick(rng, 1, 5)),
        lambda: pl.from_arrow(held).lazy(),
        lambda: duckdb.connect().from_arrow(held),
    )()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazy_tables, "_BATCH_ROWS", pick(rng, 3, 10, 100))
        model = of.fit(list(table.x), "y", data=source, weights="w", missing="drop")
    truth.check_fit(model, "a lazy table")
    truth.check_slopes(model.coef[1:], "a lazy table")


def each_target_is_scored_as_if_alone(rng):
    table, _ = clear_table(rng, rows=(25, 60))
    y = np.column_stack([table.y, table.y[:, None] + rng.normal(size=(table.rows, 70))])
    grid, cv = [0.1, 3.0, 100.0, 1e4], np.arange(table.rows) % 3
    options = {"l2": grid, "cv": cv, "weights": table.weights, "missing": "drop"}
    selection = of.cross_validate(table.held(rng), y, per_target=True, **options)
    truths = [Truth(table, l2) for l2 in grid]
    if not all(truth.is_clear for truth in truths):
        return
    alone = of.cross_validate(table.x, table.y, **options)
    total = float(truths[0].w.sum())
    for i, truth in enumerate(truths):
        gap = abs((selection.train_error[i, 0] * total) ** 0.5 - truth.rss**0.5)
        assert gap <= truth.slack + 1e-10 * truth.tss**0.5, f"training error {i}"
    slack = max(truth.slack for truth in truths)
    errors = selection.validation_error[:, 0], alone.validation_error
    assert_allclose(*np.sqrt(errors), rtol=1e-7, atol=10 * slack)
    scaled = options | {"standardize": True}
    among_many = of.cross_validate(table.x, y, per_target=True, **scaled).validation_error[:, 0]
    errors = among_many, of.cross_validate(table.x, table.y, **scaled).validation_error
    assert_allclose(*np.sqrt(errors), rtol=1e-7, atol=10 * slack, err_msg="standardised")
    chosen = truths[grid.index(selection.best_params["l2"][0])]
    chosen.check_values(selection.best.predict(chosen.table.x)[:, 0], "the best")


def own_weights_are_exact(rng):
    table, truth = clear_table(rng, gaps=False)
    if truth.rank <= len(table.x):
        return
    weights = rng.integers(1, 4, (table.rows, 3)).astype(float)
    weights[:, 1] = 1 if table.weights is None else table.weights
    a = np.column_stack([np.ones(table.rows), table.array])
    x = of.solve(a, np.tile(table.y[:, None], 3), weights=weights).x[:, 1]
    truth.check_slopes(x[1:], "solve")


def the_new_estimators_are_exact(rng):
    table, _ = clear_table(rng, gaps=False)
    is_upper = np.argsort(np.argsort(table.y)) % 2 == 0
    truth = Truth(replace(table, y=np.where(is_upper, 1.0, -1.0)), 2.0)
    if truth.is_clear:
        model = estimators.RidgeClassifier(2.0).fit(table.array, is_upper, table.weights)
        check_estimator(model, truth, "RidgeClassifier")
    net = estimators.ElasticNetCV(l1_ratio=0.0, alphas=[0.01, 1.0], cv=3)
    net.fit(table.array, table.y, table.weights)
    total = table.rows if table.weights is None else table.weights.sum()
    if (truth := Truth(table, net.alpha_ * total)).is_clear:
        check_estimator(net, truth, "ElasticNetCV")


@pytest.mark.parametrize(
    "function",
    [
        a_pixel_is_exact,
        a_lazy_table_is_exact,
        each_target_is_scored_as_if_alone,
        own_weights_are_exact,
        the_new_estimators_are_exact,
    ],
    ids=lambda function: function.__name__,
)
@pytest.mark.rounds
def test_messy_rounds(function):
    run_rounds(function, 30)
