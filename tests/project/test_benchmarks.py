"""The benchmarks write their pages correctly. Every measurement here is a stand-in."""

import json
import os
import shutil
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import orthofit

ROOT = Path(__file__).resolve().parents[2]

# The package sets the thread counts of BLAS as it is imported, which other tests must not inherit.
with mock.patch.dict(os.environ), mock.patch.object(sys, "path", [str(ROOT), *sys.path]):
    from benches import (
        breadth,
        cases,
        contest,
        digits,
        machine,
        peers,
        readme,
        report,
        scaling,
        sparse_survey,
        speed_table,
        stream,
        survey,
        sweep,
    )
    from benches.problems import Problem

    speed = import_module("benches.__main__")


def lines_of(page, root=ROOT):
    return (root / page).read_text(encoding="utf-8").splitlines()


def test_the_readme_has_the_figures_of_the_benchmarks_page():
    *written, _chart = report.read_section("figures", report.README).split("\n\n")
    assert written == readme.paragraphs(), "run python -m benches.readme"


def test_the_readme_counts_every_loss_and_shows_the_worst():
    """The page is searched here as plain text, without the code that writes the README."""
    page = report.read_section("speed").partition(f"### {speed_table.COSTS}")[0]
    page += "".join(map(report.read_section, ["peers", "survey", "breadth", "sparse"]))
    words = page.replace(", ", " ").split()
    ratios = [
        float(word[:-1].replace(",", "")) for word in words if word[0].isdigit() and word[-1] == "x"
    ]
    ((_, *rows),) = report.read_tables("figures", report.README)
    assert sum(int(row[1]) for row in rows) == len(ratios)
    assert sum(int(row[2]) for row in rows) == sum(ratio < 1 for ratio in ratios)
    assert min(float(row[4][:-1]) for row in rows) == min(ratios)


def test_every_case_has_a_name_of_its_own():
    assert len({case.name for case in cases.CASES}) == len(cases.CASES)


@pytest.fixture
def pages(tmp_path, monkeypatch):
    """Copies of the pages for the benchmarks to write on, and no pauses."""
    (tmp_path / report.IMAGES).mkdir(parents=True)
    for page in (report.README, report.PAGE, "docs/accuracy.md"):
        shutil.copy(ROOT / page, tmp_path / page)
    monkeypatch.setattr(report, "ROOT", tmp_path)
    monkeypatch.setattr("benches.timing.PAUSE_SECONDS", 0)
    monkeypatch.setattr(machine, "describe", lambda: "a stand-in")
    threads = orthofit.get_num_threads()
    yield tmp_path
    orthofit.set_num_threads(threads)


def write(module, *arguments):
    with mock.patch.object(sys, "argv", ["bench", "--write", *arguments]):
        return module.main()


def in_readme(rival):
    ((header, *rows),) = report.read_tables("figures", report.README)
    return next(dict(zip(header, row, strict=True)) for row in rows if row[0] == rival)


def taking(*seconds):
    """A stand-in for `measure`, which reports these times in turn."""
    times = iter(seconds * 10_000)
    return lambda call, effort: (next(times), call())


def agreeing():
    return contest.Contest(lambda: [1.0], lambda: [1.0], shows_errors=True)


def disagreeing():
    return contest.Contest(lambda: [1.0], lambda: [2.0])


def raising(error):
    return mock.Mock(side_effect=error)


@pytest.fixture
def set_cases(pages, monkeypatch):
    """Gives a function that makes every case trivial, and adds others to the last theme."""
    monkeypatch.setattr(contest, "measure", taking(0.002, 0.006))
    monkeypatch.setattr(machine, "measure_limits", lambda: machine.Limits(1e11, 3e10))

    def install(*added):
        themes = {
            theme: [replace(case, prepare=agreeing) for case in own]
            for theme, own in cases.THEMES.items()
        }
        themes[list(themes)[-1]] += added
        monkeypatch.setattr(speed_table, "THEMES", themes)
        monkeypatch.setattr(speed, "CASES", [case for own in themes.values() for case in own])

    return install


def test_the_speed_table_keeps_every_row_but_those_that_fail(pages, set_cases, capsys):
    set_cases(
        contest.Case("y ~ x | g", "a new peer", agreeing),
        contest.Case("wrong", "a new peer", disagreeing),
        contest.Case("short of memory", "a new peer", raising(MemoryError)),
        contest.Case("absent", "a new peer", raising(ModuleNotFoundError)),
    )
    assert write(speed) == 1
    lines = lines_of(report.PAGE, pages)
    assert "| y ~ x \\| g | a new peer | 6 ms, exact | 2 ms, exact | 3x |" in lines
    assert "| wrong | a new peer |  |  | failed |" in lines
    assert "| short of memory | a new peer |  |  | failed |" in lines
    assert "| absent | a new peer |  |  | not measured |" in lines
    assert {f"### {theme}" for theme in cases.THEMES} <= set(lines)
    assert set(speed_table.read()) == {"y ~ x | g", *(case.name for case in cases.CASES)}
    assert in_readme("pyfixest")["Median speed-up"] == "3x"
    assert "100 GFLOP/s" in report.read_section("limit")
    pictures = {path.name for path in (pages / report.IMAGES).iterdir()}
    assert pictures == {"speedup.png", "limit.png", "rivals.png"}
    assert "Standing" in capsys.readouterr().out
    assert not any("Standing" in line for line in lines)


def test_an_interrupted_run_is_resumed_and_a_new_loss_reaches_the_readme(set_cases, monkeypatch):
    set_cases(contest.Case("last", "a new peer", raising(KeyboardInterrupt)))
    with pytest.raises(KeyboardInterrupt):
        write(speed)
    set_cases(contest.Case("last", "a new peer", agreeing))
    monkeypatch.setattr(contest, "measure", taking(1.0, 0.001))
    monkeypatch.setattr(speed, "draw_lstsq", lambda: None)
    assert write(speed, "--resume") == 0
    speedups = [row[-1] for row in speed_table.read().values()]
    assert sorted(speedups) == ["0.001x"] + ["3x"] * len(cases.CASES)
    row = in_readme("all other peers")
    assert (row["Lowest"], row["The lowest is on"]) == ("0.001x", "last")


def test_peers(pages, monkeypatch):
    arrays = Problem.arrays
    monkeypatch.setattr(Problem, "arrays", lambda self: arrays(replace(self, rows=60)))
    monkeypatch.setattr(peers, "measure", lambda call, effort: (0.5, call()))
    monkeypatch.setattr(peers, "in_fresh_process", lambda *_: "7 MB")
    monkeypatch.setitem(peers.SOLVERS, "SciPy gelsy", ("scipy", raising(RuntimeError)))
    assert write(peers) == 1
    assert lines_of(report.PAGE, pages).count("| SciPy gelsy | failed |  |  |  |") == 2
    figures = report.read_section("figures", report.README)
    assert "needs 7 MB beyond its input, where NumPy needs 7 MB" in figures
    assert "At condition 1e8" in figures
    assert report.read_tables("peers")[0][3][::4] == ["NumPy lstsq", "1x"]


def test_sweep(pages, monkeypatch):
    monkeypatch.setattr(sweep, "WHOLE", replace(sweep.WHOLE, rows=[3, 10], columns=[3]))
    monkeypatch.setattr(sweep, "PANELS", {"C order, 1 thread": ("C order", 1)})
    monkeypatch.setattr(sweep, "measure", taking(0.004, 0.001))
    monkeypatch.setattr(sweep, "agrees", lambda problem, *_: problem.rows == 10)
    assert write(sweep) == 1
    assert "These failed: C order, 1 thread, 3 x 3." in lines_of(report.PAGE, pages)
    assert "NumPy is faster in 1 of them, and the lowest is 0.25x." in lines_of("README.md", pages)
    assert (pages / report.IMAGES / "sweep.png").exists()


def test_survey(pages, monkeypatch):
    rows = {
        "Ridge": lambda problem: agreeing(),
        "orth": lambda problem: disagreeing() if problem.rows == 30 else None,
    }
    monkeypatch.setattr(survey, "ROWS", rows)
    monkeypatch.setattr(contest, "measure", taking(1.0, 0.002))
    assert write(survey) == 1
    ((_, ridge, orth),) = report.read_tables("survey")
    assert (ridge, orth) == (["Ridge", *["0.002x"] * 7], ["orth", "failed", *[""] * 6])
    assert in_readme("scikit-learn, in other cases")["The lowest is on"] == "Ridge 30 x 4"


def test_breadth(pages, monkeypatch):
    def solvers():
        """They disagree on one target in float32."""
        return lambda x, y: 1.0, lambda x, y: 1.0 + (y.ndim == 1 and y.dtype == np.float32)

    monkeypatch.setattr(breadth, "ROWS", {"lstsq 9 x 2": (solvers, 9, 2)})
    monkeypatch.setattr(breadth, "measure", taking(1.0, 0.002))
    assert write(breadth) == 1
    assert report.read_tables("breadth")[0][1][1:3] == ["failed, 0.002x", "0.002x, 0.002x"]
    assert in_readme("`pinv(A) @ B`")["The lowest is on"] == "lstsq 9 x 2, 1 target, float64"


def test_sparse_survey(pages, monkeypatch):
    def timed(call, *arguments):
        return 1.0 if call is sparse_survey.by_orthofit else 0.002, call(*arguments)

    patterns = {"network": sparse_survey.PATTERNS["network"], "broken": raising(MemoryError)}
    monkeypatch.setattr(sparse_survey, "PATTERNS", patterns)
    monkeypatch.setattr(sparse_survey, "SIZES", (30,))
    monkeypatch.setattr(sparse_survey, "timed", timed)
    assert write(sparse_survey) == 1
    ((_, network, broken),) = report.read_tables("sparse")
    assert (network[:2], broken[:2]) == (["network", "0.002x"], ["broken", "failed"])
    assert in_readme("SciPy's `lsmr` and `lsqr`")["The lowest is on"] == "network, 30 unknowns"


def test_stream(pages, monkeypatch, capsys):
    monkeypatch.setattr(stream, "in_fresh_process", lambda *_: stream.Streamed(10, 2 * 10**8, 0))
    monkeypatch.setattr(stream, "in_memory_rate", lambda: 2e8)
    assert write(stream) == 0
    assert "| Streamed against in memory | 50% |" in lines_of(report.PAGE, pages)
    assert "missed" in capsys.readouterr().out


def test_scaling(pages, monkeypatch):
    def measured(call, name, sizes):
        if sizes.get("columns", 0) >= 100:
            raise MemoryError
        return sizes.get("rows", 1) * 1e-6, 3e6

    monkeypatch.setattr(scaling, "in_fresh_process", measured)
    assert write(scaling) == 1
    lines = lines_of(report.PAGE, pages)
    assert "| lstsq | rows | 200,000 | 200 ms | 2 s | 10x | 3 MB | 3 MB |" in lines
    assert "| lstsq | columns | 10 | 200 ms | failed |  | 3 MB |  |" in lines


def test_digits(pages):
    # The points lie on y = 1 + 2 x, and the slope that is certified here is off by one per cent.
    line = {"x": [[1], [2], [3], [5]], "y": [3, 5, 7, 11], "degree": 1, "intercept": True}
    line |= {"coef": ["1", "2.02"], "stderr": ["0", "0"]}
    (pages / "strd.json").write_text(json.dumps({"Line": line}))
    write(digits, str(pages))
    ((_, row),) = report.read_tables("digits", "docs/accuracy.md")
    assert row == ["Line", *["2.0"] * 5, "15.0"]
