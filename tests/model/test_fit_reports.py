"""What a fit tells the user: its summary, and its progress."""

import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import noise, one

X, Y = {"dose": np.arange(30.0), "age": noise(30, 2)}, noise(30) + np.arange(30)


def test_the_table_holds_the_statistics():
    text = of.fit(X, Y, cov_type="HC1").summary()
    theirs = sm.OLS(Y, one(*X.values())).fit(cov_type="HC1", use_t=True)
    expected = np.c_[theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int()]
    rows = {line.split()[0]: line.split()[1:] for line in text.splitlines()}
    assert rows["coef"] == ["stderr", "t", "p", "2.5%", "97.5%"]
    assert_allclose(np.float64([rows[name] for name in ("intercept", *X)]), expected, rtol=5e-3)
    for note in ("Observations 30", f"R² {theirs.rsquared:.6g}", f"AIC {theirs.aic:.6g}", "HC1"):
        assert note in text
    assert repr(text) == str(text)


@pytest.mark.parametrize(
    ("options", "title"),
    [
        ({"l2": 1, "weights": np.ones(30)}, "y: penalised weighted least squares"),
        ({"loss": "absolute", "l1": 1}, "y: penalised least absolute deviations"),
    ],
)
def test_a_fit_without_inference_shows_only_coefficients(options, title):
    text = of.fit(X, Y, **options).summary()
    assert text.startswith(title)
    assert "stderr" not in text and "AIC" not in text


def test_html_has_a_table_for_each_target_and_names_as_plain_text():
    x, y = {"<b>a & b</b>": X["dose"], "two\nlines": X["age"]}, {"<i>": Y, '"q"': -Y}
    html = of.fit(x, y).summary()._repr_html_()
    page = ElementTree.fromstring(f"<div>{html.replace('<br>', '<br/>')}</div>")
    titles = [caption.text for caption in page.iter("caption")]
    assert titles == ["<i>: least squares", '"q": least squares']
    names = [cell.text for cell in page.findall("table/tbody/tr/th")]
    assert names == ["intercept", "<b>a & b</b>", "two\\nlines"] * 2


@pytest.mark.parametrize(
    "run",
    [
        lambda **options: of.fit(np.arange(200_000), noise(200_000), cov_type="HC0", **options),
        lambda **options: of.fit(X, Y, loss="absolute", **options),
        lambda **options: of.cross_validate(X, Y, basis=[None, of.Polynomial(2)], **options).best,
        lambda **options: of.cross_validate(X, Y, l2=[1, 2], cv="loo", **options).best,
    ],
    ids=["fit", "absolute loss", "folds", "leave-one-out"],
)
def test_a_bar_is_drawn_only_on_request_and_changes_nothing(run, capsys):
    quiet = run()
    assert capsys.readouterr() == ("", "")
    assert_array_equal(run(progress=True).coef, quiet.coef)
    assert capsys.readouterr().err.split("\r")[-1].startswith("100%")


def test_a_bar_without_tqdm_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ImportError, match="`progress` extra"):
        of.fit(X, Y, progress=True)
