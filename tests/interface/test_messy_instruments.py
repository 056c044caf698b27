"""With messy controls, two-stage least squares gives the results of exact arithmetic.

Each check is a seeded round; see `support.rounds`. A refusal is a failure.
"""

from dataclasses import replace

import numpy as np
import pytest

import orthofit as of
from support import messy, panels
from support.hostile import pick
from support.messy_truth import Truth
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::numpy.exceptions.RankWarning", "ignore:.*are weak"
)


def instrumented_table(rng, has_effects):
    """A table, its extra columns, any absorbed labels, and the exact fit on the fitted columns."""
    while True:
        table = messy.table(rng, makers=(1, 4), rows=(60,))
        z1, z2 = rng.normal(size=60), rng.integers(2, size=60)
        e = pick(rng, 0, 50, 1e6) + z1 + z2 + rng.normal(size=60) / 2
        z1 = (pick(rng, 0, 100) + z1).astype(pick(rng, "f8", "f4")) * pick(rng, 1, 2.0**-30)
        z1[rng.integers(60, size=pick(rng, 0, 3))] = np.nan
        extra = {"e": e, "z1": z1, "z2": z2.astype(pick(rng, bool, "i1", "f8"))}
        y = table.y + pick(rng, 0, 0.5) * e
        table = replace(table, y=np.where(np.isnan(z1), np.nan, y))
        seen = table.is_complete & (True if table.weights is None else table.weights > 0)
        labels = rng.integers(4 if has_effects else 1, size=60)
        d = panels.dummies(labels[seen])[:, 1:].astype(int)
        z = np.hstack([d, messy.rational(np.column_stack([z1, z2])[seen])])
        with_e = replace(table, y=np.where(seen, e, np.nan))
        first = Truth(with_e, 0, lambda x, z=z: np.hstack([x, z]))
        fitted = np.column_stack([d, messy.rational(e[seen]) - first.residuals])
        second = Truth(table, 0, lambda x, fitted=fitted: np.hstack([x, fitted]))
        has_singletons = (panels.without_singletons([labels], seen) != seen).any()
        if first.is_clear and second.is_clear and not has_singletons:
            return replace(table, y=y), extra, labels, first, second


def check_fit(model, first, second, label):
    assert (model.edf, model.nobs) == (second.rank, second.table.rows), f"{label}: rank"
    assert model.first_stage.edf == first.rank, f"{label}: the first stage's rank"
    slope = second.coef[-1]
    residuals = second.residuals.astype(float) - slope * first.residuals.astype(float)
    length = np.linalg.norm(second.roots * residuals)
    slack = second.slack + abs(slope) * first.slack
    assert abs(model.rss**0.5 - length) <= 10 * slack, f"{label}: rss"
    unit = np.sqrt(float((second.influence[-1] ** 2 / second.w).sum()))
    assert abs(model.coef[-1] - slope) <= 10 * slack * unit, f"{label}: coef"
    expected = unit * length / second.df**0.5
    allowed = 10 * (slack * unit + first.tolerance * expected)
    assert abs(model.stderr[-1] - expected) <= allowed, f"{label}: stderr"


def fits_and_streams_are_exact(rng):
    table, extra, _, first, second = instrumented_table(rng, has_effects=False)
    x = replace(table, x={"e": extra.pop("e")} | table.x)
    z = replace(table, x=extra)
    rows = {"weights": table.weights, "missing": "drop"}
    model = of.fit(x.held(rng), table.y, endogenous="e", instruments=z.held(rng), **rows)
    check_fit(model, first, second, "fit")
    stream = of.Accumulator(endogenous=0)
    for part in np.split(np.arange(60), np.sort(rng.integers(61, size=2))):
        chunk = x.take(part)
        stream.add(
            chunk.held(rng), chunk.y, chunk.weights, "drop", instruments=z.take(part).held(rng)
        )
    check_fit(stream.fit(), first, second, "Accumulator")


def formulas_with_effects_are_exact(rng):
    table, extra, labels, first, second = instrumented_table(rng, has_effects=True)
    data = replace(table, x=table.x | extra | {"g": labels, "y": table.y}).held(rng)
    formula = f"y ~ {' + '.join(table.x)} | g | e ~ z1 + z2"
    check_fit(
        of.fit(formula, data=data, weights=table.weights, missing="drop"), first, second, "fit"
    )


@pytest.mark.parametrize(
    "function",
    [fits_and_streams_are_exact, formulas_with_effects_are_exact],
    ids=lambda function: function.__name__,
)
@pytest.mark.rounds
def test_messy_instrument_rounds(function):
    run_rounds(function, 25)
