"""On messy tables, the solvers and bounded fits are exact, or are certified as optimal.

Each check is a seeded round; see `support.rounds`. A refusal is a failure.
"""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.linalg import norm

import orthofit as of
import orthofit.scipy
from orthofit import sklearn as estimators
from support.hostile import pick
from support.messy_truth import clear_table
from support.optimality import certify
from support.rounds import Checks, run_rounds

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
check = Checks()
EPS = np.finfo(float).eps


@check
def solvers_are_exact(rng):
    table, truth = clear_table(rng, gaps=False)
    frame, seen = pd.DataFrame({"one": 1, **table.x}), truth.table
    design = np.column_stack([np.ones(seen.rows), seen.array])
    found = of.solve(
        pick(rng, frame, pd.DataFrame(frame).convert_dtypes()), table.y, weights=table.weights
    )
    assert found.rank == truth.rank, f"solve: rank {found.rank}, not {truth.rank}"
    # With no intercept to spare, the shortest solution may have far larger terms.
    slack = truth.slack + truth.tolerance * np.abs(found.x[1:]) @ truth.spreads
    slack += 100 * EPS * norm(truth.roots * (np.abs(design) @ np.abs(found.x)))
    assert norm(truth.roots * (design @ found.x - truth.predict(truth.x))) <= slack, "solve"

    if all(values.dtype != np.float32 for values in table.x.values()):
        a, b = design * truth.roots[:, None], seen.y * truth.roots
        numpy = np.linalg.lstsq(a, b)
        assert numpy[2] <= of.matrix_rank(a) <= truth.rank, "matrix_rank"
        for label, x in (("lstsq", of.lstsq(a, b)[0]), ("pinv", of.pinv(a) @ b)):
            rounding = 100 * EPS * norm(np.abs(a) @ (np.abs(of.pinv(a)) @ np.abs(b)))
            assert norm(a @ x - b) <= norm(a @ numpy[0] - b) + slack + rounding, label
        assert norm(of.project(a, b) - b) <= norm(a @ numpy[0] - b) + slack, "project"


@check
def bounds_are_certified(rng):
    table, truth = clear_table(rng, gaps=False)
    rows, n = truth.table, len(table.x)
    halves = np.abs(truth.coef[1:]) / 2
    bounds = pick(rng, (0, np.inf), (-np.inf, 0), (-halves, halves))
    design, is_positive = (
        np.insert(rows.array, 0, 1, axis=1),
        np.isscalar(bounds[0]) and not bounds[0],
    )
    lower, upper = (
        np.r_[end, np.broadcast_to(side, n)]
        for end, side in zip((-np.inf, np.inf), bounds, strict=True)
    )
    frame = pd.DataFrame({"one": np.ones(table.rows), **table.x})
    found = {
        "fit": of.fit(table.held(rng), table.y, weights=table.weights, bounds=bounds).coef,
        "solve": of.solve(frame, table.y, weights=table.weights, bounds=(lower, upper)).x,
    }
    if is_positive:
        model = estimators.LinearRegression(positive=True)
        model.fit(pd.DataFrame(table.x), table.y, table.weights)
        found["estimator"] = np.r_[model.intercept_, model.coef_]
    is_single = any(values.dtype == np.float32 for values in table.x.values())
    for name, coef in found.items():
        try:
            weighted = truth.roots[:, None] * design, truth.roots * rows.y
            certify(*weighted, coef, (lower, upper), tolerance=1e-6 if is_single else 1e-12)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None


@check
def scipy_drop_ins_are_exact(rng):
    table, truth = clear_table(rng, gaps=False)
    if any(values.dtype == np.float32 for values in table.x.values()):
        return
    design = truth.roots[:, None] * np.insert(truth.table.array, 0, 1, axis=1)
    right = truth.roots * truth.table.y
    certify(design, right, orthofit.scipy.nnls(design, right)[0], (0, np.inf))
    if (dense := of.lstsq(design, right))[2] == truth.rank:
        x, _, rank, _ = orthofit.scipy.lstsq(design, right)
        assert rank == orthofit.scipy.pinv(design, return_rank=True)[1] == truth.rank
        assert norm(design @ (x - dense[0])) <= truth.slack + 10 * EPS * norm(abs(design) @ abs(x))


@check
def sparse_rows_beside_many_levels_are_exact(rng):
    """Each level has rows of its own, so the table's fit is as it was, on a sparse route."""
    table, truth = clear_table(rng, gaps=False)
    if any(values.dtype == np.float32 for values in table.x.values()):
        return
    design, levels = np.insert(table.array, 0, 1, axis=1), pick(rng, 3, 600)
    a = scipy.sparse.block_diag([scipy.sparse.csr_array(design), scipy.sparse.eye(levels)])
    weights = None if table.weights is None else np.r_[table.weights, np.ones(levels)]
    found = of.solve(a, np.r_[table.y, np.full(levels, truth.size / levels)], weights=weights)
    assert found.rank in (None, truth.rank + levels), (
        f"rank {found.rank - levels}, not {truth.rank}"
    )
    coef, rows = found.x[:-levels], np.insert(truth.table.array, 0, 1, axis=1)
    gap = norm(truth.roots * (rows @ coef - truth.predict(truth.x)))
    # A dependency may hold only within the noise of its columns.
    rounding = 2.0**-42 * norm(truth.roots * (abs(rows) @ abs(coef)))
    assert gap <= truth.slack + rounding, f"fitted values off by {gap:.1e}"


@check.each
@pytest.mark.rounds
def test_messy_solver_rounds(function):
    run_rounds(function, 40)
