"""`solve` with bounds and equalities, and `fit` with bounds."""

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

import orthofit as of
from support import exact_lstsq, seeded
from support.hostile import pick
from support.matrices import low_rank_integers, with_condition
from support.optimality import certify
from support.rounds import run_rounds

INF = np.inf


def random_constraints(rng, n, whole=False):
    """Bounds and equalities around a point, which is often a vertex where too many meet."""
    point = rng.integers(-2, 3, n).astype(float) if whole else rng.normal(size=n)
    lower, upper = (point + sign * rng.choice([0, 1, 2, INF, INF], n) for sign in (-1, 1))
    if rng.random() < 0.3:
        point, lower, upper = np.abs(point), np.zeros(n), np.full(n, INF)
    c = pick(rng, None, None, np.ones((1, n)), rng.integers(-1, 2, (rng.integers(1, n + 2), n)))
    return (lower, upper), None if c is None else (c, c @ point)


def gaussian_problems(rng):
    m, n = pick(rng, 3, 10, 60, 700), pick(rng, 1, 2, 5, 12, 40)
    a = pick(rng, rng.normal, rng.uniform)(size=(m, n))
    b, (bounds, equals) = 3 * rng.normal(size=m), random_constraints(rng, n)
    certify(a, b, of.solve(a, b, bounds=bounds, equals=equals).x, bounds, equals, shortest=True)


def ties_and_dependent_columns(rng):
    m, n = pick(rng, 2, 6, 20), pick(rng, 2, 4, 7, 14)
    a = low_rank_integers(rng, (m, n), rng.integers(1, min(m, n) + 1))
    a[:, rng.integers(n)] = a[:, rng.integers(n)] * pick(rng, 0, 1, -1, 2)
    b = pick(rng, rng.integers(-3, 4, m), a @ rng.integers(0, 2, n), np.zeros(m))
    bounds, equals = random_constraints(rng, n, whole=True)
    certify(a, b, of.solve(a, b, bounds=bounds, equals=equals).x, bounds, equals, shortest=True)


def degenerate_vertices(rng):
    """Tables with given margins, and cones, whose fits are far from their targets."""
    r, c = rng.integers(2, 7, 2)
    rows = np.vstack([np.kron(np.eye(r), np.ones(c)), np.kron(np.ones(r), np.eye(c))])
    rows = pick(rng, rows, rng.integers(-1, 2, (r * c // 2, r * c)))
    point = rng.integers(0, 5, r * c) * (rng.random(r * c) < pick(rng, 0, 0.3, 0.9))
    a = pick(rng, np.diag(rng.uniform(1, 3, r * c)), rng.normal(size=(40, r * c)))
    b, equals = pick(rng, 1, 100, 1e5) * rng.normal(size=len(a)), (rows, rows @ point)
    certify(a, b, of.solve(a, b, bounds=(0, None), equals=equals).x, (0, INF), equals)


def the_shortest_in_uneven_units(rng):
    a = rng.integers(-5, 6, (pick(rng, 1, 2, 3), 6)) * 2.0 ** rng.integers(-10, 11, 6)
    b = rng.integers(-9, 10, len(a))
    found = of.solve(a, b, bounds=(0, None))
    certify(a, b, found.x, (0, INF))
    for used in itertools.product([False, True], repeat=6):
        other = np.linalg.lstsq(a[:, used], a @ found.x)[0]
        if (other >= 0).all() and norm(a[:, used] @ other - a @ found.x) <= 1e-13 * norm(b):
            assert norm(found.x) <= norm(other) * (1 + 1e-6), "a shorter one fits as well"


def ill_conditioned_columns_in_any_units(rng):
    n, units = (n := pick(rng, 3, 8, 20)), 2.0 ** rng.integers(-15, 15, n)
    a, b = with_condition(rng, (50, n), pick(rng, 1e2, 1e5, 1e9)), rng.normal(size=50)
    bounds, equals = random_constraints(rng, n)
    found = of.solve(
        a * units, b, bounds=bounds / units, equals=equals and (equals[0] * units, equals[1])
    )
    certify(a, b, found.x * units, bounds, equals)


def weights_and_penalties(rng):
    m, n = pick(rng, 4, 30), pick(rng, 2, 6, 10)
    a, b, weights = rng.normal(size=(m, n)), rng.normal(size=m), rng.integers(0, 4, m)
    (bounds, equals), operator = random_constraints(rng, n), np.diff(np.eye(n), axis=0)
    l2, penalty = pick(
        rng, (0.0, None), (2.0, None), (rng.integers(0, 3, n), None), (3.0, operator)
    )
    found = of.solve(a, b, weights=weights, l2=l2, penalty=penalty, bounds=bounds, equals=equals)
    extra = np.sqrt(np.reshape(l2, (-1, 1))) * (np.eye(n) if penalty is None else penalty)
    rows = np.vstack([np.sqrt(weights)[:, None] * a, extra])
    right = np.r_[np.sqrt(weights) * b, np.zeros(len(extra))]
    certify(rows, right, found.x, bounds, equals, shortest=True)
    assert_allclose(found.rss, weights @ (a @ found.x - b) ** 2, rtol=1e-9, atol=1e-20)


def many_targets(rng):
    m, n, k = pick(rng, 5, 40), pick(rng, 1, 3, 8), pick(rng, 2, 9, 600)
    a, whole = rng.random((m, n)), rng.random() < 0.5
    a = np.round(3 * a) if whole else a
    b = a @ rng.integers(0, 2, (n, k)) + pick(rng, 0, 0.1, 2) * rng.normal(size=(m, k))
    bounds, equals = random_constraints(rng, n, whole)
    found = of.solve(a, b, bounds=bounds, equals=equals)
    for j in rng.integers(k, size=8):
        certify(a, b[:, j], found.x[:, j], bounds, equals, shortest=True)
    assert_allclose(found.rss, ((a @ found.x - b) ** 2).sum(axis=0), rtol=1e-9, atol=1e-20)


def the_error_estimate_is_honest(rng):
    n = pick(rng, 3, 6)
    a = with_condition(rng, (20, n), pick(rng, 10, 1e4, 1e8, 1e11))
    b = a @ rng.normal(size=n) + pick(rng, 0, 1e-6, 1) * rng.normal(size=20)
    found = of.solve(a, b, bounds=(0, None))
    if (used := found.x > 0).any():
        error = exact_lstsq(a[:, used], b).error_of(found.x[used], np.linalg.norm(a, axis=0)[used])
        assert error <= min(found.error, 1e-12), (error, found.error)


@pytest.mark.parametrize(
    "check",
    [
        gaussian_problems,
        ties_and_dependent_columns,
        degenerate_vertices,
        the_shortest_in_uneven_units,
        ill_conditioned_columns_in_any_units,
        weights_and_penalties,
        many_targets,
        the_error_estimate_is_honest,
    ],
)
@pytest.mark.rounds
def test_certificates(check):
    run_rounds(check, 100)


@pytest.mark.parametrize("scale", [1, 1e-170, 1e160])
def test_the_scale_does_not_matter(scale):
    a, b = scale * np.array([[2, 1], [1, 3]]), scale * np.array([-1, 7])
    x = of.solve(a, b, bounds=(0, None)).x
    assert x[0] == 0 and x[1] == pytest.approx(2, rel=1e-15)


def test_equal_bounds_fix_an_unknown():
    a, b = [[4, 1, 2], [1, 3, -1], [2, -2, 5], [0, 1, 1]], [9, -8, 20, 3]
    x = of.solve(a, b, bounds=([1, 0, 0], [1, 1, 5])).x
    assert_array_equal(x[:2], [1, 0])
    assert x[2] == pytest.approx(float(Fraction(112, 31)), rel=1e-15)


A, B = seeded("bounded").normal(size=(30, 3)), seeded("targets").normal(size=(30, 4))


def test_a_stack_is_its_members():
    a, b = A.reshape(5, 6, 3), B[:, 0].reshape(5, 6)
    options = {"bounds": (0, 0.6), "equals": (np.ones(3), 1)}
    found = of.solve(a, b, **options)
    for member in range(5):
        assert_allclose(found.x[member], of.solve(a[member], b[member], **options).x, atol=1e-15)


def test_each_target_may_have_its_own_sum():
    x = of.solve(A, B, bounds=(0, None), equals=(np.ones(3), [[1, 2, 3, 0]])).x
    for j, total in enumerate([1, 2, 3, 0]):
        certify(A, B[:, j], x[:, j], (0, INF), (np.ones((1, 3)), np.array([total])))


@pytest.mark.parametrize(
    "bounds",
    [
        ([0, None, 0.1], [None, None, 0.2]),
        np.array([[0, -INF, 0.1], [INF, INF, 0.2]]),
        scipy.optimize.Bounds([0, -INF, 0.1], [INF, INF, 0.2]),
        {"c": (0.1, 0.2), "a": (0, None)},
        (pd.Series({"c": 0.1, "a": 0}), {"c": 0.2}),
    ],
)
def test_ways_to_give_bounds(bounds):
    x = of.solve(pd.DataFrame(A, columns=list("abc")), B[:, 0], bounds=bounds).x
    certify(A, B[:, 0], x, ([0, -INF, 0.1], [INF, INF, 0.2]))


def test_a_sparse_matrix_may_have_bounds():
    x = of.solve(scipy.sparse.csc_array(A), B[:, 1], bounds=(0, None)).x
    certify(A, B[:, 1], x, (0, INF))


@pytest.mark.parametrize(("dtype", "gap", "rcond"), [("f4", 1e-7, None), ("f8", 1e-5, 1e-3)])
def test_noise_does_not_stand_in_for_a_column_at_its_bound(dtype, gap, rcond):
    a, b = np.column_stack([A, A[:, 2] + gap * B[:, 0]]).astype(dtype), A @ [1, 2, 7]
    x = of.solve(a, b, rcond=rcond, bounds=(None, [0.5, None, None, None])).x
    rest = np.linalg.lstsq(A[:, 1:], b - 0.5 * A[:, 0])[0]
    assert_allclose(x, [0.5, rest[0], rest[1] / 2, rest[1] / 2], rtol=1e-4)


def test_single_precision_stays_single():
    found = of.solve(A.astype("f4"), B.astype("f4"), bounds=(0, None))
    assert found.x.dtype == np.float32
    assert_allclose(found.x, of.solve(A, B, bounds=(0, None)).x, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (1, 0)}, "no number lies between the lower bound 1 and the upper bound 0"),
        ({"bounds": (INF, None)}, "no number lies between"),
        ({"bounds": (np.nan, 1)}, "bound 0 is NaN"),
        ({"bounds": ([0, 0], None)}, "each of the 3 coefficients"),
        ({"bounds": [(0, 1)] * 3}, "must be a pair"),
        ({"bounds": 0}, "must be a pair"),
        ({"bounds": np.array(0.0)}, "must be a pair"),
        ({"bounds": {"a": (0, 1)}}, "no names"),
        ({"bounds": (0, None), "equals": (np.ones(3), -1)}, "satisf"),
        ({"equals": ([[1, 1, 0], [2, 2, 0]], [1, 3])}, "satisf"),
        ({"equals": (np.zeros(3), 1)}, "satisf"),
        ({"equals": (np.ones(3), np.nan)}, "NaN"),
        ({"equals": (np.ones(2), 1)}, "3 columns"),
        ({"equals": (np.ones(3), [1, 2])}, "each of the 1 rows"),
        ({"equals": np.ones(3)}, "must be a pair"),
    ],
)
def test_bad_constraints(options, message):
    with pytest.raises(ValueError, match=message):
        of.solve(A, B[:, 0], **options)


@pytest.mark.parametrize("held", [np.asarray, scipy.sparse.csr_array])
def test_bad_data(held):
    with pytest.raises(ValueError, match="for real data"):
        of.solve(held(A), 1j * B, bounds=(0, None))
    with pytest.raises(np.linalg.LinAlgError, match="NaN"):
        of.solve(held(np.where(A > 1, np.nan, A)), B, bounds=(0, None))


class TestFit:
    X = A + np.array([0, 100, 0])
    Y = 2 + X @ [1, -1, 3] + B[:, 0]

    @pytest.mark.parametrize("l2", [0, 4])
    def test_the_intercept_is_free(self, l2):
        model = of.fit(self.X, self.Y, bounds=(0, 2), l2=l2)
        rows = np.block([[np.ones((30, 1)), self.X], [np.zeros((3, 1)), l2**0.5 * np.eye(3)]])
        certify(rows, np.r_[self.Y, 0, 0, 0], model.coef, ([-INF, 0, 0, 0], [INF, 2, 2, 2]))
        assert model.rss == pytest.approx((model.residuals(self.X, self.Y) ** 2).sum(), rel=1e-12)

    def test_a_coefficient_at_its_bound_uses_no_degree_of_freedom(self):
        model = of.fit(self.X, self.Y, bounds=(0, 2))
        assert (model.edf, model.df_resid) == (2, 28)

    def test_many_targets_with_gaps_of_their_own(self):
        y = self.Y[:, None] + np.where(np.eye(30, 20), np.nan, 0)
        coef = of.fit(self.X, y, bounds=(0, 2), missing="drop").coef
        for j, kept in enumerate(~np.isnan(y.T)):
            rows, bounds = np.c_[np.ones(29), self.X[kept]], ([-INF, 0, 0, 0], [INF, 2, 2, 2])
            certify(rows, y[kept, j], coef[:, j], bounds)

    def test_there_are_no_standard_errors(self):
        model = pickle.loads(pickle.dumps(of.fit(self.X, self.Y, bounds=(-9, 9))))
        assert "bounded least squares" in str(model.summary())
        with pytest.raises(ValueError, match="not defined for a fit with bounds"):
            model.conf_int()

    def test_by_name_beside_fixed_effects(self):
        table = {"a": A[:, 0], "b": A[:, 1], "g": np.arange(30) % 4, "y": self.Y}
        absorbed = of.fit("y ~ a + b | g", data=table, bounds={"b": (0, None)})
        expected = of.fit("y ~ a + C(g)", data=table)
        assert absorbed.coef[1] == 0
        assert_allclose(absorbed.predict(table), expected.predict(table), rtol=1e-12)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"loss": "absolute"}, "bounds cannot be combined"),
            ({"basis": of.Smooth()}, "bounds cannot be combined"),
            ({"l1": 1}, "only bounds that can be set"),
            ({"cluster": np.arange(30) % 5}, "is for standard errors"),
        ],
    )
    def test_what_does_not_go_with_bounds(self, options, message):
        with pytest.raises(ValueError, match=message):
            of.fit(A[:, 0], self.Y, bounds=(0, 1), **options)
