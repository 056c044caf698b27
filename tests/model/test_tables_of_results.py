"""Results as frames, and as text, HTML, LaTeX and Markdown."""

import pickle
import re
from xml.etree import ElementTree

import narwhals as nw
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from statsmodels.datasets import grunfeld

import orthofit as of
from support import seeded

FIRMS = grunfeld.load_pandas().data
NAMES = ["<b>a&b</b>", "[c]|d_e*f*", r"\input{g}%$h$", "i\nj"]
COLUMNS = dict(zip(NAMES, seeded("odd").normal(size=(4, 30)), strict=True))
ODD = of.fit(COLUMNS, {NAMES[0]: np.arange(30)})


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_a_frame_has_a_row_for_each_coefficient_and_target(backend):
    model = of.fit("invest + capital ~ value", data=FIRMS)
    frame = nw.from_native(model.to_frame(backend))
    assert frame.implementation.value == backend
    assert frame["target"].to_list() == ["invest"] * 2 + ["capital"] * 2
    assert frame["name"].to_list() == ["intercept", "value"] * 2
    expected = [
        model.coef,
        model.stderr,
        model.tvalues,
        model.pvalues,
        *model.conf_int().swapaxes(0, 1),
    ]
    assert frame.columns[2:] == ["coef", "stderr", "t", "p", "lower", "upper"]
    assert_array_equal(frame[:, 2:].to_numpy().T, [each.T.ravel() for each in expected])


def test_a_penalised_frame_has_only_coefficients():
    frame = of.fit("invest ~ value", data=FIRMS, l2=1).to_frame()
    assert frame.notna().all().tolist() == [True, True] + [False] * 5


def test_fits_stand_side_by_side():
    pooled = of.fit("invest ~ value", data=FIRMS)
    within = of.fit("invest ~ value + capital | firm + year", data=FIRMS, cluster="firm")
    lines = [re.split(r"  +", line) for line in of.compare({"a": pooled, "b": within}).splitlines()]
    assert ["value", f"{pooled.coef[1]:.4g}***", "0.1167***"] in lines
    assert lines[lines.index(["capital", "0.3514***"]) + 1] == ["", "(0.04788)"]
    assert ["firm effects", "no", "yes"] in lines
    assert ["Standard errors", "classical", "by firm (11)"] in lines


@pytest.mark.parametrize(
    "report",
    [
        ODD.summary(),
        of.compare({NAMES[2]: ODD}),
        of.anova(of.fit({}, {NAMES[0]: np.arange(30)}), ODD),
    ],
    ids=["summary", "compare", "anova"],
)
def test_a_name_stays_text(report):
    report = pickle.loads(pickle.dumps(report))
    page = ElementTree.fromstring(f"<div>{report._repr_html_().replace('<br>', '')}</div>")
    assert page.find(".//b") is None and NAMES[0] in "".join(page.itertext())

    latex = report.to_latex()
    assert r"\textless{}b\textgreater{}a\&b" in latex and r"\input" not in latex
    assert not re.search(r"(?<!\\)[%_]|^\[", latex, re.MULTILINE)
    assert len({len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines()} - {0}) == 1

    markdown = report.to_markdown()
    rows = [line for line in markdown.splitlines() if line.startswith("|")]
    assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1
    assert "&lt;b&gt;a&amp;b" in markdown and not re.search(r"(?<!\\)[\[_$<]", markdown)
