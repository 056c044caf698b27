"""Answers on hostile arrays are as right as they claim to be; see `support.rounds`."""

import itertools
import warnings
from fractions import Fraction

import numpy as np
import pytest
from numpy.linalg import norm

import orthofit as of
import orthofit.scipy
from support import (
    THRESHOLD,
    Reference,
    exact_lstsq,
    gaussian,
    hostile,
    one,
    with_spectrum,
)
from support.hostile import laid_out, pick
from support.regression import Regression
from support.rounds import Checks, run_rounds

EPS = np.finfo(float).eps


pytestmark = pytest.mark.filterwarnings("ignore")
rational = np.frompyfunc(Fraction, 1, 1)
check = Checks()


def estimators():
    return pytest.importorskip("orthofit.sklearn")


def representable(values):
    return all(value == 0 or 1e-300 < abs(value) < 1e300 for value in values)


def root(ratio):
    return float(min(ratio, 10**300)) ** 0.5


def unit_spectrum(a, weights, l2):
    """The singular values of the weighted and penalised matrix, on columns of unit length."""
    squares = np.vstack([rational(a) ** 2 * rational(weights)[:, None], rational(np.diag(l2))])
    totals = [total or 1 for total in squares.sum(axis=0)]
    signs = np.vstack([np.sign(a), np.eye(len(l2))])
    return np.linalg.svd(signs * np.sqrt((squares / totals).astype(float)), compute_uv=False)


def count_tiny(a, weights):
    """The columns that are small enough to be dropped as rounding noise."""
    peaks = np.abs(a[weights > 0]).max(axis=0, initial=0)
    return np.sum((peaks > 0) & (peaks < 1e-8))


def noting_drops(function, *arguments, **options):
    """The result, and whether a tiny column was dropped as noise, which sets another problem."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*arguments, **options)
    return result, any("as small as rounding noise" in str(each.message) for each in caught)


def certify(found, a, b, weights, l2, exact, label):
    """`error` covers the true error, and `rss` is that of the solution."""
    if not (any(exact.parts) and representable(exact.parts)):
        return
    assert np.isfinite(found.x).all() or found.error >= 1, f"{label}: x is not finite"
    if found.error >= 1:
        return
    a, b, weights, x = (rational(each) for each in (a, b, weights, found.x))
    squares, truth = weights @ a**2 + rational(l2), np.array(exact.parts)
    true_error = root(squares @ (x - truth) ** 2 / (squares @ truth**2))
    assert found.error >= true_error, f"{label}: error {found.error:.1e} < {true_error:.1e}"
    size = squares @ x**2 + weights @ b**2
    if representable([size, exact.rss]):
        gap = abs(root(Fraction(found.rss) / size) - root(weights @ (a @ x - b) ** 2 / size))
        assert gap < THRESHOLD * max(a.shape) * EPS + 3 * found.error, f"{label}: rss {gap:.1e}"


@check
def small_solutions_are_exact(rng):
    m, n = int(rng.integers(1, 9)), int(rng.integers(1, 6))
    a, b = hostile.finite(rng, (m, n)), hostile.finite(rng, (m, 1))[:, 0]
    options = {
        "weights": pick(rng, None, None, hostile.multipliers(rng, m)),
        "l2": pick(rng, 0.0, 0.0, 0.0, *hostile.multipliers(rng, 1), hostile.multipliers(rng, n)),
    }
    exact = exact_lstsq(a, b, **options)
    weights = np.ones(m) if options["weights"] is None else options["weights"]
    l2 = np.broadcast_to(options["l2"], n)
    s = unit_spectrum(a, weights, l2)
    how = {"method": pick(rng, "auto", "auto", "svd"), "refine": pick(rng, True, True, False)}
    stack = of.solve(np.stack([a] * 9), b, **options, **how)
    member = type(stack)(
        **{name: getattr(stack, name)[4] for name in ("x", "rss", "rank", "cond", "error")}
    )
    alone, has_dropped = noting_drops(
        of.solve, laid_out(rng, a), laid_out(rng, b), **options, **how
    )
    for label, found in (("solve", alone), ("stack", member)):
        least = np.sum(s > s[0] * 2.0**-39) - count_tiny(a, weights)
        assert least <= found.rank <= exact.rank, f"{label}: rank {found.rank} for {s}"
        if found.rank == exact.rank and not has_dropped:
            certify(found, a, b, weights, l2, exact, label)
    if options["weights"] is None and not l2.any():
        found = of.factor(a).solve(b)
        if found.rank == exact.rank:
            certify(found, a, b, weights, l2, exact, "factor")


@check
def planted_solutions_are_found(rng):
    dtype = pick(rng, "float64", "float64", "complex128")
    a, b, x, residual, rank = hostile.planted(rng, hostile.route_shape(rng), dtype)
    s = np.linalg.svd(a, compute_uv=False)
    if s[rank - 1] < 1e-11 * s[0]:
        return
    lengths, unit = norm(a, axis=0), 2.0 ** pick(rng, 0, 0, 0, 300, -300, 520, -540, 940, -990)
    scale = pick(rng, 1.0, unit)
    given, right = laid_out(rng, a * unit), laid_out(rng, b * scale)
    how = {"method": pick(rng, "auto", "auto", "svd"), "refine": pick(rng, True, True, False)}
    tolerance = THRESHOLD * max(a.shape) * EPS * (s[0] * norm(x) + norm(b))
    for label, (found, has_dropped) in (
        ("solve", noting_drops(of.solve, given, right, **how)),
        ("factor", (of.factor(given).solve(right), False)),
    ):
        if has_dropped:
            assert lengths[lengths > 0].min() < 1e-8 * norm(
                np.append(lengths, norm(b * scale / unit))
            )
        if has_dropped or (s[rank - 1] < 1e-9 * s[0] and found.rank != rank):
            continue
        assert found.rank == rank, f"{label}: rank {found.rank}, not {rank}, for {a.shape}"
        z = found.x * (unit / scale)
        error = norm(lengths * (z - x)) / norm(lengths * x)
        assert found.error >= error, f"{label}: error {found.error:.1e} < {error:.1e} {a.shape}"
        assert norm(a @ (z - x)) < tolerance * (1 + norm(residual) / norm(x) / s[rank - 1]), label
        if scale == 1:
            assert abs(found.rss**0.5 - norm(residual)) < tolerance, f"{label}: rss"


@check
def every_route_agrees_with_the_svd(rng):
    shape, dtype = hostile.route_shape(rng), pick(rng, "float64", "float64", "complex128")
    most = min(shape)
    rank = pick(rng, most, most, max(most - 1, 1), max(most - 4, 1), most // 2 + 1, min(most, 2))
    least = 10.0 ** -rng.uniform(0, 10)
    spectrum = np.geomspace(1, least, rank)
    spectrum = pick(rng, spectrum, np.where(spectrum > least ** rng.random(), 1, least))
    a = with_spectrum(rng, shape, spectrum, dtype)
    if rank == most and least > 1e-6:
        a = pick(rng, a, hostile.rescaled(rng, a, 3))
    b = gaussian(rng, (shape[0], pick(rng, 1, 1, 3, 20)), dtype)
    b = pick(rng, b, a @ gaussian(rng, (shape[1], b.shape[1]), dtype))
    reference = Reference(a, b, rank)
    if rank < most and reference.s[rank] > 0.3 * max(shape) * EPS * reference.s[0]:
        return
    unit = 2.0 ** pick(rng, 0, 0, 0, 200, -200, 500, -500, 900, -900)
    given, label = laid_out(rng, a * unit), f"{shape} rank {rank} least {least:.0e}"
    x, _, found_rank, s = of.lstsq(given, laid_out(rng, b))
    assert found_rank == of.matrix_rank(given) == rank, f"rank of {label}"
    reference.check(x * unit, s=s / unit, label=f"lstsq {label}")
    f = of.factor(given)
    for name, found in (("solve", of.solve(given, b)), ("factor", f.solve(b))):
        if found.rank == rank:
            reference.check(found.x * unit, rss=found.rss, label=f"{name} {label}")
    tolerance = THRESHOLD * reference.unit
    for q in (of.orth(given), f.range_basis()):
        assert norm(q.conj().T @ q - np.eye(rank), 2) < tolerance, f"orthonormal {label}"
        assert norm(a - q @ (q.conj().T @ a)) < tolerance * norm(a), f"range {label}"
    for null in (of.null_space(given), f.null_space()) if shape[1] < 300 else ():
        assert norm(null.conj().T @ null - np.eye(shape[1] - rank)) < tolerance * shape[1]
        assert norm(a @ null) < tolerance * norm(a), f"null space {label}"
    loose = tolerance * reference.condition
    for image in (of.project(given, b), f.project(b), b - f.residual(b)):
        assert norm(image - q @ (q.conj().T @ b)) < loose * norm(b), f"projection {label}"
    assert norm(f.leverage() - norm(q, axis=1) ** 2) < loose, f"leverage {label}"
    expected = np.linalg.pinv(a, 0.5 / reference.condition)
    for inverse in (of.pinv(given), f.pinv()):
        assert norm(inverse * unit - expected) < loose * norm(expected), f"pinv {label}"


def assert_minimises(coef, a, y, weights, l2, exact, label, tolerance):
    """The objective is above its minimum by no more than rounding the exact terms explains."""
    assert np.isfinite(coef).all(), f"{label}: not finite"
    weights, l2, truth = rational(weights), rational(l2), np.array(exact)
    gap = rational(coef) - truth
    excess = weights @ (a @ gap) ** 2 + l2 @ gap**2
    size = (weights @ a**2 + l2) @ truth**2 + weights @ rational(y) ** 2
    assert excess <= size * Fraction(tolerance) ** 2, f"{label}: {root(excess / (size or 1)):.1e}"


@check
def fits_reach_the_exact_minimum(rng):
    m, n = int(rng.integers(1, 14)), int(rng.integers(1, 5))
    x, y = hostile.finite(rng, (m, n)), hostile.finite(rng, (m, 1), reaches=(0, 30, 400))[:, 0]
    weights = pick(rng, np.ones(m), hostile.multipliers(rng, m, (1, 10, 40)))
    ridge = pick(rng, 0.0, 0.0, *hostile.multipliers(rng, 1))
    a, l2 = one(x), np.array([0.0] + [ridge] * n)
    exact = exact_lstsq(a, y, weights=weights, l2=l2)
    if not weights.any() or not representable(exact.parts):
        return
    s = unit_spectrum(a, weights, l2)
    if s[exact.rank - 1] < 1e-9 * s[0]:
        return
    stream, cut = of.Accumulator(), rng.integers(m + 1)
    for part in (slice(cut), slice(cut, m)):
        stream.merge(of.Accumulator().add(x[part], y[part], weights[part]))
    models = {"fit": of.fit(laid_out(rng, x), y, weights=weights, l2=ridge)}
    models["Accumulator"] = stream.fit(l2=ridge)
    if any(0 < exact.rank - model.rank <= count_tiny(x, weights) for model in models.values()):
        return
    coefs = {label: model.coef for label, model in models.items()}
    if ridge:
        peer = estimators().Ridge(ridge).fit(x, y, sample_weight=weights)
        coefs["Ridge"] = np.append(peer.intercept_, peer.coef_)
    # Below full rank, the shortest solution without the intercept has terms of another size.
    if exact.rank == n + 1:
        for label, coef in coefs.items():
            # Only `fit` is sure to refine; one QR leaves an error in proportion to the condition.
            tolerance = 1e-11 + (label != "fit") * THRESHOLD * EPS * s[0] / s[n]
            assert_minimises(coef, rational(a), y, weights, l2, exact.parts, label, tolerance)
    size = rational(weights) @ (rational(y) ** 2 + rational(a) ** 2 @ np.array(exact.parts) ** 2)
    for label, model in models.items():
        assert model.rank == exact.rank, f"{label}: rank {model.rank}, not {exact.rank}"
        if size and representable([size]):
            gap = abs(root(Fraction(model.rss) / size) - root(exact.rss / size))
            assert gap < 1e-13 * s[0] / s[exact.rank - 1], f"{label}: rss {gap:.1e}"
    if not ridge and size:
        if exact.rank <= n:
            terms = Regression(rational(x), y, weights).exact_coef
            size = rational(weights) @ (rational(y) ** 2 + rational(a) ** 2 @ terms**2)
        gaps = rational(models["fit"].predict(x)) - rational(a) @ np.array(exact.parts)
        gap = root(rational(weights) @ gaps**2 / size)
        assert gap < 1e-13 * s[0] / s[exact.rank - 1], f"predict: {gap:.1e}"


@check
def polynomials_reach_the_exact_minimum(rng):
    mpmath = pytest.importorskip("mpmath")
    degree = int(rng.integers(1, 9))
    m = degree + int(rng.integers(3, 20))
    t = (rng.uniform(-1, 1, m) + pick(rng, 0, 0, 1, 30, 2000)) * 2.0 ** pick(rng, 0, 0, -20, 9, 30)
    y, weights = rng.standard_normal(m), pick(rng, np.ones(m), rng.uniform(0.01, 9, m))
    ridge = pick(rng, 0.0, 1.0, 10.0 ** rng.integers(-30, 30))
    with mpmath.workdps(400):
        a = np.array([[mpmath.mpf(value) ** k for k in range(degree + 1)] for value in t])
        gram = (a.T * weights) @ a + np.diag([0.0] + [ridge] * degree)
        exact = np.array(list(mpmath.lu_solve(gram.tolist(), list((a.T * weights) @ y))))
        fitted = (a @ exact).astype(float)
    basis, rss = of.Polynomial(degree), weights @ (y - fitted) ** 2
    stream = of.Accumulator(basis=basis).add(t[:2], y[:2], weights[:2])
    for label, model in (
        ("fit", of.fit(t, y, basis=basis, weights=weights, l2=ridge)),
        ("Accumulator", stream.add(t[2:], y[2:], weights[2:]).fit(l2=ridge)),
    ):
        if model.rank == degree + 1:
            gap = norm(model.predict(t) - fitted) / norm(y)
            assert gap < 1e-6, f"{label}: predict {gap:.1e}, degree {degree}, l2 {ridge}"
            assert abs(model.rss - rss) < 1e-6 * (weights @ y**2), f"{label}: rss"
    coef, _, rank, s, _ = of.polyfit(t, y, degree, w=np.sqrt(weights), full=True)
    if rank == degree + 1 and not ridge:
        lengths, exact = norm(a.astype(float), axis=0), exact.astype(float)
        gap = norm(lengths * (coef[::-1] - exact)) / norm(lengths * exact)
        assert gap < 1e-11 * s[0] / s[-1], f"polyfit: {gap:.1e}"


def excuse_fill_values(error, x, y, weights):
    """Only what looks like a fill value may be refused: huge, and far above its neighbours."""
    sizes = np.abs(np.column_stack([x, y])) * np.sqrt(weights)[:, None]
    is_lost = (sizes > 0) & (sizes < 1e-11 * sizes.max(axis=0))
    assert "fill values" in str(error) and sizes.max() > 1e11 and is_lost.any(), str(error)


@check
def lassos_meet_the_optimality_conditions(rng):
    m, n = pick(rng, 2, 5, 12, 40, 300), pick(rng, 1, 3, 8, 20, 60)
    x = hostile.finite(rng, (m, n), reaches=(0, 0, 4, 12))
    y = hostile.finite(rng, (m, 1), reaches=(0, 12))[:, 0]
    weights = pick(rng, np.ones(m), 1e-3 + hostile.multipliers(rng, m, (1, 8)))
    l1 = (np.abs(x.T @ (weights * y)).max() or 1.0) * 10.0 ** rng.uniform(-7, 0.5)
    l2 = pick(rng, 0.0, 0.0, 10.0 ** rng.integers(-9, 5))
    total = weights.sum()
    alpha = l1 / (2 * total) + l2 / total
    net = estimators().ElasticNet(alpha, l1_ratio=l1 / (2 * total) / alpha)
    net.fit(x, y, sample_weight=weights)
    unit = 2.0 ** pick(rng, 0, 0, 300, -300)
    try:
        scaled = of.fit(x * unit, y, weights=weights, l1=l1 * unit, l2=l2 * unit**2).coef
    except np.linalg.LinAlgError as error:
        return excuse_fill_values(error, x * unit, y, weights)
    a = one(x)
    for label, coef in (
        ("fit", scaled * ([1.0] + [unit] * n)),
        ("Accumulator", of.Accumulator().add(x, y, weights).fit(l1=l1, l2=l2).coef),
        ("ElasticNet", np.append(net.intercept_, net.coef_)),
    ):
        w = np.append(0.0, coef[1:])
        pull = 2 * a.T @ (weights * (y - a @ coef)) - 2 * l2 * w
        miss = np.where(w != 0, np.abs(pull - l1 * np.sign(w)), np.abs(pull) - l1)
        miss[0] = abs(pull[0])
        # A column at the level of rounding may be left out as noise.
        miss[(w == 0) & (np.abs(a).max(axis=0) < m**1.5 * EPS * np.abs(a).max())] = 0
        lengths = np.sqrt(weights @ a**2 + l2)
        allowed = 1e-9 * lengths * (lengths @ np.abs(coef) + np.sqrt(weights @ y**2)) + 1e-6 * l1
        assert np.all(miss <= allowed), f"{label}: {np.max(miss / allowed):.1e} for {x.shape}"


@check
def no_vertex_beats_the_absolute_fit(rng):
    m, n = int(rng.integers(1, 10)), int(rng.integers(1, 4))
    x, y = hostile.structured(rng, (m, n)), hostile.finite(rng, (m, 1), reaches=(0, 10))[:, 0]
    weights = pick(rng, np.ones(m), 1e-3 + hostile.multipliers(rng, m, (1, 8)))
    l1, unit = pick(rng, 0.0, 0.0, 1e-6, 0.5, 50.0), 2.0 ** pick(rng, 0, 0, 40, -40, 700, -700)
    a, target = np.vstack([one(x), np.eye(n + 1)[1:]]), np.append(y, np.zeros(n))
    costs = np.append(weights, [l1] * n)
    subsets = np.array(list(itertools.combinations(range(m + n), n + 1)))
    subsets = subsets[np.linalg.cond(a[subsets]) < 1e6]
    vertices = np.linalg.solve(a[subsets], target[subsets, None])[..., 0]
    best = np.min(np.abs(vertices @ a.T - target) @ costs)
    peer = estimators().QuantileRegressor(alpha=l1 / (2 * weights.sum()))
    peer.fit(x, y, sample_weight=weights)
    options = {"weights": weights, "l1": l1 * unit, "loss": "absolute"}
    try:
        model, has_dropped = noting_drops(of.fit, x * unit, y, **options)
    except np.linalg.LinAlgError as error:
        return excuse_fill_values(error, x * unit, y, weights)
    coefs = {"QuantileRegressor": np.append(peer.intercept_, peer.coef_)}
    if not (has_dropped and count_tiny(x * unit, weights)):
        coefs["fit"] = model.coef * ([1.0] + [unit] * n)
    for label, coef in coefs.items():
        reached = costs @ np.abs(a @ coef - target)
        slack = 1e-9 * costs @ np.abs(target) + 1e-13 * costs @ np.abs(a) @ np.abs(coef)
        assert reached <= best + slack, f"{label}: {reached} > {best}"


@check
def validation_errors_match_refitting(rng):
    m, n = int(rng.integers(4, 25)), pick(rng, 1, 2, 4, 14, 30)
    x, y = hostile.finite(rng, (m, n), reaches=(0, 0, 3)), rng.standard_normal(m)
    weights, ridges = pick(rng, np.ones(m), rng.uniform(0.01, 9, m)), [0.0, 1e-3, 1.0, 1e30]
    cv = pick(rng, "loo", np.arange(m) % 3)
    labels = np.arange(m) if isinstance(cv, str) else cv
    found = of.cross_validate(x, y, l2=ridges, cv=cv, weights=weights).validation_error
    for l2, error in zip(ridges, found, strict=True):
        residuals, is_clear = np.zeros(m), True
        for held in labels == np.unique(labels)[:, None]:
            w = weights * ~held
            centre, mean = w @ x / w.sum(), w @ y / w.sum()
            u, s, vh = np.linalg.svd(np.sqrt(w)[:, None] * (x - centre), full_matrices=False)
            is_clear &= bool(l2 or not np.any((s > 1e-14) & (s < 1e-3)))
            is_clear &= bool(l2 or norm(x[~held] - centre, axis=0).min() > 1e-3)
            gains = np.where(s > 1e-14, s / (s**2 + l2), 0)
            coef = vh.T @ (gains * (u.T @ (np.sqrt(w) * (y - mean))))
            residuals[held] = (y - mean - (x - centre) @ coef)[held]
        expected = weights @ residuals**2 / weights.sum()
        assert not is_clear or error == pytest.approx(expected, rel=1e-6), f"l2 {l2}, {x.shape}"


@check
def series_and_kernels_match_numpy(rng):
    lags, unit = int(rng.integers(1, 16)), 2.0 ** pick(rng, 0, 450, -450, 900, -900)
    y = rng.standard_normal(4 * lags + 20)
    a = one(*(y[lags - k : -k] for k in range(1, lags + 1)))
    coef = np.linalg.lstsq(a, y[lags:])[0]
    model = of.autoregress(laid_out(rng, y * unit), lags)
    assert norm(model.coef / ([unit] + [1.0] * lags) - coef) < 1e-11, "autoregress"
    assert abs(model.forecast(1)[0] / unit - coef @ np.append(1, y[: -lags - 1 : -1])) < 1e-11
    x = hostile.structured(rng, (len(y), lags)) + pick(rng, 0.0, 1e3)
    kernel = np.exp(-0.5 * np.sum((x[:, None] - x) ** 2, axis=-1))
    bumps = of.Gaussian(x * unit, unit).matrix(laid_out(rng, x * unit))
    assert np.abs(bumps - kernel).max() < 1e-12, "Gaussian"
    dual = estimators().KernelRidge(0.1, kernel="rbf", gamma=0.5).fit(x, y).dual_coef_
    assert norm(kernel @ dual + 0.1 * dual - y) < 1e-6 * norm(y), "KernelRidge"
    t, period = hostile.finite(rng, (9, 1))[:, 0], pick(rng, 1.0, 0.1, 7.0, 1e-30, 1e30)
    angles = 2 * np.pi * (np.outer(rational(t) / Fraction(period), [1, 2, 3]) % 1).astype(float)
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(9, 6)
    assert np.abs(of.Fourier(period, 3).matrix(t) - waves).max() < 1e-13, "Fourier"


@check.each
@pytest.mark.rounds
def test_hostile_answer_rounds(function):
    run_rounds(function, 150)
