"""`standardize`, and the grids that are made from the data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import orthofit as of
from support import seeded

UNITS = 10.0 ** np.linspace(-3, 3, 20)
X = (seeded("x").normal(size=(60, 20)) + 5) * UNITS
Y = (X / UNITS)[:, :3].sum(axis=1) + 2 * seeded("y").normal(size=60)


@pytest.mark.parametrize(
    ("options", "peer"), [({"l2": 9}, Ridge(9)), ({"l1": 24}, Lasso(0.2, tol=1e-14))]
)
def test_standardised_coefficients_are_in_the_users_units(options, peer):
    expected = make_pipeline(StandardScaler(), peer).fit(X, Y)[-1].coef_ / X.std(axis=0)
    stream = of.Accumulator().add(X[:7], Y[:7]).add(X[7:], Y[7:])
    for model in (
        of.fit(X, Y, standardize=True, **options),
        stream.fit(standardize=True, **options),
    ):
        assert_allclose(model.coef[1:], expected, rtol=1e-9)


def test_each_fold_is_standardised_on_its_own_rows():
    found = of.cross_validate(X, Y, l2=9, standardize=True, cv=KFold(5))
    peer = make_pipeline(StandardScaler(), Ridge(9))
    scores = cross_val_score(peer, X, Y, cv=KFold(5), scoring="neg_mean_squared_error")
    assert_allclose(found.validation_error, -scores.mean(), rtol=1e-11)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["l1", "l2"])
def test_an_automatic_grid_holds_the_best_penalty_in_any_units(name):
    found = of.cross_validate(X, Y, standardize=True, **{name: "auto"})
    fine = of.cross_validate(X, Y, standardize=True, **{name: np.geomspace(1e-3, 1e5, 400)})
    other = of.cross_validate(X / UNITS, 1e6 * Y, standardize=True, **{name: "auto"})
    assert found.validation_error.min() <= 1.01 * fine.validation_error.min()
    assert_allclose(other.validation_error, 1e12 * found.validation_error, rtol=1e-8)


def test_a_lasso_grid_starts_where_the_first_column_enters():
    top = of.cross_validate(X, Y, l1="auto", standardize=True).candidates[0]["l1"]
    assert top == pytest.approx(2 * abs(StandardScaler().fit_transform(X).T @ Y).max())


def test_a_best_penalty_at_the_edge_is_said_to_be_so():
    with pytest.warns(UserWarning, match="edge of its grid"):
        found = of.cross_validate(X, Y, l2=[1e-3, 1e-2, 1e-1], standardize=True)
    assert found.at_edge == {"l2": "greatest"}
