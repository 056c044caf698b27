"""A sandwich gives no error to the mean of a level that lies within one cluster."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import seeded

RNG, ROW = seeded("lone levels"), np.arange(240)
T = pd.DataFrame(RNG.normal(size=(240, 4)), columns=[*"xzyv"])
T = T.assign(c=ROW // 20, t=ROW % 20, h=RNG.choice([*"pq"], 240), w=RNG.uniform(1, 9, 240))
T = T.assign(g=np.where(T.c == 0, "a", RNG.choice([*"bc"], 240)), v=T.v + 2 * T.z)


def means(model, *arguments, **options):
    with pytest.warns(UserWarning, match="no variance for"):
        return model.means(*arguments, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("terms", ["g", "0 + g", "C(g, Sum)", "C(g, ref='b')"])
def test_only_that_level_has_no_error(terms, weights):
    model = of.fit(f"y ~ {terms} + x", data=T, cluster="c", weights=weights)
    a = np.column_stack([T.g == "a", T.g == "b", T.g == "c", T.x]).astype(float)
    w = T.w.to_numpy() ** bool(weights)
    influence = np.linalg.solve((a.T * w) @ a, a.T * w)
    sums = (influence * (T.y - a @ influence @ T.y).to_numpy()).reshape(4, 12, 20).sum(axis=2)
    rows = np.column_stack([np.eye(3), np.full(3, T.x.mean())])
    expected = np.linalg.norm(rows @ sums, axis=1) * np.sqrt(12 / 11 * 239 / 236)
    assert expected[0] < expected[1] / 3
    for fit in (model, pickle.loads(pickle.dumps(model))):
        found = means(fit, "g", T).to_frame().sort_values("g")
        assert_allclose(found.stderr, [np.nan, *expected[1:]], rtol=1e-10)
    assert_allclose(model.slopes("x", T).stderr, model.stderr[-1:])
    assert_allclose(model.estimate(np.eye(4)).stderr, model.stderr)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("terms", ["g + x", "g * x", "g * h + x", "g + h", "g + C(t) + x"])
def test_the_same_answers_lack_errors_as_under_cr2(terms):
    def lacking(**options):
        model = of.fit(f"y ~ {terms}", data=T.assign(c=T.c // 3 + (T.c > 0)), **options)
        answers = [model.means("g", T), model.means("g", T).pairs(), model.slopes("g", T)]
        answers += [model.slopes("x", T, by="g")] if "x" in terms else []
        return np.isnan(np.concatenate([each.stderr for each in answers]))

    assert lacking(cluster="c").any()
    assert_array_equal(lacking(cluster="c"), lacking(cluster="c", cov_type="CR2"))


@pytest.mark.parametrize(
    ("formula", "table", "options"),
    [
        ("y ~ g + x", T, {"cluster": ["t", "c"]}),
        ("y ~ g | v ~ z", T, {"cluster": "c"}),
        ("y + v ~ g + x", T, {"cluster": "c"}),
        ("y ~ g + x", T, {"cov_type": "DK", "panel": ("t", "c")}),
        ("y ~ g + x", T[19:], {"cov_type": "HC1"}),
        ("y ~ g + x", T[19:], {"cov_type": "HAC"}),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_sandwich_knows_its_lone_levels(formula, table, options):
    found = means(of.fit(formula, data=table, **options), "g", table)
    assert np.isnan(found.stderr[0]).all() and np.isfinite(found.stderr[1:]).all()


def test_a_level_in_two_clusters_keeps_its_error():
    model = of.fit("y ~ g + x", data=T.assign(c=(ROW + 10) // 20), cluster="c")
    assert np.isfinite(model.means("g", T).stderr).all()
