"""`orthofit.xarray.fit`, and DataArrays anywhere else in the library."""

import inspect
import pickle

import cftime
import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.exceptions import RankWarning
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
import orthofit.scipy
import orthofit.sklearn
from orthofit.xarray import fit
from support import run_python, seeded

pytestmark = pytest.mark.filterwarnings("error::numpy.exceptions.RankWarning")
STEPS = 30
DAYS = 11_000 + 10.0 * np.arange(STEPS)
TIMES = {
    "dates": DAYS.astype("M8[D]").astype("M8[ns]"),
    "noleap": cftime.num2date(DAYS, "days since 1970-01-01", "noleap"),
    "360_day": cftime.num2date(DAYS, "days since 1970-01-01", "360_day"),
    "standard": cftime.num2date(DAYS, "days since 1970-01-01", "standard"),
}


def make_cube(times="dates"):
    """A cube with gaps, whose first two latitudes are empty, and whose time is not first."""
    rng = seeded("cube")
    values = rng.normal(size=(4, STEPS, 5)) + 0.01 * DAYS[:, None] * rng.normal(size=(4, 1, 5))
    values[rng.random(values.shape) < 0.25] = np.nan
    values[:2] = np.nan
    coords = {
        "lat": ("lat", [60.0, 30.0, 0.0, -30.0], {"units": "degrees_north"}),
        "time": TIMES[times],
        "lon": 10 * np.arange(5),
        "area": (("lat", "lon"), rng.random((4, 5))),
        "season": ("time", np.array(list("abc"))[np.arange(STEPS) % 3]),
        "rain": ("time", rng.uniform(1, 2, STEPS)),
        "level": 850,
    }
    return xr.DataArray(values, coords, ("lat", "time", "lon"), attrs={"units": "K"})


CUBE = make_cube()


def assert_agrees_with_fit(found, x=DAYS, by_pixel=lambda i, j: {}, **options):
    assert found.coef.dims == ("term", "lat", "lon") and found.nobs.dtype == np.int64
    assert_array_equal(found.nobs[:2], 0)
    for name in found.data_vars.keys() - {"nobs"}:
        assert found[name].isel(lat=[0, 1]).isnull().all()
    for i, j in np.ndindex(2, 5):
        y = CUBE.values[2 + i, :, j]
        alone = of.fit(x, y, missing="drop", **options, **by_pixel(2 + i, j))
        for name, values in found.isel(lat=2 + i, lon=j).items():
            expected = getattr(alone, "pvalues" if name == "pvalue" else name)
            assert_allclose(values, expected, rtol=1e-8, err_msg=name)


def never(*_, **__):
    raise AssertionError("something was computed")


@pytest.mark.parametrize("times", TIMES)
def test_a_cube_with_gaps_agrees_with_fit_in_memory_and_on_a_cluster(times, client):
    cube, basis = make_cube(times), of.Polynomial(1) + of.Fourier(365, 1)
    in_memory = fit(cube, "time", basis=basis)
    assert list(in_memory) == ["coef", "stderr", "pvalue", "nobs", "rss", "r2"]
    assert in_memory.term.values.tolist()[:2] == ["intercept", "time"]
    assert_agrees_with_fit(in_memory, basis=basis)
    with dask.config.set(scheduler=never):
        lazy = fit(cube.chunk(lat=2, lon=3), "time", basis=basis)
    assert lazy.coef.chunks == ((4,), (2, 2), (3, 2))
    assert_agrees_with_fit(lazy.compute(scheduler=client), basis=basis)


def test_the_slopes_are_those_of_numpy():
    found = fit(CUBE, "time").sel(lat=0, lon=20)
    y = CUBE.sel(lat=0, lon=20).values
    assert_allclose(found.coef[::-1], np.polyfit(DAYS[y == y], y[y == y], 1), rtol=1e-9)


def test_coordinates_are_kept_with_their_attributes():
    found = fit(CUBE, "time")
    assert set(found.coords) == {"term", "lat", "lon", "area", "level"}
    xr.testing.assert_identical(found.area, CUBE.area)
    assert found.lat.attrs == {"units": "degrees_north"} and not found.coef.attrs
    xr.testing.assert_identical(pickle.loads(pickle.dumps(found)), found)
    xr.testing.assert_allclose(fit(CUBE[3, :, 1], "time"), found.isel(lat=3, lon=1))


@pytest.mark.parametrize("chunks", [{"time": 7}, {"lat": 1, "lon": 1}, {"time": 1, "lon": 2}])
def test_any_chunks_give_the_same_knots_and_levels(chunks):
    cube = CUBE.copy()
    cube[3, cube.season.values == "c"] = np.nan
    options = {"x": ["time", "season"], "basis": {"time": of.Spline(4)}}
    with pytest.warns(RankWarning, match="5 of 20 targets cannot identify"):
        expected = fit(cube, "time", **options)
    assert expected.term.values[-1] == "season[T.c]" and expected.coef[-1, 3].isnull().all()
    xr.testing.assert_allclose(fit(cube.chunk(chunks), "time", **options).compute(), expected)


TWO = {"time": DAYS, "rain": CUBE.rain.values}


@pytest.mark.parametrize(
    "x",
    [
        ["time", "rain"],
        [CUBE.time, CUBE.rain],
        {"time": "time", "rain": CUBE.rain.values},
        xr.Dataset({"t": CUBE.time.variable, "r": CUBE.rain.variable}),
        xr.DataArray(np.array(list(TWO.values())), {"kind": list(TWO), "time": CUBE.time.values}),
        pd.DataFrame(TWO),
        np.column_stack(list(TWO.values())),
    ],
)
def test_x_may_be_held_in_many_ways(x):
    found = fit(CUBE, "time", x)
    assert_agrees_with_fit(found, TWO)
    assert found.term.values[2] in ("rain", "r", "x1")


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        ({"weights": "rain"}, {"weights": CUBE.rain.values}),
        ({"sigma": CUBE.rain}, {"sigma": CUBE.rain.values}),
        ({"sigma": 2.0}, None),
        ({"cluster": "season"}, {"cluster": CUBE.season.values}),
        ({"absorb": [CUBE.season]}, {"absorb": CUBE.season.values}),
        ({"cov_type": "HAC", "time": "time"}, {"cov_type": "HAC", "time": np.arange(STEPS)}),
        ({"cov_type": "HC3", "intercept": False}, None),
        ({"l2": 5.0, "standardize": True}, None),
        ({"loss": "absolute"}, None),
        ({"bounds": (0, None)}, None),
        ({"cluster": np.arange(STEPS) // 3, "cov_type": "CR2"}, None),
        (
            {"panel": ("season", "time"), "cov_type": "DK"},
            {"panel": (CUBE.season.values, CUBE.time.values), "cov_type": "DK"},
        ),
        ({"endogenous": [0], "instruments": DAYS + 50 * CUBE.rain}, None),
    ],
    ids=lambda options: " ".join(options or ""),
)
def test_options_mean_what_they_do_in_fit(given, plain):
    found = fit(CUBE.chunk(lat=2), "time", **given).compute()
    assert_agrees_with_fit(found, **(plain or given))
    assert ("stderr" in found) == given.keys().isdisjoint({"l2", "bounds"})


def test_it_has_every_option_of_fit():
    options, ours = (set(inspect.signature(own).parameters) for own in (of.fit, fit))
    assert options - ours == {"data", "progress"}


@pytest.mark.parametrize("role", ["weights", "sigma"])
@pytest.mark.parametrize("dims", [("lon", "time", "lat"), ("time", "lon"), ("lat",)])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_weights_and_sigma_broadcast_by_name(role, dims, is_lazy):
    shape = [CUBE.sizes[dim] for dim in dims]
    values = xr.DataArray(seeded(*dims).uniform(1, 3, shape), dims=dims)
    whole = values.broadcast_like(CUBE).transpose(*CUBE.dims).values
    cube, values = (CUBE.chunk(lon=2), values.chunk(3)) if is_lazy else (CUBE, values)
    found = fit(cube, "time", **{role: values}).compute()
    assert_agrees_with_fit(found, by_pixel=lambda i, j: {role: whole[i, :, j]})


def test_min_obs_blanks_short_pixels_and_keeps_their_counts():
    found, counts = fit(CUBE, "time", min_obs=23), CUBE.count("time")
    assert 0 < (counts >= 23).sum() < 10
    assert_array_equal(found.nobs, counts)
    assert_array_equal(found.r2.notnull(), counts >= 23)
    assert fit(CUBE[:2], "time").coef.isnull().all()
    assert fit(CUBE[:0], "time").coef.shape == (2, 0, 5)


def test_a_dependent_design_warns_once_even_if_the_fit_is_lazy():
    for cube in (CUBE, CUBE.chunk(lon=1)):
        with pytest.warns(RankWarning, match="rank 2 for 3") as caught:
            found = fit(cube[3:, :, :1], "time", {"a": "rain", "b": 2 * CUBE.rain}).compute()
        assert len(caught) == 1 and found.stderr[1:].isnull().all()


BACKWARDS = CUBE.rain[::-1]


@pytest.mark.parametrize("times", ["dates", "360_day"])
def test_a_name_may_be_that_of_a_part_of_the_dates(times):
    cube = make_cube(times)
    named = fit(cube, "time", "time.dayofyear", absorb="time.season")
    given = fit(cube, "time", cube.time.dt.dayofyear, absorb=cube.time.dt.season)
    xr.testing.assert_identical(named, given)
    assert np.isfinite(named.coef).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(CUBE, "time", "time.era"), "no coordinate 'time.era' to serve as x"),
        (lambda: fit(CUBE, "time", "rain.year"), "no coordinate 'rain.year' to serve as x"),
        (lambda: fit(CUBE, "year"), "no dimension 'year'; its dimensions are"),
        (lambda: fit(CUBE.values, "time"), "must be a DataArray"),
        (lambda: fit(CUBE.to_dataset(name="t"), "time"), "pick one of its variables"),
        (lambda: fit(CUBE.drop_vars("time"), "time"), "no coordinate for 'time'"),
        (lambda: fit(CUBE, "time", "snow"), "no coordinate 'snow' to serve as x"),
        (lambda: fit(CUBE, "time", ["rain", "snow"]), "no coordinate 'snow' to serve as x"),
        (lambda: fit(CUBE, "time", absorb=["season", "era"]), "no coordinate 'era'"),
        (lambda: fit(CUBE, "time", weights=np.ones(CUBE.shape)), "weights must be a DataArray"),
        (lambda: fit(CUBE, "time", sigma=np.ones(CUBE.shape)), "sigma must be a DataArray"),
        (lambda: fit(CUBE, "time", CUBE), "x must lie along 'time' alone"),
        (lambda: fit(CUBE, "time", CUBE.rain[1:]), "y has 30 entries and x has 29"),
        (lambda: fit(CUBE, "time", DAYS[1:]), "x has 29 rows, but y has 30"),
        (lambda: fit(CUBE, "time", BACKWARDS), "x and y disagree along 'time'"),
        (lambda: fit(CUBE, "time", {"a": BACKWARDS}), "disagree along 'time'"),
        (lambda: fit(CUBE, "time", BACKWARDS.to_series()), "disagree"),
        (lambda: fit(CUBE, "time", make_cube("noleap").rain), "disagree along 'time'"),
        (lambda: fit(CUBE, "time", weights=CUBE.area[::-1]), "disagree along 'lat'"),
        (lambda: fit(CUBE, "time", weights=CUBE.rename(lon="z")), "dimension 'z', which y lacks"),
        (lambda: fit(CUBE, "time", weights=CUBE.area, sigma=1), "give one of the two"),
        (lambda: fit(CUBE, "time", cluster=BACKWARDS), "disagree along 'time'"),
        (lambda: fit(CUBE.rename(lon="term"), "time"), "the name 'term'"),
        (lambda: fit(CUBE, "time", missing="raise"), "missing value"),
        (lambda: fit(CUBE.chunk(), "time", l2=-1), "l2"),
        (lambda: fit(CUBE.fillna(np.inf).chunk(), "time").compute(), "has inf"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_list_with_a_label_for_each_step_is_not_a_list_of_names():
    listed = fit(CUBE, "time", absorb=CUBE.season.values.tolist())
    xr.testing.assert_identical(listed, fit(CUBE, "time", absorb="season"))


def test_a_faulty_entry_is_given_with_the_order_of_its_indices():
    cube = CUBE.copy()
    cube[3, 7, 1] = np.inf
    order = r"\('time', 'lat', 'lon'\)"
    with pytest.raises(ValueError, match=rf"indexing by {order}: y\[:, 3, 1\] has inf at row 7"):
        fit(cube, "time")
    with pytest.raises(ValueError, match=rf"one chunk by {order}: y\[:, 1, 1\] has inf at row 7"):
        fit(cube.chunk(lat=2), "time").compute(scheduler="synchronous")


FULL = CUBE.transpose("time", ...).fillna(1.0)
SERIES, MATRIX = FULL[:, 3, 0], FULL[:, 2, :2].rename(lon="column")


@pytest.mark.parametrize(
    "call",
    [
        lambda y: of.fit(CUBE.rain, y),
        lambda y: of.fit(MATRIX, SERIES, weights=y**2),
        lambda y: of.fit(DAYS, FULL, sigma=y**2),
        lambda y: of.fit(MATRIX, SERIES, cluster=y > y.median()),
        lambda y: of.fit(MATRIX, SERIES, absorb=[y > y.median()]),
        lambda y: of.fit({"a": CUBE.rain, "b": y}, DAYS),
        lambda y: of.fit("y ~ x", data={"x": CUBE.rain, "y": y}),
        lambda y: of.fit(CUBE.rain.to_series(), y),
        lambda y: of.fit(CUBE.rain.rename(time="date"), y),
        lambda y: of.fit(MATRIX, SERIES).residuals(MATRIX, y),
        lambda y: of.Accumulator().add(MATRIX, y),
        lambda y: of.rolling(MATRIX, y, 9),
        lambda y: of.fit_by(MATRIX, SERIES, by=y > y.median()),
        lambda y: of.cross_validate(MATRIX, SERIES, cv=y > y.median()),
        lambda y: of.solve(MATRIX, y),
        lambda y: of.solve(MATRIX, SERIES, weights=y**2),
        lambda y: of.lstsq(MATRIX, y),
        lambda y: of.project(MATRIX, y),
        lambda y: of.polyfit(CUBE.rain, y, 1),
        lambda y: orthofit.scipy.lstsq(MATRIX, y),
        lambda y: orthofit.scipy.nnls(MATRIX, y),
        lambda y: orthofit.sklearn.Ridge().fit(MATRIX, y),
        lambda y: orthofit.sklearn.RidgeClassifier().fit(MATRIX, y > y.median()),
    ],
)
def test_coordinates_that_disagree_are_an_error_everywhere(call):
    call(SERIES)
    with pytest.raises(ValueError, match=r"coordinates of .* disagree"):
        call(SERIES[::-1])


def test_the_other_axes_of_a_cube_must_agree_too():
    square = FULL[:, :, :4]
    with pytest.raises(ValueError, match="disagree along 'lat'"):
        of.fit(DAYS, square, weights=square[:, ::-1] ** 2)
    with pytest.raises(ValueError, match="transpose them"):
        of.fit(DAYS, square, weights=square.transpose("time", "lon", "lat") ** 2)
    with pytest.raises(ValueError, match="transpose them"):
        of.fit(CUBE.rain[:4], CUBE[:, :4].fillna(0))
    expected = of.fit(DAYS, FULL.values).coef
    assert_array_equal(of.fit(pd.Series(DAYS), FULL).coef, expected)
    assert_array_equal(of.fit(FULL.time, FULL).coef, expected)


def test_a_model_remembers_its_calendar():
    model = pickle.loads(pickle.dumps(of.fit(TIMES["noleap"], DAYS)))
    assert_allclose(model.predict([cftime.DatetimeNoLeap(1971, 3, 1, 12)]), 365 + 59.5)
    for other in ("360_day", "dates"):
        with pytest.raises(ValueError, match="the model has dates of the noleap calendar"):
            model.predict(TIMES[other])
    with pytest.raises(ValueError, match="several calendars"):
        of.fit(np.r_[TIMES["noleap"][:15], TIMES["360_day"][15:]], DAYS)
    assert_allclose(of.fit(TIMES["standard"], DAYS).predict(TIMES["dates"]), DAYS)


def test_no_adapter_is_loaded_until_it_is_asked_for():
    printed = run_python("""
        import sys
        import orthofit
        orthofit.fit([1, 2, 4], [[[1, 2]], [[2, 3]], [[5, 1]]])
        assert not {"xarray", "cftime", "polars", "duckdb", "pyarrow", "dask"} & set(sys.modules)
        sys.modules["xarray"] = None
        try:
            import orthofit.xarray
        except ImportError as error:
            print(error)
    """)
    assert "orthofit[xarray]" in printed
