"""Questions to fits of hostile arrays end in an answer or a refusal; see `support.rounds`."""

from contextlib import suppress

import numpy as np
import pytest

import orthofit as of
from support import hostile
from support.hostile import pick
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore")
REFUSALS = (ValueError, TypeError, np.linalg.LinAlgError)
TERMS = ["x", "z", "g", "h", "g:h", "g:x", "x:z", "I(x**2)", "np.log(z)", "I(x > 0)", "C(h, Sum):z"]
TERMS += ["spline(x, 4)", "smooth(z, 5)", "powers(z, 3)", "fourier(x, 3, 1)", "I(g == 'a'):z"]


def use(ask):
    """A panic is no `Exception`, and gets out."""
    with suppress(*REFUSALS):
        answer = ask()
        pvalues = answer.pvalues if isinstance(answer, of.Estimates) else answer.pvalue
        assert not np.any((pvalues < 0) | (pvalues > 1))
        assert str(answer)


def questions_survive(rng):
    def table(rows):
        make = pick(rng, hostile.anything, hostile.finite, hostile.structured, hostile.structured)
        x, z, y, y2 = (make(rng, (rows, 1))[:, 0] for _ in range(4))
        levels = {"g": rng.choice(list("abc")[: pick(rng, 1, 3, 3)], rows)}
        return {"x": x, "z": z, "y": y, "y2": y2, "h": rng.choice(list("st"), rows), **levels}

    rows = pick(rng, 1, 3, 8, 40, 40, 700)
    data = table(rows)
    terms = list(rng.choice(TERMS, pick(rng, 1, 2, 4), replace=False))
    formula = f"{pick(rng, 'y', 'y + y2')} ~ {pick(rng, 0, 1, 1)} + {' + '.join(terms)}"
    options = pick(
        rng,
        {},
        {},
        {"cov_type": pick(rng, "HC0", "HC3", "HAC")},
        {"cluster": pick(rng, "g", ["g", "h"])},
        {"absorb": rng.integers(3, size=rows)},
        {"weights": hostile.multipliers(rng, rows)},
    )
    try:
        model = of.fit(formula, data=data, missing="drop", **options)
    except REFUSALS:
        return
    data = pick(rng, data, data, table(pick(rng, 0, 1, 30)))
    before = {name: column.tobytes() for name, column in data.items()}
    functions = hostile.anything(rng, (pick(rng, 1, 3), len(model.names)))
    adjust = pick(rng, "tukey", "holm", None)
    for kind in (1, 2, 3):
        use(lambda kind=kind: model.anova(kind))
    use(lambda: model.test(terms))
    use(lambda: model.test(functions))
    use(lambda: model.estimate(functions))
    for name in "xzgh":
        by = pick(rng, None, None, "g", "h")
        use(lambda name=name, by=by: model.slopes(name, data, by))
        use(lambda name=name, by=by: model.slopes(name, data, by).pairs(adjust))
        if name in "gh" or len(data["x"]) < 10:
            use(lambda name=name, by=by: model.means(name, data, by))
            use(lambda name=name, by=by: model.means(name, data, by).pairs(adjust))
    assert {name: column.tobytes() for name, column in data.items()} == before


@pytest.mark.rounds
def test_hostile_question_rounds():
    run_rounds(questions_survive, 150)
