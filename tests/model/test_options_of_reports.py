"""The options of `compare`, and what the plots of answers, effects and diagnostics show."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support import seeded
from support.experiments import experiment

pytestmark = pytest.mark.filterwarnings("error")

TABLE = experiment(seeded("reports"))
MODEL = of.fit("y ~ a * x + b + z", data=TABLE)
LOGGED = of.fit("y ~ a + np.log(z)", data=TABLE, weights="w")


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    plt.close("all")


def rows_of(report):
    return {line.split("  ")[0]: line.split()[1:] for line in report.splitlines()}


def caption_of(ax):
    return ax.get_title().replace("\n", " ")


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


class TestCompare:
    def test_keep_chooses_and_orders_coefficients_and_terms(self):
        labels = list(rows_of(of.compare([MODEL, LOGGED], keep=["z", "a"])))
        assert labels[2:5] == ["z", "a[T.q]", "a[T.r]"] and "intercept" not in labels

    def test_the_methods_are_named_unless_all_are_plain(self):
        row = rows_of(of.compare([MODEL, LOGGED]))["Method"]
        assert " ".join(row) == "least squares weighted least squares"
        assert "Method" not in of.compare([MODEL])

    @pytest.mark.parametrize(
        ("formula", "options", "words"),
        [
            ("y ~ x", {"loss": "huber"}, "Huber M-estimate"),
            ("y ~ x", {"quantile": 0.25}, "quantile regression at 0.25"),
            ("y ~ z | x ~ a", {"weights": "w"}, "weighted two-stage least squares"),
        ],
    )
    def test_robust_and_instrumented_fits_are_named(self, formula, options, words):
        report = of.compare([MODEL, of.fit(formula, data=TABLE, **options)])
        assert " ".join(rows_of(report)["Method"]) == f"least squares {words}"

    def test_rename_joins_rows_and_digits_and_stars_shape_them(self):
        names = {"z": "size", "np.log(z)": "size"}
        report = of.compare([MODEL, LOGGED], rename=names, digits=2, stars=[1e-300, 0.9])
        z = MODEL.coef[MODEL.names.index("z")]
        assert rows_of(report)["size"] == [f"{z:.2g}*", f"{LOGGED.coef[-1]:.2g}*"]
        assert report.endswith("* p < 0.9, ** p < 1e-300")
        assert "*" not in of.compare([MODEL], stars=False)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"keep": ["intercep"]}, "did you mean 'intercept'"),
            ({"keep": [1]}, "must list names"),
            ({"rename": {"zz": "size"}}, "did you mean 'z'"),
            ({"rename": {"z": "x"}}, "two coefficients of one fit"),
            ({"rename": ["z"]}, "must be a dict"),
            ({"digits": 0}, "digits"),
            ({"digits": 10**9}, "at most 17"),
            ({"stars": [5, 1]}, "between 0 and 1"),
        ],
    )
    def test_bad_options_are_explained(self, options, message):
        with pytest.raises((ValueError, TypeError), match=message):
            of.compare([MODEL], **options)


def test_means_are_drawn_with_a_line_for_each_level_and_what_is_held():
    means = MODEL.means("b", TABLE, by="a")
    ax = means.plot(level=0.8)
    assert_allclose(np.concatenate([line.get_ydata() for line in ax.lines]), means.estimate)
    bars = np.concatenate([bars.get_segments() for bars in ax.collections])
    assert_allclose(bars[:, :, 1], means.conf_int(0.8))
    assert [label.get_text() for label in ax.get_xticklabels()] == list("stuv")
    assert legend_of(ax) == ["a=p", "a=q", "a=r"]
    assert f"x = {TABLE.x.mean():.6g}" in caption_of(ax) and "80% limits" in caption_of(ax)


def test_other_estimates_are_drawn_by_name_as_text():
    table = {"$\\bad$": TABLE.a.replace("p", "$\\worse$"), "x": TABLE.x}
    model = of.fit(table, TABLE[["y", "w"]])
    pairs = model.means("$\\bad$", table).pairs()
    ax = pairs.plot()
    assert_allclose([line.get_xdata() for line in ax.lines[:2]], pairs.estimate.T)
    assert [label.get_text() for label in ax.get_yticklabels()] == pairs.names
    assert legend_of(ax) == ["y", "w"]
    ax.figure.savefig(io.BytesIO())
    with pytest.raises(ValueError, match="30 series of points"):
        of.fit(table, np.tile(TABLE[["y"]], 30)).slopes("x", table).plot()


def test_an_effect_has_a_curve_for_each_level_of_by():
    ax = MODEL.plot(TABLE, against="x", by="a")
    median = np.sort(TABLE.z)[len(TABLE) // 2]
    commonest = TABLE.b.mode()[0]
    assert caption_of(ax) == f"Held fixed: b = {commonest}, z = {median:.6g}."
    assert legend_of(ax) == ["a = p", "a = q", "a = r"]
    for level, curve, points in zip("pqr", ax.lines[::2], ax.lines[1::2], strict=True):
        rows = TABLE[TABLE.a == level]
        held = rows.assign(b=commonest, z=median)
        ends = held.loc[[rows.x.idxmin(), rows.x.idxmax()]]
        assert_allclose(curve.get_xydata()[[0, -1]].T, [ends.x, MODEL.predict(ends)])
        assert_allclose(points.get_ydata(), MODEL.predict(held) + MODEL.residuals(rows))


def test_by_takes_arrays_and_levels_and_refuses_the_rest():
    x = np.column_stack([TABLE.x, TABLE.c == "yes"])
    assert legend_of(of.fit(x, TABLE.y).plot(x, TABLE.y, against=0, by=1)) == ["x1 = 0", "x1 = 1"]
    assert len(MODEL.plot(TABLE, against="b", by="a").lines) == 6
    for options, message in [
        ({"by": "a"}, "needs against"),
        ({"against": "a", "by": "x"}, "the limit is 20"),
        ({"against": "a", "by": "a"}, "are both"),
        ({"against": "x", "by": "A"}, "did you mean 'a'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            MODEL.plot(TABLE, **options)


def test_diagnostics_label_the_influential_rows_and_draw_cooks_distance():
    table = TABLE.set_axis([f"plot {i}" for i in range(len(TABLE))])
    found = MODEL.influence(table)
    worst = np.argsort(-found.cooks_distance)[:3]
    residual_ax, _, ax = MODEL.plot_diagnostics(table)
    assert [text.get_text() for text in residual_ax.texts] == [f"plot {i}" for i in worst]
    assert ax.texts[0].get_text().endswith(f"(D = {found.cooks_distance.max():.2g})")
    leverage, studentized = ax.lines[-2].get_data()
    is_drawn = np.isfinite(studentized)
    limits = np.interp(found.leverage, leverage[is_drawn], studentized[is_drawn])
    distance = float(legend_of(ax)[-1].split()[-1])
    assert (abs(found.studentized) > limits).tolist() == (found.cooks_distance > distance).tolist()
