"""What a release stored opens in every later one, and damage is explained.

The files in `tests/samples/` are never rewritten. A new format adds files beside them.
"""

import copy
import io
import pickle
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support import exact_lstsq, noise, one
from support.clusters import Textbook

SAMPLES = Path(__file__).parents[1] / "samples"

# Every entry is exact in binary, so these are the same numbers on every platform.
T = np.arange(40) / 4
U = noise(40, 3)
Y = 3 + 2 * T - U + noise(40)
GAPPY = np.where(np.arange(40) % 5 == 0, np.nan, U * T)
W = 1.0 + np.arange(40) % 3
DAYS = 19_000 + np.arange(40)
CURVES = np.column_stack(
    [T, T * T, np.sin(np.pi * T / 2), np.cos(np.pi * T / 2), np.exp(-((T - 5) ** 2) / 8)]
)
SHARES = np.column_stack([T / 30, 1 - T / 30]).astype(np.float32)
EXCLUSIVE = np.column_stack([np.maximum(T - 4, 0), np.maximum(4 - T, 0)])

HUGE = np.where(np.arange(40) == 7, 1e30, 1)
FILLED = np.where(np.arange(40)[:, None] % 9 == 4, 1e20, np.column_stack([T, U]))

G = np.array(list("abc"))[np.arange(40) * 3 // 40]
TABLE = {"t": T, "u": U, "g": G, "y": Y}
LEVELS = np.equal.outer(G, ["b", "c"])

PRODUCTS = "y ~ t * u + I(t**2)"
SMOOTH = "y ~ u + smooth(t, 5, domain=(0, 10))"
TINY = np.column_stack([T, 1e-12 * U, 2.0**-50 * (np.arange(40) % 3 - 1)])
CUBE = np.column_stack([Y, GAPPY, U, -Y]).reshape(40, 2, 2)

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


TRENDS = {
    "data": TABLE | {"unit": np.arange(40) // 8, "period": np.arange(40) % 8 * 5},
    "panel": ("unit", "period"),
    "cluster": "unit",
    "cov_type": "CR2",
}


def make_samples():
    """The objects that the samples hold. Each accumulator has seen the first 30 rows."""
    curves = of.Polynomial(2) + of.Fourier(4, 1) + of.Gaussian([5], 2)
    table = of.Accumulator()
    for rows in (slice(0, 10), slice(10, 30)):
        x, y = {"t": T[rows], "u": U[rows]}, {"y": Y[rows], "gappy": GAPPY[rows]}
        table.add(x, y, W[rows], missing="drop")
    return {
        "accumulator-empty": of.Accumulator(basis=of.Polynomial(2)),
        "accumulator-table": table,
        "accumulator-curves": of.Accumulator(basis=curves).add(T[:30], Y[:30]),
        "accumulator-function": of.Accumulator(basis=abs, intercept=False).add(U[:30], Y[:30]),
        "fit-curves": of.fit(T, Y, basis=curves, weights=W),
        "fit-robust": of.fit({"day": DAYS.astype("M8[D]"), "u": U}, Y, cov_type="HC0"),
        "fit-ridge": of.fit(np.column_stack([T, U]), Y, l2=5),
        "fit-series": of.autoregress(Y, [1, 3]),
        "accumulator-shares": of.Accumulator().add(SHARES[:30], Y[:30]),
        "accumulator-exclusive": of.Accumulator(basis=of.Polynomial(2)).add(EXCLUSIVE[:30], Y[:30]),
        "accumulator-durations": of.Accumulator().add(DAYS[:30].astype("m8[D]"), Y[:30]),
        "fit-deficient": of.fit(np.column_stack([T, 2 * T, T == 1]), Y, cov_type="HC3"),
        "accumulator-formula": of.Accumulator("y ~ g * np.abs(u)").add(data=rows_of(slice(20))),
        "accumulator-graded": of.Accumulator().add(np.column_stack([T, U])[:30], Y[:30], HUGE[:30]),
        "accumulator-filled": of.Accumulator().add(FILLED[:30], Y[:30]),
        "accumulator-by-column": of.Accumulator(basis={"t": of.Smooth(5, domain=(0, 10))}),
        "fit-formula": of.fit("y ~ C(g, Sum) + center(u) + spline(t, 2, degree=1)", data=TABLE),
        "fit-bounded": of.fit(np.column_stack([T, U]), Y, bounds=(0, 0.5)),
        "fit-panel": of.fit("y ~ u | g + I(t % 1)", data=TABLE, cluster=[G, np.arange(40) // 2]),
        "accumulator-products": of.Accumulator(PRODUCTS).add(data=rows_of(slice(30))),
        "accumulator-tiny": of.Accumulator().add(TINY[:30], Y[:30]),
        "accumulator-smooth": of.Accumulator(SMOOTH).add(data=rows_of(slice(30))),
        "fit-products": of.fit(PRODUCTS, data=TABLE),
        "fit-trends": of.fit("y ~ lag(u) | g[t]", **TRENDS),
        "fit-huber": of.fit(T, Y, loss="huber", tuning=1.0),
        "fit-quantiles": of.fit("y ~ t", data=TABLE, quantile=[0.3, 0.6]),
        "fit-sigma-x": of.fit(T, Y, sigma=W, sigma_x=0.5),
        "fit-smooth": of.fit(SMOOTH, data=TABLE),
        "fit-cube": of.fit(T, CUBE, missing="drop", min_obs=35),
    }


def rows_of(rows):
    return {name: values[rows] for name, values in TABLE.items()}


class PlainUnpickler(pickle.Unpickler):
    """Refuses a pickle that names NumPy or a private class, either of which may move."""

    def find_class(self, module, name):
        assert f"{module}.{name}" in ("orthofit.Accumulator", "orthofit.Fit", "builtins.abs")
        return super().find_class(module, name)


@pytest.fixture(params=["format-1", "format-2", "format-3", "format-4", "format-5", "today"])
def load(request):
    def loaded(name):
        if request.param == "today":
            stored = pickle.dumps(make_samples()[name])
        else:
            stored = (SAMPLES / request.param / f"{name}.pickle").read_bytes()
        return PlainUnpickler(io.BytesIO(stored)).load()

    loaded.is_format_1 = request.param == "format-1"
    return loaded


def exact(design, y, **options):
    return exact_lstsq(design, y, **options).x


class TestSamples:
    def test_an_empty_accumulator(self, load):
        model = load("accumulator-empty").add(T, Y).fit()
        assert_allclose(model.coef, exact(one(T, T * T), Y), rtol=1e-12)

    def test_an_accumulator_of_named_weighted_columns_with_gaps(self, load):
        x, y = {"u": U[30:], "t": T[30:]}, {"gappy": GAPPY[30:], "y": Y[30:]}
        model = load("accumulator-table").add(x, y, W[30:], missing="drop").fit()
        assert model.names == ["intercept", "t", "u"]
        for k, target in enumerate([Y, GAPPY]):
            kept = ~np.isnan(target)
            truth, n = exact_lstsq(one(T, U)[kept], target[kept], weights=W[kept]), kept.sum()
            deviance = n * (np.log(2 * np.pi * float(truth.rss) / n) + 1) - np.log(W[kept]).sum()
            assert_allclose(model.coef[:, k], truth.x, rtol=1e-12)
            assert_allclose(model.aic[k], deviance + 2 * 3, rtol=1e-12)
            assert model.nobs[k] == n

    def test_an_accumulator_with_every_built_in_basis(self, load):
        model = load("accumulator-curves").add(T[30:], Y[30:]).fit()
        assert_allclose(model.coef, exact(one(CURVES), Y), rtol=1e-11)

    def test_an_accumulator_with_a_function(self, load):
        rest = of.Accumulator(basis=abs, intercept=False).add(U[30:], Y[30:])
        model = rest.merge(load("accumulator-function")).fit()
        assert_allclose(model.coef, [abs(U) @ Y / (U @ U)], rtol=1e-13)
        assert_allclose(model.r2, (abs(U) @ Y) ** 2 / (U @ U) / (Y @ Y), rtol=1e-13)

    def test_a_fit_with_classical_statistics(self, load):
        model, design = load("fit-curves"), one(CURVES)
        truth = exact_lstsq(design, Y, weights=W)
        cov = float(truth.rss) / 34 * np.linalg.inv(design.T * W @ design)
        assert_allclose(model.coef, truth.x, rtol=1e-11)
        assert_allclose(model.rss, float(truth.rss), rtol=1e-12)
        assert_allclose(model.predict(T), design @ truth.x, rtol=1e-11)
        assert_allclose(model.cov, cov, rtol=1e-9)
        assert_allclose(model.stderr, np.sqrt(np.diag(cov)), rtol=1e-9)
        assert_allclose(model.f_pvalue, model.test(np.eye(6)[1:]).pvalue, rtol=1e-8)

    def test_a_fit_on_dates_with_robust_errors(self, load):
        model, design = load("fit-robust"), one(DAYS - 19_000, U)
        fitted = design @ exact(design, Y)
        stderr = np.linalg.norm(np.linalg.pinv(design) * (Y - fitted), axis=1)
        assert_allclose(model.predict({"u": U, "day": DAYS.astype("M8[D]")}), fitted, rtol=1e-11)
        assert_allclose(model.stderr[1:], stderr[1:], rtol=1e-11)

    def test_a_penalised_fit(self, load):
        model = load("fit-ridge")
        assert_allclose(model.coef, exact(one(T, U), Y, l2=[0, 5, 5]), rtol=1e-12)
        with pytest.raises(ValueError, match="penalised"):
            model.conf_int()

    def test_an_accumulator_remembers_single_precision(self, load):
        assert load("accumulator-shares").add(SHARES[30:], Y[30:]).fit().rank == 2

    def test_an_accumulator_of_a_polynomial_with_a_zero_column(self, load):
        model = load("accumulator-exclusive").add(EXCLUSIVE[30:], Y[30:]).fit()
        expected = exact(one(EXCLUSIVE, EXCLUSIVE**2), Y)
        assert_allclose(model.coef, np.insert(expected, 4, 0), rtol=1e-11)

    def test_an_accumulator_knows_or_learns_its_kind_of_time(self, load):
        stream = load("accumulator-durations").add(DAYS[30:].astype("m8[D]"), Y[30:])
        assert_allclose(stream.fit().coef, exact(one(DAYS), Y), rtol=1e-11)
        with pytest.raises(ValueError, match="has durations there"):
            stream.add(DAYS.astype("M8[D]"), Y)

    def test_a_deficient_fit(self, load):
        model = load("fit-deficient")
        expected = exact(one(T, T == 1), Y)
        assert_allclose(model.predict([[3, 6, 0]]), expected[0] + 3 * expected[1], rtol=1e-12)
        assert (model.rank, model.edf, model.df_resid) == (3, 3, 37)
        is_bounded = np.isfinite(model.predict_interval([[3, 6, 0], [3, 7, 0], [3, 6, 1]])[0])
        assert is_bounded.tolist() == [True, load.is_format_1, load.is_format_1]

    def test_an_autoregression(self, load):
        coef = exact(one(Y[2:-1], Y[:-3]), Y[3:])
        assert_allclose(load("fit-series").forecast(1), [coef @ [1, Y[-1], Y[-3]]], rtol=1e-12)


@pytest.mark.parametrize("load", ["format-3", "format-4", "format-5", "today"], indirect=True)
class TestSamplesOfTables:
    def test_an_accumulator_with_a_formula_meets_a_new_level(self, load):
        model = load("accumulator-formula").add(data=rows_of(slice(20, None))).fit()
        design = one(LEVELS, abs(U), LEVELS * abs(U)[:, None])
        assert_allclose(model.coef, exact(design, Y), rtol=1e-12)

    def test_an_accumulator_with_a_basis_for_one_column(self, load):
        model = load("accumulator-by-column").add({"t": T, "u": U}, 1 + 2 * T - U).fit()
        assert_allclose(model.predict({"t": [5], "u": [1]}), [10], rtol=1e-12)

    def test_an_accumulator_with_a_huge_weight(self, load):
        model = load("accumulator-graded").add(np.column_stack([T, U])[30:], Y[30:]).fit()
        assert_allclose(model.coef, exact(one(T, U), Y, weights=HUGE), rtol=1e-12)

    def test_a_fit_keeps_what_its_terms_learnt(self, load):
        model, design = load("fit-formula"), one(LEVELS, U, T, abs(T - np.median(T)))
        assert_allclose(model.predict(rows_of(slice(3))), design[:3] @ exact(design, Y), rtol=1e-12)

    def test_a_fit_keeps_that_it_had_bounds(self, load):
        assert load("fit-bounded").coef[1:].tolist() == [0.5, 0]
        with pytest.raises(ValueError, match="bounds"):
            load("fit-bounded").conf_int()

    def test_a_fit_keeps_its_effects_and_its_clusters(self, load):
        model, design = load("fit-panel"), one(U, LEVELS, np.equal.outer(T % 1, [0.25, 0.5, 0.75]))
        fitted, cycle = design @ exact(design, Y), np.arange(40) // 2
        scores = np.linalg.pinv(design)[1] * (Y - fitted)
        variance = scores @ (np.equal.outer(G, G) | np.equal.outer(cycle, cycle)) @ scores
        assert_allclose(model.predict(TABLE), fitted, rtol=1e-12)
        assert_allclose(model.stderr**2, variance * 39 / 35 * 3 / 2, rtol=1e-11)
        assert list(model.effects["g"]) == ["a", "b", "c"]


@pytest.mark.parametrize("load", ["format-5", "today"], indirect=True)
def test_a_fit_of_a_cube_with_a_short_pixel(load):
    model = load("fit-cube")
    assert model.nobs.tolist() == [[40, 32], [40, 40]] and np.isnan(model.coef[:, 0, 1]).all()
    assert_allclose(model.predict(T)[:, 1, 0], one(T) @ exact(one(T), U), rtol=1e-12)


@pytest.mark.parametrize("load", ["format-5", "today"], indirect=True)
def test_a_fit_keeps_its_lags_its_slopes_and_its_degrees_of_freedom(load):
    model = load("fit-trends")
    rows = np.flatnonzero(np.arange(40) % 8)
    levels = one(LEVELS)[rows]
    effects = np.hstack([levels, levels * T[rows, None]])
    design = np.column_stack([U[rows - 1], effects])
    assert_allclose(
        model.predict(TRENDS["data"])[rows], design @ exact(design, Y[rows]), rtol=1e-10
    )
    truth = Textbook(design[:, :1], effects, Y[rows], rows // 8)
    assert_allclose(model.df_test, truth.satterthwaite(), rtol=1e-9)


@pytest.mark.parametrize("load", ["format-4", "format-5", "today"], indirect=True)
def test_an_accumulator_with_fill_values(load):
    model = load("accumulator-filled").add(FILLED[30:], Y[30:]).fit()
    assert_allclose(model.coef, exact(one(FILLED), Y), rtol=1e-12)


@pytest.mark.parametrize("load", ["format-4", "format-5", "today"], indirect=True)
class TestSamplesUnderTheRankRule:
    def test_an_accumulator_keeps_tiny_data_and_drops_a_residue(self, load):
        model = load("accumulator-tiny").add(TINY[30:], Y[30:]).fit()
        assert_allclose(model.coef, [*exact(one(TINY[:, :2]), Y), 0], rtol=1e-11)

    def test_an_accumulator_of_products_merges_with_a_new_one(self, load):
        expected = exact(one(T, U, T * T, T * U), Y)
        later = of.Accumulator(PRODUCTS).add(data=rows_of(slice(30, None)))
        for model in (
            load("accumulator-products").merge(later),
            later.merge(load("accumulator-products")),
        ):
            assert_allclose(model.fit().coef, expected, rtol=1e-11)

    def test_a_fit_of_products_predicts_as_it_did(self, load):
        model, design = load("fit-products"), one(T, U, T * T, T * U)
        assert_allclose(model.predict(TABLE), design @ exact(design, Y), rtol=1e-11)
        assert_allclose(model.cov, model.sigma**2 * np.linalg.inv(design.T @ design), rtol=1e-9)

    def test_smooths_predict_as_a_new_fit_does(self, load):
        expected = of.fit(SMOOTH, data=TABLE).predict(TABLE)
        later = of.Accumulator(SMOOTH).add(data=rows_of(slice(30, None)))
        for model in (load("fit-smooth"), later.merge(load("accumulator-smooth")).fit()):
            assert_allclose(model.predict(TABLE), expected, rtol=1e-6)


@pytest.mark.parametrize("name", ["Ridge", "LinearRegression"])
def test_an_estimator_that_was_stored_with_its_rows_goes_on(name):
    with warnings.catch_warnings():
        # scikit-learn warns of any pickle from another version of itself.
        warnings.simplefilter("ignore", UserWarning)
        model = pickle.loads((SAMPLES / "format-4" / f"estimator-{name}.pickle").read_bytes())
    x, l2 = np.column_stack([T, U]), float(name == "Ridge")
    model = pickle.loads(pickle.dumps(model)).partial_fit(x[30:], Y[30:])
    assert_allclose(model.coef_, exact(one(x), Y, l2=[0, l2, l2])[1:], rtol=1e-12)


def restore(original, state):
    object.__new__(type(original)).__setstate__(state)


def fields(value, path=()):
    """The path to every entry of every dict in a state."""
    if isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, dict):
                yield (*path, key)
            yield from fields(item, (*path, key))


def holder_of(state, path):
    for key in path[:-1]:
        state = state[key]
    return state


@pytest.mark.parametrize(
    "name", ["accumulator-table", "accumulator-curves", "accumulator-filled", "fit-curves"]
)
class TestDamage:
    def test_a_later_version_is_refused_by_number(self, name):
        original = make_samples()[name]
        with pytest.raises(ValueError, match=r"format version 99.*upgrade orthofit"):
            restore(original, original.__getstate__() | {"format": 99})

    def test_any_missing_field_is_noticed(self, name):
        original = make_samples()[name]
        for path in fields(original.__getstate__()):
            state = copy.deepcopy(original.__getstate__())
            del holder_of(state, path)[path[-1]]
            with pytest.raises(ValueError, match=f"stored {type(original).__name__} is .*damaged"):
                restore(original, state)

    def test_any_short_array_is_noticed(self, name):
        original = make_samples()[name]
        arrays = [path for path in fields(original.__getstate__()) if path[-1] == "float64"]
        arrays = [path for path in arrays if holder_of(original.__getstate__(), path)["float64"]]
        assert arrays
        for path in arrays:
            state = original.__getstate__()
            holder_of(state, path)["float64"] = holder_of(state, path)["float64"][:-8]
            with pytest.raises(ValueError, match="truncated or damaged"):
                restore(original, state)

    def test_an_unknown_basis_is_named(self, name):
        original = make_samples()[name]
        state = original.__getstate__()
        state.get("design", state)["basis"][0]["kind"] = "wavelet"
        with pytest.raises(ValueError, match="unknown kind 'wavelet'"):
            restore(original, state)

    def test_a_file_cut_anywhere_does_not_open(self, name):
        stored = (SAMPLES / "format-4" / f"{name}.pickle").read_bytes()
        for length in range(len(stored)):
            with pytest.raises((pickle.UnpicklingError, EOFError), match=r"truncated|Ran out"):
                pickle.loads(stored[:length])


def test_every_stored_field_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "storage.md").read_text(encoding="utf-8")
    states = [sample.__getstate__() for sample in make_samples().values()]
    paths = [path for path in fields(states) if not {"state", "context"} & set(path[:-1])]
    assert {path[-1] for path in paths if f"`{path[-1]}`" not in page} == set()


@pytest.mark.parametrize("name", ["fit-huber", "fit-quantiles", "fit-sigma-x"])
def test_a_fit_keeps_its_loss(name):
    stored = (SAMPLES / "format-5" / f"{name}.pickle").read_bytes()
    model, fresh = PlainUnpickler(io.BytesIO(stored)).load(), make_samples()[name]
    assert_allclose([model.coef, model.stderr], [fresh.coef, fresh.stderr], rtol=1e-10)
    assert str(model.summary()) == str(fresh.summary())


def test_an_absolute_fit_of_format_4_says_that_it_has_no_errors():
    model = pickle.loads((SAMPLES / "format-4" / "fit-absolute.pickle").read_bytes())
    assert_allclose(model.predict(T), of.fit(T, Y, loss="absolute").predict(T), rtol=1e-13)
    assert "least absolute deviations" in str(model.summary())
    with pytest.raises(ValueError, match="stored without stderr"):
        _ = model.stderr
