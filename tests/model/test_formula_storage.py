"""A stored formula keeps its meaning, and streams merge only if they mean the same."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from orthofit._storage import migrations
from support import seeded

pytestmark = pytest.mark.filterwarnings("error")

RNG = seeded("stored formulas")
T = pd.DataFrame(
    {
        "x": RNG.normal(size=40),
        "z": RNG.uniform(1, 2, 40),
        "k": RNG.integers(10, 16, 40),
        "p": RNG.random(40) < 0.5,
        "q": RNG.random(40) < 0.5,
        "y": RNG.normal(size=40),
    }
)
SQUARES = pd.Series(np.arange(20.0) ** 2, name="squares")


def impute(v):
    return v.fillna(0)


def under_format_4(original):
    """Return a model or a stream whose formula is what opening format 4 makes of it."""
    state = original.__getstate__()
    design = state.get("contents", state)["design"]
    for variable in design["formula"]["inputs"]:
        variable["state"] = {}
        variable["kinds"] = tuple((family, None) for family, _ in variable["kinds"])
    design["formula"] = migrations._design_from_4(design)["formula"]
    twin = object.__new__(type(original))
    twin.__setstate__(state)
    return twin


GAPPY = T.assign(x=T.x.mask(T.index == 3))


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("-p", ~T.p),
        ("p + q", T.p | T.q),
        ("round(z)", T.z.round()),
        ("exp10(z)", T.z**10),
        ("k.astype(str).str[-3:].astype(float)", T.k % 10),
        ("impute(x)", GAPPY.x),
        ("(x > 0).fillna(False)", (T.x > 0).astype(float).mask(GAPPY.x.isna())),
        ("np.log(z - 1.5) > -2", T.z > 1.5 + np.exp(-2)),
    ],
)
def test_a_model_of_format_4_predicts_as_it_did(term, expected):
    model = under_format_4(of.fit(f"y ~ I({term})", data=T, missing="drop"))
    assert_allclose(model.predict(GAPPY), model.coef[0] + model.coef[1] * expected)


@pytest.mark.parametrize(
    "term", ["exp10(z)", "I(p + q)", "I(-p)", "I((x > 9) + (z > 1.5))", "I(k.astype(str) == '11')"]
)
def test_streams_that_differ_by_their_format_do_not_merge(term):
    new = of.Accumulator(f"y ~ {term}").add(T[20:])
    old = under_format_4(of.Accumulator(f"y ~ {term}").add(T[:20]))
    for first, second in [(old, new), (pickle.loads(pickle.dumps(new)), old)]:
        with pytest.raises(ValueError, match="means different things"):
            first.merge(second)


@pytest.mark.parametrize(
    "term",
    ["I(x + z)", "I(p + x)", "np.log(k + 1)", "I(k.fillna(0) + impute(x))", "k.map(SQUARES)"],
)
def test_those_that_mean_the_same_do(term):
    formula = f"y ~ {term}"
    old = under_format_4(of.Accumulator(formula).add(T[:20]))
    merged = old.merge(of.Accumulator(formula).add(T[20:]))
    assert_allclose(merged.fit().coef, of.fit(formula, data=T).coef)


def test_a_built_in_does_not_merge_with_a_function_of_its_name():
    def with_other_log():
        log = np.log10  # noqa: F841
        return of.Accumulator("y ~ log(z)").add(T[:20])

    built_in = of.Accumulator("y ~ log(z)").add(T[20:])
    for first, second in [(built_in, with_other_log()), (with_other_log(), built_in)]:
        with pytest.raises(ValueError, match="'log' in the formula means different things"):
            first.merge(second)


@pytest.mark.parametrize("stored", [2, 3])
def test_a_stored_name_is_compared_with_a_stored_part(stored):
    centre = 2  # noqa: F841
    new = of.Accumulator("y ~ I(x - centre / 4)").add(T[20:])
    state = new.__getstate__()
    state["contents"]["design"]["formula"]["context"] = {"centre": ("object", stored)}
    old = object.__new__(of.Accumulator)
    old.__setstate__(state)
    if stored == 2:
        assert old.merge(new).fit().nobs == 40
    else:
        with pytest.raises(ValueError, match="means different things"):
            old.merge(new)
