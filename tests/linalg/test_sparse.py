"""`solve` on SciPy's sparse matrices, which must agree with their dense forms on every route."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.linalg import aslinearoperator

import orthofit as of
from orthofit import _orthofit
from support import seeded
from support.datasets import harwell_boeing
from support.hostile import pick
from support.rounds import run_rounds


def scattered(rng, m, n, each=4):
    rows = np.repeat(np.arange(m), each)
    return sp.csr_array((rng.normal(size=m * each), (rows, rng.integers(n, size=m * each))), (m, n))


def differences(n):
    return sp.csr_array(sp.eye(n - 1, n, 1) - sp.eye(n - 1, n))


def grid(side):
    step, same = differences(side), sp.eye(side)
    return sp.csr_array(sp.vstack([sp.kron(step, same), sp.kron(same, step)]))


def dummies(rng, m, *counts):
    return sp.hstack([sp.eye(n, format="csr")[rng.integers(n, size=m)] for n in counts], "csr")


def assert_agree(found, dense, a, tolerance=1e-11):
    lengths = sp.linalg.norm(a, axis=0)
    lengths = np.where(lengths, lengths, 1)
    gap = norm(lengths * (found.x - dense.x).T, axis=-1) / norm(lengths * dense.x.T, axis=-1)
    assert (gap <= tolerance).all(), gap
    assert (gap <= found.error + dense.error).all(), (gap, found.error)
    assert found.rank in (None, dense.rank), (found.rank, dense.rank)
    assert_allclose(found.rss, dense.rss, rtol=1e-9, atol=1e-16)


def agrees_with_dense(rng):
    a = pick(
        rng,
        lambda: scattered(rng, 1200, 300),
        lambda: scattered(rng, 500, 400, 2),
        lambda: scattered(rng, 300, 700),
        lambda: scattered(rng, 30, 8),
        lambda: grid(18),
        lambda: differences(400),
        lambda: dummies(rng, 900, 250, 90),
        lambda: sp.hstack([own := scattered(rng, 900, 300), own[:, :5], sp.csr_array((900, 2))]),
    )()
    m, n = a.shape
    a = sp.csr_array(
        a @ sp.diags(2.0 ** rng.integers(-(reach := pick(rng, 0, 0, 4)), reach + 1, n))
    )
    b = rng.normal(size=pick(rng, m, m, (m, 3))) * pick(rng, 1, 1, 1, 1 + 1j)
    options = pick(rng, {}, {}, {"l2": 0.1}, {"l2": rng.integers(2, size=n)})
    options = pick(rng, options, options, {"l2": 2.0, "penalty": differences(n)})
    options["weights"] = pick(rng, None, rng.integers(0, 4, m), rng.lognormal(size=m))
    found = of.solve(a.asformat(pick(rng, "csr", "csc", "coo")), b, **options)
    assert_agree(found, of.solve(a.toarray(), b, **options), a, 1e-9)


@pytest.mark.rounds
def test_agreement():
    run_rounds(agrees_with_dense, 60)


@pytest.mark.parametrize("name", ["illc1033", "illc1850", "well1033", "well1850"])
def test_harwell_boeing(name):
    a, b = harwell_boeing(name)
    assert_agree(of.solve(sp.csc_array(a), b), of.solve(a, b), sp.csc_array(a), 1e-13)


@pytest.mark.parametrize("copies", [1, 300])
def test_a_graded_diagonal(copies):
    a = sp.diags(np.tile(0.1 ** np.arange(9), copies))
    assert_allclose(of.solve(a, a @ np.ones(9 * copies)).x, 1, rtol=1e-15)


@pytest.mark.parametrize(
    ("make", "route"),
    [
        (lambda rng: scattered(rng, 40, 9), "Triangle"),
        (lambda rng: scattered(rng, 20_000, 30), "Triangle"),
        (lambda rng: scattered(rng, 20_000, 2_000, 8), "ConjugateGradients"),
        (lambda rng: grid(100), "Cholesky"),
    ],
)
def test_routes(make, route):
    a = make(rng := seeded(route))
    x = rng.integers(-9, 9, a.shape[1]).astype(float)
    x[0] -= x.sum()
    found = []
    assert route in _orthofit.trace(lambda: found.append(of.solve(a, a @ x)))
    assert norm(found[0].x - x) <= 1e-14 * norm(x)


@pytest.mark.parametrize("kind", ["cancelled", "both signs", "one sign", "explains"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_tiny_column_is_judged_as_in_a_dense_matrix(kind, is_weighted):
    rng = seeded("faint")
    a, g = scattered(rng, 4000, 600).toarray(), rng.normal(size=4000) * (rng.random(4000) < 0.1)
    a[:, 7] = {"cancelled": (0.3 + g) - g - 0.3, "one sign": 1e-18 * abs(g)}.get(kind, 1e-18 * g)
    b, is_noise = rng.normal(size=4000) + (kind == "explains") * g, kind == "cancelled"
    weights, found = rng.integers(0, 4, 4000) if is_weighted else None, []

    def solve():
        found.append(of.solve(sp.csr_array(a), b, weights=weights))

    with pytest.warns(np.exceptions.RankWarning, match="column 7") if is_noise else nullcontext():
        assert "ConjugateGradients" in _orthofit.trace(solve)
    a[:, 7] *= not is_noise
    assert found[0].rank == 600 - is_noise
    assert_allclose(found[0].x, of.solve(a, b, weights=weights).x, rtol=1e-8)


@pytest.mark.parametrize("unit", [30, 1e4, 1e7, 1e9])
@pytest.mark.parametrize("are_alike", [True, False])
def test_a_total_beside_ones_has_the_shortest_coefficients(unit, are_alike):
    rng = seeded("total")
    parts = rng.integers(-99, 99, (25, 2)) * [unit, unit if are_alike else 1]
    own = np.column_stack([np.ones(25), parts, parts.sum(axis=1)])
    a = sp.block_diag([sp.csr_array(own), sp.eye(600)])
    x = np.r_[1e9, 1, 2, 3, np.ones(600)]  # orthogonal to the null vector, (0, 1, 1, -1)
    found, lengths = of.solve(a, a @ x), sp.linalg.norm(a, axis=0)
    # Rounding tilts the null vector by eps times the ratio of the parts, in a dense matrix too.
    tolerance = 1e-11 if are_alike else max(1e-11, 1e-16 * unit)
    assert norm(lengths * (found.x - x)) <= min(found.error, tolerance) * norm(lengths * x)


def test_a_number_for_each_level_beside_too_many_dummies_to_factor():
    rng = seeded("per level")
    a, b = dummies(rng, 200_000, 14_000, 14_000), rng.normal(size=200_000)
    sizes = np.r_[rng.integers(500, 3000, 14_000), np.zeros(14_000)]
    found = of.solve(sp.hstack([a, (a @ sizes)[:, None]]), b)
    assert_allclose(found.rss, of.solve(a, b).rss, rtol=1e-13)
    assert abs(np.r_[sizes, -1] @ found.x) <= 1e-11 * norm(sizes) * norm(found.x)


def test_a_rounded_multiple_beside_too_many_dummies_to_factor():
    rng = seeded("multiple")
    a, (price, b) = dummies(rng, 200_000, 14_000, 14_000), rng.normal(size=(2, 200_000))
    once = of.solve(sp.hstack([a, price[:, None]]), b).x
    twice = of.solve(sp.hstack([a, np.outer(price, [1, 1.2])]), b).x
    assert_allclose(
        twice, np.r_[once[:-1], once[-1] / 2.44 * np.array([1, 1.2])], rtol=0, atol=1e-10
    )


def incidence(rng, nodes, edges):
    tails = rng.integers(nodes, size=edges)
    heads = (tails + rng.integers(1, nodes, size=edges)) % nodes
    return sp.csr_array(sp.eye(nodes, format="csr")[tails] - sp.eye(nodes, format="csr")[heads])


def words(rng, documents, count, each=20):
    chances = 1 / np.arange(1, count + 1)
    columns = rng.choice(count, documents * each, p=chances / chances.sum())
    rows = np.repeat(np.arange(documents), each)
    return sp.csr_array((np.ones(len(rows)), (rows, columns)), (documents, count))


EVERYDAY = {
    "one-hot": lambda rng: dummies(rng, 12_000, 2400, 800, 12),
    "skewed one-hot": lambda rng: sp.hstack([words(rng, 9000, n, 1) for n in (2000, 700, 12)]),
    "network": lambda rng: incidence(rng, 3000, 9000),
    "network in pieces": lambda rng: incidence(rng, 3000, 3000),
    "flow": lambda rng: incidence(rng, 3000, 9000).T,
    "flow on a mesh": lambda rng: grid(50).T,
    "wide text": lambda rng: words(rng, 1000, 4000),
    "tall text": lambda rng: words(rng, 3000, 2500, 8),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", EVERYDAY)
def test_everyday_patterns_give_a_known_shortest_solution(name, seed):
    # A combination of the rows is the shortest solution for its own image, in exact integers.
    a = sp.csr_array(EVERYDAY[name](rng := seeded(name, seed)))
    x = a.T @ rng.integers(-3, 4, a.shape[0])
    found = []
    assert _orthofit.trace(lambda: found.append(of.solve(a, a @ x))) != ["Triangle"]
    lengths = sp.linalg.norm(a, axis=0)
    assert norm(lengths * (found[0].x - x)) <= min(found[0].error, 1e-12) * norm(lengths * x)
    b = rng.normal(size=a.shape[0])
    expected = sp.linalg.lsmr(a, b, atol=1e-15, btol=1e-15, conlim=0, maxiter=10**5)[0]
    assert norm(of.solve(a, b).x - expected) <= 1e-9 * norm(expected)


@pytest.mark.parametrize("seed", range(6))
def test_the_error_covers_what_long_columns_leave_in_a_large_null_space(seed):
    a = dummies(rng := seeded("many factors", seed), 6000, 1000, 400, 12, 9, 7, 5, 3)
    x = a.T @ rng.integers(-3, 4, 6000)
    found, lengths = of.solve(a, a @ x), sp.linalg.norm(a, axis=0)
    assert norm(lengths * (found.x - x)) <= min(found.error, 1e-11) * norm(lengths * x)


@pytest.mark.parametrize("index", [153, 187, 554])
def test_the_error_covers_a_weak_direction_that_the_target_has_no_part_in(index):
    # Each of these draws has repeated columns under a ridge.
    agrees_with_dense(seeded("agrees_with_dense", 5, index))


@pytest.mark.parametrize("seed", range(4))
def test_one_hot_columns_beside_an_intercept(seed):
    from orthofit.sklearn import LinearRegression

    a = dummies(rng := seeded("one-hot", seed), 60_000, 12_000, 4000, 12)
    rows = rng.integers(-3, 4, 60_000)
    rows[0] -= rows.sum()
    x = a.T @ rows
    model = LinearRegression().fit(a, a @ x + 5)
    assert norm(model.coef_ - x) <= 1e-12 * norm(x)
    assert model.intercept_ == pytest.approx(5, abs=1e-9)


@pytest.mark.parametrize("shape", [(700, 260), (2500, 900)])
@pytest.mark.parametrize("is_wide", [False, True])
def test_dependencies_that_hold_to_single_precision_are_not_fitted(shape, is_wide):
    first = scattered(rng := seeded("single", shape), *shape, 5).tocsc()
    a = sp.hstack([first, 0.3 * first[:, :40]], "csr")
    a = sp.csr_array(a.T) if is_wide else a
    b = rng.normal(size=a.shape[0])
    expected = sp.linalg.lsmr(a, b, atol=1e-14, btol=1e-14)[0]
    found = of.solve(a.astype("f4"), b.astype("f4"))
    assert norm(found.x - expected) <= 1e-5 * norm(expected)
    assert found.rank in (None, shape[1])


@pytest.mark.parametrize("l2", [1e-6, 1e-12, 1e-20])
@pytest.mark.parametrize("name", ["flow", "network", "one-hot"])
def test_a_faint_ridge_is_never_factored(name, l2):
    a = sp.csr_array(EVERYDAY[name](rng := seeded(name)))
    b, found = rng.normal(size=a.shape[0]), []
    assert _orthofit.trace(lambda: found.append(of.solve(a, b, l2=l2))) == ["ConjugateGradients"]
    expected = sp.linalg.lsmr(a, b, l2**0.5, atol=1e-15, btol=1e-15, conlim=0)[0]
    assert norm(found[0].x - expected) <= 1e-10 * norm(expected)
    assert found[0].rank == a.shape[1]


@pytest.mark.parametrize("alpha", [0, 1e-14])
def test_an_offset_in_the_target_moves_only_the_intercept(alpha):
    from orthofit.sklearn import Ridge

    a = dummies(rng := seeded("offset"), 900, 200, 90, 5)
    y = rng.integers(-99, 99, 900)
    plain, moved = (Ridge(alpha).fit(a, y + offset) for offset in (0.0, 2.0**40))
    assert norm(moved.coef_ - plain.coef_) <= 1e-11 * norm(plain.coef_)
    assert moved.intercept_ == pytest.approx(2.0**40 + plain.intercept_, rel=1e-15)


def test_a_well_conditioned_network_is_never_factored():
    a = incidence(rng := seeded("network"), 10_000, 30_000)
    for matrix in (a, sp.csr_array(a.T)):
        b = rng.normal(size=matrix.shape[0])
        assert _orthofit.trace(lambda: of.solve(matrix, b)) == ["ConjugateGradients"]  # noqa: B023


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("weighting", ["even", "uneven", "gaps"])
@pytest.mark.parametrize("is_open", [False, True])
def test_an_unbalanced_flow_agrees_with_its_dense_form(form, weighting, is_open):
    rng = seeded("flow", weighting, is_open)
    edges = sp.diags(rng.uniform(0.5, 2, 750)) @ incidence(rng, 600, 750)
    outlets = sp.eye(600, 40 if is_open else 0)
    a, b = sp.hstack([edges.T, outlets], form), rng.normal(3, 1, (600, 2))
    weights = {"uneven": rng.lognormal(0, 2, 600), "gaps": rng.integers(0, 30, 600)}.get(weighting)
    found, dense = of.solve(a, b, weights=weights), of.solve(a.toarray(), b, weights=weights)
    assert_agree(found, dense, a)
    assert found.rank == dense.rank < 600


def test_a_huge_net_demand_does_not_change_a_flow():
    a = sp.csr_array(incidence(rng := seeded("demand"), 3000, 9000).T)
    x = a.T @ rng.integers(-3, 4, 3000)
    found = of.solve(a, a @ x + 2.0**45)
    assert norm(found.x - x) <= 1e-13 * norm(x)
    assert found.rss == pytest.approx(3000 * 2.0**90, rel=1e-13)


def test_a_long_chain_is_summed_exactly():
    steps = seeded("chain").integers(-5, 6, 99_999)
    path = np.r_[0, np.cumsum(steps)]
    found = of.solve(differences(100_000), steps)
    assert found.rank == 99_999
    assert_allclose(found.x, path - path.mean(), rtol=0, atol=1e-10)


def test_the_sizes_of_a_wide_matrixs_rows_do_not_matter():
    rng = seeded("wide")
    a, b = scattered(rng, 6000, 20_000, 8), rng.normal(size=6000)
    sizes = 2.0 ** rng.integers(-20, 20, 6000)
    expected = sp.linalg.lsmr(a, b, atol=1e-15, btol=1e-15)[0]
    found = of.solve(sp.diags(sizes) @ a, sizes * b)
    assert norm(found.x - expected) <= 1e-13 * norm(expected)
    assert (found.rank, found.rss) == (6000, 0)


def test_a_parabola_from_its_second_differences():
    t = np.arange(20_000) - 9999.5
    found = of.solve(differences(19_999) @ differences(20_000), np.full(19_998, 2))
    expected = t**2 - np.mean(t**2)
    assert norm(found.x - expected) <= min(found.error, 1e-13) * norm(expected)


def test_a_smoother_of_second_differences():
    n, y = 20_000, seeded("smoother").normal(size=20_000).cumsum()
    operator = differences(n - 1) @ differences(n)
    x = of.solve(sp.eye(n), y, penalty=operator, l2=1600).x
    assert norm(x - y + 1600 * (operator.T @ (operator @ x))) <= 1e-11 * norm(y)


@pytest.mark.parametrize("shape", [(40, 9), (3000, 400)])
class TestForms:
    @pytest.fixture
    def problem(self, shape):
        a = scattered(rng := seeded(shape), *shape)
        a.data = np.round(4 * a.data)
        return a, rng.normal(size=shape[0])

    @pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_matrix])
    @pytest.mark.parametrize("index", [np.int32, np.int64])
    def test_duplicates_zeros_and_disorder(self, problem, kind, index):
        a, b = kind(problem[0]), problem[1]
        lines = np.repeat(np.arange(len(a.indptr) - 1), 2 * np.diff(a.indptr))
        order = np.lexsort([seeded("order").random(len(lines)), lines])
        held = a.copy()
        held.data = np.column_stack([a.data - 1, np.ones(a.nnz)]).ravel()[order]
        held.indices = np.repeat(a.indices, 2)[order].astype(index)
        held.indptr = 2 * a.indptr.astype(index)
        before = held.data.copy(), held.indices.copy()
        assert_agree(of.solve(held, b), of.solve(a.toarray(), b), a, 1e-13)
        assert_array_equal((held.data, held.indices), before)

    @pytest.mark.parametrize("form", ["coo", "lil", "dok", "bsr"])
    @pytest.mark.parametrize("dtype", ["i1", "?", "f4", "c16"])
    def test_formats_and_types(self, problem, form, dtype):
        a = problem[0].astype(dtype) * (1 + 2j) if dtype == "c16" else problem[0].astype(dtype)
        found = of.solve(a.asformat(form), sp.csr_array(problem[1][:, None]))
        assert_allclose(found.x[:, 0], of.solve(a.toarray(), problem[1]).x, atol=1e-13)

    @pytest.mark.parametrize("scale", [1e-170, 1e160])
    def test_the_scale_does_not_matter(self, problem, scale):
        a, b = problem
        assert_allclose(of.solve(a * scale, b * scale).x, of.solve(a, b).x, atol=1e-13)

    def test_a_row_of_no_weight_may_hold_anything(self, problem):
        a, b = problem
        a.data[0], b[0], weights = np.nan, np.inf, np.arange(len(b)) > 0
        assert_allclose(of.solve(a, b, weights=weights).x, of.solve(a[1:], b[1:]).x, atol=1e-13)

    def test_nothing_to_fit(self, problem):
        a, b = problem
        assert not of.solve(a, 0 * b).x.any()
        found = of.solve(sp.csr_array(a.shape), b)
        assert (found.x.any(), found.rank, found.rss) == (False, 0, pytest.approx(b @ b))

    @pytest.mark.parametrize(
        ("array", "place", "value", "message"),
        [
            ("data", 5, np.nan, "NaN"),
            ("indices", 5, 10**6, "ind(ex|ices)"),
            ("indices", 5, -1, "ind(ex|ices)"),
            ("indptr", 5, 0, "indptr"),
            ("indptr", -1, 10**8, "indptr"),
        ],
    )
    def test_damage_is_named(self, problem, array, place, value, message):
        getattr(problem[0], array)[place] = value
        with pytest.raises(ValueError, match=message):
            of.solve(*problem)

    def test_bad_companions(self, problem):
        a, b = problem
        for right, weights, message in [
            (b[1:], None, "rows"),
            (b * np.nan, None, "NaN"),
            (b, -np.ones(len(b)), "negative"),
            (b, np.ones(3), "weights"),
        ]:
            with pytest.raises(ValueError, match=message):
                of.solve(a, right, weights=weights)


def test_an_operator_has_no_entries():
    with pytest.raises(TypeError, match=r"LinearOperator.*lsmr"):
        of.solve(aslinearoperator(np.eye(2)), np.ones(2))


@pytest.mark.parametrize("options", [{"bounds": (0, 1)}, {"l2": "gcv"}, {"method": "svd"}])
def test_a_dense_factor_has_a_limit(options):
    a = sp.eye(50_000) + sp.eye(50_000, k=40_000)
    with pytest.raises(ValueError, match="needs a dense factor of 50,000 x 50,000"):
        of.solve(a, np.ones(50_000), **options)


def test_the_drop_in_points_to_solve():
    with pytest.raises(np.linalg.LinAlgError, match=r"use orthofit\.solve"):
        of.lstsq(sp.eye(2), np.ones(2))
