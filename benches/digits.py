"""Count the correct digits on NIST's certified linear regression sets."""

import argparse
import json
import math
import warnings
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import mpmath
import numpy as np

import orthofit
from benches import report

CERTIFIED_DIGITS = 15.0


def digits(values: Iterable[Any], certified: list[str]) -> str:
    """The log relative error of the worst value; the log absolute error where the truth is 0."""
    pairs = zip(map(float, values), map(Fraction, certified), strict=True)
    worst = max(abs(Fraction(value) - truth) / (abs(truth) or 1) for value, truth in pairs)
    return f"{max(0.0, min(CERTIFIED_DIGITS, -math.log10(worst or 1e-99))):.1f}"


def row(name: str, entry: dict[str, Any]) -> list[str]:
    x, y = np.array(entry["x"], float), np.array(entry["y"], float)
    degree, intercept = entry["degree"] or 1, entry["intercept"]
    with mpmath.workdps(100):
        powers = [
            [1] * intercept + [mpmath.mpf(v) ** k for k in range(1, degree + 1) for v in values]
            for values in x.tolist()
        ]
        ceiling = mpmath.qr_solve(mpmath.matrix(powers), mpmath.matrix(y.tolist()))[0]
    design = np.array(powers, float)
    model = orthofit.fit(x, y, basis=orthofit.Polynomial(degree), intercept=intercept)
    solutions = [
        np.linalg.lstsq(design, y)[0],
        orthofit.lstsq(design, y)[0],
        orthofit.solve(design, y).x,
        model.coef,
        ceiling,
    ]
    cells = [digits(solution, entry["coef"]) for solution in solutions]
    return [name, *cells, digits(model.stderr, entry["stderr"])]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.digits", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the sets as strd.json")
    parser.add_argument("--write", action="store_true", help="update docs/accuracy.md")
    options = parser.parse_args()
    sets = json.loads((options.folder / "strd.json").read_text())
    header = ["Set", "NumPy `lstsq`", "`lstsq`", "`solve`", "`fit`", "Ceiling", "`fit`'s `stderr`"]
    warnings.simplefilter("error")
    table = report.table(header, [row(name, entry) for name, entry in sets.items()])
    report.show(table)
    if options.write:
        report.write_section("digits", table, page="docs/accuracy.md")


if __name__ == "__main__":
    main()
