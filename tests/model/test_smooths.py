"""A smooth sums to zero over the rows, and its weight is the best of all."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import orthofit as of
from support.solvers import FORMULA_MODELS

pytestmark = pytest.mark.filterwarnings("error")


def test_a_factor_beside_its_smooths_is_the_mean_gap():
    table = sm.datasets.anes96.load_pandas().data
    model = of.fit("selfLR ~ C(vote) + smooth(age):C(vote)", data=table)
    gaps = model.predict(table.assign(vote=1.0)) - model.predict(table.assign(vote=0.0))
    assert model.coef[1] == pytest.approx(gaps.mean(), rel=1e-10)
    # These are mgcv's, whose basis is another.
    assert_allclose([model.coef[1], model.stderr[1]], [1.694, 0.077], atol=2e-3)


@pytest.mark.parametrize("fit", FORMULA_MODELS.values(), ids=FORMULA_MODELS)
@pytest.mark.parametrize("terms", ["{s}", "g + {s}:g", "0 + g + {s}", "{s}:z", "g * z + {s}:z:g"])
def test_the_other_coefficients_do_not_depend_on_where_it_is_pinned(fit, terms):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(300) ** 2, "z": rng.normal(9, 1, 300)})
    table["g"] = np.array(list("abc"))[np.arange(300) // 100]
    table["y"] = np.sin(5 * table.x) * table.z + rng.normal(size=300)
    formula = "y ~ " + terms.format(s="smooth(x, 6, domain=(0, 1))")
    model, (columns, _, names) = fit(formula, table), of.design_matrix(formula, table)
    is_plain = ["smooth" not in name for name in names]
    # Averaged over x, with the other inputs of one row, a smooth adds nothing.
    for row in (0, 150, 299):
        averaged = model.predict(table.assign(z=table.z[row], g=table.g[row])).mean()
        assert averaged == pytest.approx(columns[row, is_plain] @ model.coef[is_plain], rel=1e-8)


@pytest.mark.parametrize("far", [30, 999, -5000])
def test_one_far_row_does_not_trap_the_weight(far):
    rng = np.random.default_rng(0)
    x = np.append(rng.random(300), far)
    y = np.sin(6 * x) + rng.normal(0, 0.2, 301)
    cubic = np.polynomial.Polynomial.fit(x[:-1], y[:-1], 3)
    assert of.fit(x, y, basis=of.Smooth()).rss < 1.02 * ((y - cubic(x))[:-1] ** 2).sum()
