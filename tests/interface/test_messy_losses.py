"""On messy tables, robust losses, quantiles and errors in x meet their defining equations.

Each check is a seeded round; see `support.rounds`. A refusal is a failure.
"""

import numpy as np
import pytest
from numpy.linalg import norm

import orthofit as of
from support.hostile import pick
from support.messy_truth import clear_table
from support.reweighting import (
    m_covariance,
    nearest_points,
    quantile_fit,
    robust_weight,
    scale_of,
)
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def range_of(truth):
    """An orthonormal basis of the weighted ideal columns, with the intercept."""
    varies = truth.spreads > 0
    centred = truth.centred[:, varies].astype(float) / truth.spreads[varies]
    ones = np.full(truth.table.rows, norm(truth.roots) ** -1)
    rows = truth.roots[:, None] * np.column_stack([ones, centred])
    return np.linalg.svd(rows, full_matrices=False)[0][:, : truth.rank]


def with_outliers(rng, table):
    """Spoils a tenth of the target, in place."""
    table.y[rng.random(table.rows) < 0.1] += pick(rng, 0, 10, -1e3)


def robust_fits_meet_their_equations(rng):
    table, truth = clear_table(rng, rows=(25, 60, 150))
    with_outliers(rng, table)
    held, loss = table.observed(), pick(rng, "huber", "bisquare")
    model = of.fit(table.held(rng), table.y, weights=table.weights, missing="drop", loss=loss)
    assert (model.rank, model.nobs) == (truth.rank, held.rows)
    residuals = truth.roots * model.residuals(held.x, held.y)
    slack = truth.slack + truth.tolerance * norm(truth.roots * (held.y - held.y.mean()))
    assert abs(model.scale - scale_of(residuals)) <= slack, "scale"
    if model.scale > 1e6 * slack:
        q = range_of(truth)
        imbalance = norm(q.T @ (residuals * robust_weight(residuals / model.scale, loss)))
        assert imbalance <= 10 * slack, f"off by {imbalance:.1e} > {slack:.1e}"
        size = m_covariance(q, residuals, np.zeros(truth.rank), loss)[0, 0] ** 0.5
        unit = np.sqrt((truth.influence**2 / truth.w).sum(axis=1).astype(float))
        expected = np.where(truth.is_identified, size * unit, np.nan)
        np.testing.assert_allclose(model.stderr, expected, rtol=1e-4)


def quantiles_are_optimal(rng):
    table, truth = clear_table(rng)
    held, quantile = table.observed(), pick(rng, 0.1, 0.5, 0.75)
    model = of.fit(
        table.held(rng), table.y, weights=table.weights, missing="drop", quantile=quantile
    )
    w = truth.roots**2
    a, b = truth.roots[:, None] * range_of(truth), w * (held.y - np.median(held.y))

    def cost(residuals):
        return np.maximum(quantile * residuals, (quantile - 1) * residuals).sum()

    best = cost(b - a @ quantile_fit(a, b, quantile))
    found = cost(w * model.residuals(held.x, held.y))
    assert abs(found - best) <= 1e-6 * (1 + best) + 10 * truth.slack * w.sum() ** 0.5
    assert np.isnan(model.stderr[~truth.is_identified]).all()
    # A density that came from rounding would make an error vanish.
    if table.target in ("noisy", "offset") and truth.df > 0:
        assert not (model.stderr < 1e-6 * truth.stderr("classical")).any()


def nearest_planes_are_stationary(rng):
    table, truth = clear_table(rng, rows=(25, 60))
    held, sigma = table.observed(), pick(rng, 0.1, 1.0)
    if table.weights is not None:
        sigma = np.where(table.weights > 0, table.weights, np.nan) ** -0.5
    # Each identified column gets an error of a tenth of the spread that the others leave it.
    unit = np.sqrt((truth.influence**2 / truth.w).sum(axis=1).astype(float))
    sigma_x = np.where(truth.is_identified, 0.1 / np.maximum(unit, 1e-300) / norm(truth.roots), 0)[
        1:
    ]
    model = of.fit(table.held(rng), table.y, sigma=sigma, sigma_x=sigma_x, missing="drop")
    assert (model.rank, model.nobs) == (truth.rank, held.rows)
    sigma = sigma if table.weights is None else 1 / truth.roots
    residuals, slopes = model.residuals(held.x, held.y), model.coef[1:]
    centred = truth.centred.astype(float)
    weights, _, points = nearest_points(
        centred, residuals + centred @ slopes, slopes, sigma * np.ones(held.rows), sigma_x
    )
    roots = np.sqrt(weights)
    slack = 10 * truth.slack * (roots / truth.roots).max()
    assert abs(model.chi2**0.5 - norm(roots * residuals)) <= slack, "chi2"
    rows = roots[:, None] * np.column_stack([np.ones(held.rows), points])
    assert (np.abs(rows.T @ (roots * residuals)) <= slack * norm(rows, axis=0)).all(), "gradient"


@pytest.mark.parametrize(
    "function",
    [robust_fits_meet_their_equations, quantiles_are_optimal, nearest_planes_are_stationary],
    ids=lambda function: function.__name__,
)
@pytest.mark.rounds
def test_messy_loss_rounds(function):
    run_rounds(function, 40)
