"""What no fit may depend on, over messy tables and through every entry point; see `support.rounds`.

The rank does not depend on the target, one target's fit does not depend on the others, and a
column's unit changes only its own coefficient.
"""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.linalg import norm

import orthofit as of
import orthofit.dask
from orthofit.sklearn import LinearRegression
from support import messy
from support.hostile import pick
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def tiny_data(rng, m, _):
    yield (pick(rng, 1e-9, 1e-13, 1e-20) * rng.normal(size=m)).astype(pick(rng, "f8", "f4")), None


def residue(rng, m, _):
    values = rng.normal(size=m)
    yield pick(rng, (0.3 + values) - values - 0.3, np.sin(np.pi * np.arange(m))), None


def with_ones(x):
    return x.assign(one=1)[["one", *x.columns]]


def slopes_and_rank(model):
    return model.coef[1:], model.rank


def by_stream(x, y, weights):
    stream = of.Accumulator()
    for rows in np.array_split(np.arange(len(x)), 3):
        stream.add(x.iloc[rows], y[rows], weights[rows])
    return slopes_and_rank(stream.fit())


def by_dask(x, y, weights):
    arrays = [da.from_array(each, 9) for each in (x.to_numpy(float), y, weights)]
    return slopes_and_rank(orthofit.dask.fit(*arrays[:2], weights=arrays[2], scheduler="sync"))


def by_estimator(x, y, weights):
    model = LinearRegression().fit(x, y, weights)
    return model.coef_.T, model.rank_


def by_solve(hold):
    def solver(x, y, weights):
        found = of.solve(hold(with_ones(x)), y, weights=weights)
        return found.x[1:], found.rank

    return solver


def by_stack(x, y, weights):
    found = of.solve([with_ones(x).to_numpy(float)] * 9, [y] * 9, weights=weights)
    return found.x[4, 1:], found.rank[4]


def by_effects(x, y, weights):
    model = of.fit(x, y, weights=weights, absorb=np.arange(len(x)) % 2)
    return model.coef, model.rank


def last_of(fits):
    return fits.coef[-1, 1:], fits.rank[-1]


ENTRY_POINTS = {
    "fit": lambda x, y, w: slopes_and_rank(of.fit(x, y, weights=w)),
    "robust": lambda x, y, w: slopes_and_rank(of.fit(x, y, weights=w, cov_type="HC1")),
    "effects": by_effects,
    "validation": lambda x, y, w: slopes_and_rank(of.cross_validate(x, y, weights=w, cv=2).best),
    "stream": by_stream,
    "dask": by_dask,
    "estimator": by_estimator,
    "solve": by_solve(lambda x: x),
    "sparse": by_solve(lambda x: scipy.sparse.csr_array(x.to_numpy(float))),
    "stack": by_stack,
    "fit_by": lambda x, y, w: last_of(of.fit_by(x, y, by=np.zeros(len(x)), weights=w, min_obs=1)),
    "rolling": lambda x, y, w: last_of(of.rolling(x, y, weights=w, min_obs=1)),
}


def table_of(rng, *more):
    """The inputs, a noisy target and the weights."""
    table = messy.table(rng, rows=(25, 60), gaps=False, only=[*messy.COLUMNS, *more * 3])
    weights = np.ones(table.rows) if table.weights is None else table.weights.astype(float)
    y = rng.normal(size=table.rows) + (table.y - table.y.mean()) / (table.y.std() + 1)
    return pd.DataFrame(table.x), y, weights


def odd_target(rng, x):
    """One that some column explains, or that is constant, float32, tiny, or holds fill values."""
    column, noise = x.iloc[:, rng.integers(x.shape[1])].to_numpy(float), rng.normal(size=len(x))
    explained = column / (np.abs(column).max() or 1)
    filled = np.where(np.arange(len(x)) % 7 == 1, 1e20, noise)
    return pick(rng, explained, explained + 0.1 * noise, 0 * noise + 5, 1e-12 * noise, filled)


def assert_same_slopes(found, expected, x, y, label):
    """They are compared by what each column adds to the fit."""
    assert (np.isnan(found) == np.isnan(expected)).all(), f"{label}: NaN differs"
    spreads = x.to_numpy(float).std(axis=0)
    gap, size = (norm(np.nan_to_num(each) * spreads) for each in (found - expected, expected))
    assert gap <= 1e-6 * (size + y.std()), f"{label}: slopes differ by {gap:.1e}"


def the_rank_does_not_depend_on_the_target(rng):
    x, y, weights = table_of(rng, tiny_data, residue)
    others = [odd_target(rng, x), y.astype(np.float32)]
    for label, solver in ENTRY_POINTS.items():
        ranks = [solver(x, y, weights)[1]]
        for target in others:
            try:
                ranks.append(solver(x, target, weights)[1])
            except np.linalg.LinAlgError as error:
                assert "fill values" in str(error) and target.max() == 1e20, f"{label}: {error}"
        assert len(set(map(int, ranks))) == 1, f"{label}: ranks {ranks}"


def a_target_does_not_depend_on_the_others(rng):
    x, y, weights = table_of(rng, tiny_data, residue)
    targets = np.column_stack([odd_target(rng, x), y, odd_target(rng, x)])
    for label, solver in ENTRY_POINTS.items():
        together, alone = solver(x, targets, weights)[0][:, 1], solver(x, y, weights)[0]
        assert_same_slopes(together, alone, x, y, label)


def has_clear_full_rank(x):
    a = with_ones(x).to_numpy(float)
    lengths = norm(a, axis=0)
    return len(a) > len(lengths) + 3 and lengths.all() and np.linalg.cond(a / lengths) < 1e7


def a_unit_changes_only_its_own_coefficient(rng):
    x, y, weights = table_of(rng, tiny_data)
    while not has_clear_full_rank(x[weights > 0].assign(level=np.flatnonzero(weights) % 2)):
        x, y, weights = table_of(rng, tiny_data)
    # In float32, scaling a column would round it.
    x = x.astype(float)
    factors = np.where(rng.random(x.shape[1]) < 0.6, 10 ** rng.uniform(-15, 15, x.shape[1]), 1)
    for label, solver in ENTRY_POINTS.items():
        # The drop-in takes a column far below the others for a last principal component.
        peaks = [each.abs().max() for each in (x, x * factors)]
        if label == "estimator" and any(p.min() < min(1e-8, 1e-12 * p.max()) for p in peaks):
            continue
        (plain, rank), (scaled, scaled_rank) = (solver(a, y, weights) for a in (x, x * factors))
        assert scaled_rank == rank, f"{label}: rank {scaled_rank}, not {rank}"
        assert_same_slopes(scaled * factors, plain, x, y, label)
    for options in ({}, {"cov_type": "HC1"}, {"cluster": np.arange(len(x)) % 12}):
        plain, scaled = (of.fit(a, y, weights=weights, **options) for a in (x, x * factors))
        for field in ("tvalues", "r2", "rss", "fvalue"):
            pair = getattr(scaled, field), getattr(plain, field)

            np.testing.assert_allclose(*pair, rtol=1e-6, atol=1e-6, err_msg=f"{options}: {field}")


@pytest.mark.parametrize(
    "check",
    [
        the_rank_does_not_depend_on_the_target,
        a_target_does_not_depend_on_the_others,
        a_unit_changes_only_its_own_coefficient,
    ],
)
@pytest.mark.rounds
def test_invariances(check):
    run_rounds(check, 40)
