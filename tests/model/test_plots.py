"""What `Fit.plot` and `Selection.plot` draw."""

import io
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

import orthofit as of
from support import noise, run_python, seeded

pytestmark = pytest.mark.filterwarnings("error", "ignore:the best l")

X = np.linspace(0, 3, 40)
Y = X**2 + noise(40) / 5


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_data_curve_bands_and_residuals():
    model = of.fit(X, Y, basis=of.Polynomial(2))
    ax = model.plot(X, Y)
    (curve, data), parabola = ax.lines, np.poly1d(np.polyfit(X, Y, 2))
    assert_array_equal(data.get_data(), [X, Y])
    assert_allclose(curve.get_ydata(), parabola(curve.get_xdata()), atol=1e-12)
    assert_allclose(ax.figure.axes[1].lines[0].get_ydata(), Y - parabola(X), atol=1e-12)
    for band, kind in zip(ax.collections, ("mean", "observation"), strict=True):
        corners = band.get_paths()[0].vertices
        ends = np.unique(corners[corners[:, 0] == 3, 1])
        assert_allclose(ends, np.ravel(model.predict_interval(3.0, kind=kind)))


@pytest.mark.parametrize(
    ("options", "bands"),
    [({"l2": 1}, 0), ({"l1": 1}, 0), ({"loss": "absolute"}, 1), ({"weights": X + 1}, 1)],
)
def test_only_bands_that_are_defined_are_drawn(options, bands):
    assert len(of.fit(X, Y, **options).plot(X, Y).collections) == bands


@pytest.mark.parametrize("kind", [pd.Index, pd.Series, list, lambda t: pl.DataFrame({"t": t})])
def test_dates_are_on_a_date_axis_and_durations_are_not(kind):
    dates = pd.date_range("2020-01-01", periods=40)
    ax = of.fit(kind(dates), Y).plot(kind(dates), Y)
    assert_array_equal(ax.lines[1].get_xdata(), dates.to_numpy())
    elapsed = kind(dates - dates[0])
    ax = of.fit(elapsed, Y).plot(elapsed, Y)
    assert_array_equal(ax.lines[1].get_xdata(), np.arange(40))
    assert ax.figure.axes[1].get_xlabel().endswith("(days)")


def test_the_curve_resolves_short_waves():
    x = np.linspace(0, 500, 40)
    ax = of.fit(x, Y, basis=of.Fourier(1, 2)).plot(x, Y)
    assert np.diff(ax.lines[0].get_xdata()).max() < 0.5 / 10


def test_several_inputs_are_drawn_against_the_fitted_value():
    x = np.column_stack([X, noise(40, 2)])
    model = of.fit(x, Y)
    order = np.argsort(model.predict(x))
    assert_array_equal(model.plot(x, Y).lines[1].get_data(), [model.predict(x)[order], Y[order]])


def test_no_inputs_are_drawn_against_the_row():
    ax = of.fit(np.empty((40, 0)), Y).plot(np.empty((40, 0)), Y)
    assert_allclose(ax.lines[0].get_data(), [np.arange(40), np.full(40, Y.mean())])


def test_targets_have_their_own_gaps_and_literal_names():
    x = {"$\\nonsense$": np.where(X == 0, np.nan, X)}
    y = {"_cost in $ or $": Y, "$\\broken{$": np.where(X > 2, np.nan, -Y)}
    ax = of.fit(x, y, missing="drop").plot(x, y)
    assert legend(ax) == list(y)
    assert [len(line.get_xdata()) for line in ax.lines[1::2]] == [39, 26]
    # Parsing these as mathematics would raise.
    ax.figure.savefig(io.BytesIO(), dpi=30)


def test_a_million_points_are_sampled_without_losing_an_outlier():
    x, y = seeded(0).random((2, 1_000_000))
    y[123_456] = 50
    ax = of.fit(x, y).plot(x, y)
    assert ax.lines[1].get_ydata().max() == 50
    assert legend(ax)[0] == "data (20,000 of 1,000,000 rows)"


@pytest.mark.parametrize("in_grid", [True, False])
def test_the_users_axes_keep_to_their_space_and_can_be_drawn_on_again(in_grid):
    figure = plt.figure()
    ax = figure.add_subplot(2, 2, 1) if in_grid else figure.add_axes((0.2, 0.5, 0.3, 0.4))
    space = ax.get_position().padded(1e-9)
    for degree in (1, 2):
        assert of.fit(X, Y, basis=of.Polynomial(degree)).plot(X, Y, ax) is ax
    assert (len(plt.get_fignums()), len(figure.axes)) == (1, 2)
    for panel in figure.axes:
        assert space.count_contains(panel.get_position().corners()) == 4


def test_no_complete_row_is_an_error():
    with pytest.raises(ValueError, match="nothing to plot"):
        of.fit(X, Y).plot(X, Y * np.nan)


@pytest.mark.parametrize(
    ("options", "positions", "scale"),
    [
        ({"basis": [of.Polynomial(d) for d in (1, 2, 9)]}, [1, 2, 9], "linear"),
        ({"basis": [None, np.exp, of.Fourier(9, 1) + np.sqrt]}, [0, 1, 2], "linear"),
        ({"l2": [0.1, 1, 10]}, [0.1, 1, 10], "log"),
        ({"l1": [0, 1, 10]}, [0, 1, 10], "symlog"),
        ({}, [0], "linear"),
    ],
)
def test_both_errors_are_drawn_and_the_best_is_marked(options, positions, scale):
    selection = of.cross_validate(X, Y, **options)
    ax = selection.plot()
    train, validation, best = ax.lines
    assert ax.get_xscale() == scale
    assert_array_equal(train.get_data(), [positions, selection.train_error])
    assert_array_equal(validation.get_data(), [positions, selection.validation_error])
    assert best.get_ydata() == [selection.validation_error.min()]


def test_a_grid_has_a_colour_for_each_penalty():
    selection = of.cross_validate(X, Y, basis=[of.Polynomial(d) for d in (1, 2, 3)], l2=[5, 0])
    ax = plt.subplots()[1]
    assert selection.plot(ax) is ax
    assert legend(ax)[:4] == ["validation", "training", "l2 = 0", "l2 = 5"]
    assert_array_equal(ax.lines[3].get_ydata(), selection.validation_error[::2])


def test_matplotlib_is_loaded_only_to_draw():
    code = """
        import sys, orthofit
        orthofit.cross_validate([1, 2, 4], [1, 2, 3], cv=3).best.summary()
        print(sorted({"matplotlib", "tqdm", "pandas", "scipy"} & set(sys.modules)))
    """
    assert run_python(code) == "[]"


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    selection = of.cross_validate(X, Y)
    for draw in (selection.plot, lambda: selection.best.plot(X, Y)):
        with pytest.raises(ImportError, match="`plot` extra"):
            draw()


TABLE = pd.DataFrame(
    {
        "x": X,
        "z": noise(40, 1) + 6,
        "g": list("aabca" * 8),
        "date": pd.date_range("2020-01-01", periods=40, tz="UTC"),
        "y": Y,
    }
)


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("tail", ["+ g", "| g"])
def test_a_partial_effect_holds_the_other_inputs_at_typical_values(hold, tail):
    model = of.fit(f"y ~ x + I(x**2) + np.log(z) {tail}", data=TABLE)
    ax = model.plot(hold(TABLE), against="x")
    (along, curve), (positions, partial) = (line.get_data() for line in ax.lines)
    b = dict(zip(model.names, model.coef, strict=True))
    effect = np.polynomial.Polynomial([curve[0], b["x"], b["I(x ** 2)"]])
    assert_allclose(curve, effect(along), atol=1e-12)
    assert_allclose(partial, effect(positions) + model.residuals(TABLE), atol=1e-12)
    assert len(ax.collections) == 1
    if tail == "+ g":
        assert_allclose(
            curve[0], model.predict({"x": [0], "z": [np.sort(TABLE.z)[20]], "g": ["a"]})
        )


@pytest.mark.parametrize("given", [("y ~ z + g + date",), (["z", "g", "date"], "y")])
def test_the_partial_effects_of_levels_and_dates(given):
    model = of.fit(*given, data=TABLE)
    b, ax = dict(zip(model.names, model.coef, strict=True)), model.plot(TABLE, against="g")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b", "c"]
    assert_allclose(np.diff(ax.lines[0].get_ydata()), np.diff([0, b["g[T.b]"], b["g[T.c]"]]))
    along, curve = model.plot(TABLE, against="date").lines[0].get_data()
    assert along[-1] == np.datetime64("2020-02-09")
    assert_allclose(curve[-1] - curve[0], 39 * b["date"])
    with pytest.raises(ValueError, match="did you mean 'date'"):
        model.plot(TABLE, against="data")


def test_diagnostics_draw_the_influence():
    model = of.fit("y ~ x + g", data=TABLE, weights="z")
    residual, normal, leverage = (ax.lines[0].get_data() for ax in model.plot_diagnostics(TABLE))
    found = model.influence(TABLE)
    assert_allclose(residual, [model.predict(TABLE), model.residuals(TABLE)])
    assert_allclose(normal, [norm.ppf((np.arange(40) + 0.5) / 40), np.sort(found.studentized)])
    assert_allclose(leverage, found[:2])


def test_absorbed_fits_are_drawn_without_what_they_lack():
    model = of.fit(X, Y, absorb=list(TABLE.g))
    assert len(model.plot_diagnostics(X, Y, absorb=list(TABLE.g))) == 2
    ax = model.plot(X, Y, absorb=list(TABLE.g))
    assert_allclose(ax.lines[0].get_xdata(), np.sort(model.predict(X, absorb=list(TABLE.g))))
    assert not ax.collections
