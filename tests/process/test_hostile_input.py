"""Hostile arrays end in an answer or a refusal at every entry point; see `support.rounds`."""

import pickle
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse

import orthofit as of
import orthofit.scipy
from support import (
    hostile,
)
from support.hostile import pick
from support.rounds import Checks, run_rounds

pytestmark = pytest.mark.filterwarnings("ignore")
check = Checks()


def estimators():
    return pytest.importorskip("orthofit.sklearn")


def attempt(function, *arguments, **options):
    """The result, or None after a documented refusal. A panic is no `Exception` and gets out."""
    arrays = [each for each in (*arguments, *options.values()) if isinstance(each, np.ndarray)]
    before = [each.tobytes() for each in arrays]
    result = None
    with suppress(ValueError, TypeError, np.linalg.LinAlgError):
        result = function(*arguments, **options)
    assert [each.tobytes() for each in arrays] == before, f"{function} wrote to an input"
    return result


def any_shape(rng):
    sizes = (0, 1, 1, 2, 3, 5, 8, 13, 17, 40)
    return pick(rng, *sizes, 700), pick(rng, *sizes)


def any_basis(rng):
    size = pick(rng, 1.0, 0.1, 7.0, 1e-300, 1e300, 5e-324)
    polynomial = of.Polynomial(pick(rng, 1, 2, 3, 9, 30, 70))
    fourier = of.Fourier(size, pick(rng, 1, 4), cos=pick(rng, True, False))
    bumps = of.Gaussian(pick(rng, [0.0], [1.0, 1.0, -1e300], [0.5, 2.0]), size)
    return pick(rng, polynomial, polynomial, fourier, bumps, polynomial + fourier, np.tanh)


def any_penalty(rng):
    return pick(rng, 0.0, 0.0, 0.0, 1.0, 1e-9, *hostile.EXTREMES[2:8])


def use_model(model, x, y):
    if model is None:
        return
    for name in ("r2", "adj_r2", "fvalue", "aic", "bic", "sigma", "cov", "stderr", "pvalues"):
        attempt(getattr, model, name)
    attempt(model.conf_int)
    attempt(model.predict_interval, x)
    attempt(model.residuals, x, y)
    attempt(model.mean_error, x, y)
    attempt(pickle.loads(pickle.dumps(model)).predict, x)
    assert str(model.summary()) and str(of.compare([model, model], digits=2))
    assert not np.any(model.rss < 0)


@check
def solvers_survive(rng):
    m, n = any_shape(rng)
    stack = pick(rng, (), (), (), (0,), (1,), (9,), (2, 2)) if m < 20 else ()
    a = hostile.anything(rng, (*stack, m, n))
    b = hostile.anything(rng, (*stack, m, *pick(rng, (), (), (0,), (1,), (3,))))
    rcond = pick(rng, None, None, None, 0.0, 1e-300, 1e-8, 1.0, -1.0, np.inf)
    results = [attempt(f, a, rcond) for f in (of.pinv, of.matrix_rank, of.null_space, of.orth)]
    results += [attempt(of.lstsq, a, b, rcond), attempt(of.project, a, b)]
    options = {
        "weights": pick(rng, None, hostile.multipliers(rng, m)),
        "l2": pick(rng, any_penalty(rng), hostile.multipliers(rng, n)),
        "method": pick(rng, "auto", "auto", "qr", "svd"),
        "refine": pick(rng, True, False),
    }
    found = attempt(of.solve, a, b, rcond=rcond, **options)
    if found is not None:
        assert not np.isnan(found.error).any(), "error is NaN"
        lost = ~np.isfinite(found.x).all(axis=len(stack)) if found.x.ndim > len(stack) else False
        assert not np.any(lost & (found.error < 1)), "x is not finite, yet error is small"
    f = attempt(of.factor, a, rcond=rcond)
    if f is not None:
        for method in (f.solve, f.project, f.residual):
            attempt(method, b)
        for method in (f.leverage, f.projection_matrix, f.range_basis, f.null_space):
            assert rcond is not None or np.isfinite(method()).all(), method.__name__
        attempt(f.pinv)
    if a.dtype.kind in "fc" and not np.isfinite(a).all():
        assert all(each is None for each in (*results, f)), "NaN or inf was accepted"
        counted = slice(None) if options["weights"] is None else options["weights"] != 0
        assert found is None or np.isfinite(a[..., counted, :]).all(), "a bad row had a weight"


@check
def constrained_and_sparse_solvers_survive(rng):
    m, n = any_shape(rng)
    m, n = pick(rng, (m, n), (m, n), (m, n), (m, n), (m, n), (400, 260))
    a, b = hostile.anything(rng, (m, n)), hostile.anything(rng, (m, *pick(rng, (), (), (0,), (3,))))
    for function in (orthofit.scipy.lstsq, orthofit.scipy.nnls) if n < 260 else ():
        attempt(function, a, b)
    ends, p = np.sort(hostile.finite(rng, (2, n)), axis=0), pick(rng, 0, 1, 3)
    options = {
        "weights": hostile.multipliers(rng, m),
        "l2": pick(rng, any_penalty(rng), "gcv"),
        "penalty": hostile.anything(rng, (pick(rng, p, n), n)),
        "bounds": pick(rng, (0, None), ends, (None, hostile.anything(rng, (n,)))),
        "equals": (hostile.anything(rng, (p, n)), hostile.anything(rng, (p,))),
    }
    options = {
        name: own for name, own in options.items() if rng.random() < (0.4 if n < 260 else 0.15)
    }
    if a.dtype.char in "fdFDlb" and (n == 260 or rng.random() < 0.3):
        a = scipy.sparse.csr_array(
            np.where(rng.random((m, n)) < 3 / (n + 1), a, 0).astype(a.dtype.char)
        )
    if (found := attempt(of.solve, a, b, **options)) is not None:
        assert not np.isnan(found.error).any(), "error is NaN"
        lost = ~np.isfinite(found.x).all(axis=0)
        assert not np.any(lost & (found.error < 1)), "x is not finite, yet error is small"


@check
def tables_survive(rng):
    m = any_shape(rng)[0]
    table = {name: hostile.anything(rng, (m,)) for name in "abyt"}
    table |= {name: rng.integers(pick(rng, 1, 3, 30), size=m) for name in "gh"}
    terms = ["a", "C(g)", "a:C(h)", "spline(b, 4)", "smooth(b)", "poly(a, 3)", "scale(b)"]
    formula = "y ~ " + " + ".join(rng.choice(terms, rng.integers(1, 4), replace=False))
    rows = {
        "data": table,
        "weights": pick(rng, None, hostile.multipliers(rng, m)),
        "missing": "drop",
    }
    options = pick(
        rng,
        {},
        {"cluster": ["g", "h"]},
        {"cov_type": "HAC", "time": pick(rng, None, "g", "t")},
        {"sigma": "t"},
        {"bounds": (0, None)},
        {"l2": any_penalty(rng), "standardize": True},
    )
    model = attempt(of.fit, formula + pick(rng, "", "", " | g", " | g + h"), **rows, **options)
    use_model(model, table, None)
    if model is not None:
        for method in (model.to_frame, lambda: model.vif, lambda: model.influence(table)):
            attempt(method)
    attempt(of.design_matrix, formula, table)
    attempt(of.rolling, formula, window=pick(rng, 1, 5, 30), **rows)
    attempt(of.fit_by, formula, by=pick(rng, "g", "t"), **rows)


@check
def panels_survive(rng):
    m = pick(rng, 0, 1, 2, 5, 13, 40, 40, 700)
    table = {name: hostile.anything(rng, (m,)) for name in "abyu"}
    table |= {name: rng.integers(pick(rng, 1, 3, 30), size=m) for name in "gh"}
    table["t"] = pick(rng, rng.permutation(m), rng.permutation(m) ** 6, table["h"], table["u"])
    terms = pick(rng, "a", "a + b", "a + C(h)", "lag(a) + b", "diff(a, 2) + lead(h)", "1")
    effects = pick(
        rng, "", "g", "g + h", "g[u]", "g[u, b] + h", "g[[u]]", "g + h[[t]]", "g[t] + h[u]"
    )
    options = pick(
        rng,
        {},
        {"cov_type": pick(rng, "CR2", "CR3"), "cluster": pick(rng, "g", "h", "t")},
        {"cov_type": pick(rng, "HAC", "DK"), "lags": pick(rng, None, 0, 10**18)},
    )
    model = attempt(
        of.fit,
        f"y ~ {terms} | {effects}".removesuffix(" | "),
        data=table,
        panel=("g", "t"),
        weights=pick(rng, None, hostile.multipliers(rng, m)),
        missing=pick(rng, "drop", "drop", "raise"),
        **options,
    )
    use_model(model, table, None)
    if model is not None:
        attempt(lambda: (model.effects, model.test(np.eye(len(model.names)))))


@check
def instruments_survive(rng):
    m = pick(rng, any_shape(rng)[0], 40)
    column = pick(rng, hostile.anything, lambda rng, shape: hostile.finite(rng, (m, 1))[:, 0])
    table = {name: column(rng, (m,)) for name in "abxzuy"}
    table |= {name: rng.integers(pick(rng, 1, 3, 30), size=m) for name in "gh"}
    rows = {"weights": pick(rng, None, hostile.multipliers(rng, m)), "missing": "drop"}
    options = pick(rng, {}, {"cluster": ["g", "h"]}, {"cov_type": "HAC"}, {"cov_type": "HC1"})
    formula = pick(rng, "y", "y + b") + " ~ " + pick(rng, "0", "1", "a", "powers(a, 3)", "C(g):a")
    formula += pick(rng, "", "", " | g", " | g + h")
    formula += pick(rng, " | x ~ z", " | x ~ z + u", " | x + x:a ~ z * u", " | x ~ C(h):z")
    models = [attempt(of.fit, formula, data=table, **rows, **options)]
    stream = of.Accumulator(formula)
    attempt(stream.add, data=table, **rows)
    for model in filter(None, [*models, attempt(stream.fit)]):
        use_model(model, table, None)
        use_model(attempt(getattr, model, "first_stage"), table, None)
        assert not np.any(model.weak_instruments.statistic < 0)
    x, z = (hostile.anything(rng, (m, pick(rng, 0, 1, 2, 5))) for _ in "xz")
    endogenous = pick(rng, 0, [0, 1], -1, 7)
    model = attempt(of.fit, x, table["y"], endogenous=endogenous, instruments=z, **rows)
    use_model(model, x, table["y"])


@check
def models_survive(rng):
    m, n = any_shape(rng)
    basis = pick(rng, None, any_basis(rng))
    x = hostile.anything(rng, (m, n) if basis is None else (m,))
    y = hostile.anything(rng, pick(rng, (m,), (m,), (m, 2)))
    rows = {"weights": pick(rng, None, hostile.multipliers(rng, m)), "missing": "drop"}
    design = {"basis": basis, "intercept": pick(rng, True, True, False)}
    penalties = {"l2": any_penalty(rng), "l1": pick(rng, 0.0, any_penalty(rng))}
    loss = pick(rng, "squared", "squared", "absolute")
    options = rows | design | penalties | {"loss": loss}
    cov_type = pick(rng, "classical", "classical", "HC0", "HC1", "HC2", "HC3")
    use_model(attempt(of.fit, x, y, cov_type=cov_type, **options), x, y)
    if m < 20:
        attempt(of.cross_validate, x, y, cv=pick(rng, 2, 5, "loo"), **options)
    first, second = of.Accumulator(**design), of.Accumulator(**design)
    attempt(first.add, x, y, **rows)
    attempt(second.add, hostile.anything(rng, x.shape), y)
    attempt(first.merge, second)
    use_model(attempt(first.fit, **penalties), x, y)
    bounds = pick(rng, (0, None), np.sort(hostile.finite(rng, (2, 1))[:, 0]))
    use_model(attempt(first.fit, bounds=bounds, l2=penalties["l2"]), x, y)
    if m < 20:
        attempt(of.cross_validate, x, y, cv=2, l2=[0.0, 1.0], bounds=bounds, **rows, **design)
    t = hostile.anything(rng, (m,))
    attempt((of.Polynomial(1) + any_basis(rng)).matrix, t)
    extra = pick(rng, {}, {"full": True}, {"cov": True})
    attempt(of.polyfit, t, y, pick(rng, 0, 1, 3, 20), w=rows["weights"], **extra)
    lags = pick(rng, 1, 3, 14, [2, 5])
    attempt(of.lag_matrix, t, lags)
    series = attempt(of.autoregress, t, lags, l2=penalties["l2"])
    if series is not None:
        assert series.forecast(5).shape == (5,)


@check
def other_losses_survive(rng):
    m, n = any_shape(rng)
    x, y = hostile.anything(rng, (m, n)), hostile.anything(rng, pick(rng, (m,), (m,), (m, 2)))
    rows = {"intercept": pick(rng, True, True, False), "missing": "drop"}
    weights = pick(rng, None, hostile.multipliers(rng, m))
    options = {
        "loss": pick(rng, "huber", "bisquare"),
        "tuning": pick(rng, None, None, 1e-300, 0.3, 1e300),
        "l2": pick(rng, 0.0, any_penalty(rng)),
    }
    model = attempt(of.fit, x, y, weights=weights, **options, **rows)
    use_model(model, x, y)
    if model is not None and (found := attempt(model.robust_weights, x, y, weights)) is not None:
        assert not ((found < 0) | (found > 1)).any(), "a robust weight is outside [0, 1]"
    if m < 20:
        attempt(of.cross_validate, x, y, cv=pick(rng, 2, "loo"), weights=weights, **options, **rows)
    quantile = pick(rng, 0.3, 1e-15, 1 - 1e-9, [0.1, 0.9])
    use_model(attempt(of.fit, x, y, weights=weights, quantile=quantile, **rows), x, y)
    sigma = pick(rng, 1.0, 1e-150, hostile.multipliers(rng, m))
    sigma_x = pick(rng, 1.0, 1e300, hostile.multipliers(rng, n), hostile.anything(rng, (m, n)))
    use_model(attempt(of.fit, x, y, sigma=sigma, sigma_x=sigma_x, **rows), x, y)


@check
def estimators_survive(rng):
    module, alpha = estimators(), any_penalty(rng)
    m, n = any_shape(rng)
    m = min(m, 60)
    x, y = hostile.anything(rng, (m, n)), hostile.anything(rng, (m,))
    model = pick(
        rng,
        module.LinearRegression(),
        module.Ridge(alpha),
        module.RidgeCV([alpha, 1.0], cv=pick(rng, None, 2)),
        module.Lasso(alpha),
        module.LassoCV(cv=2),
        module.ElasticNetCV(l1_ratio=[1e-9, 0.5], alphas=[alpha, 1.0], cv=2),
        module.RidgeClassifier(alpha),
        module.ElasticNet(alpha, l1_ratio=pick(rng, 0.0, 1e-9, 0.5)),
        module.QuantileRegressor(alpha=alpha, quantile=pick(rng, 0.5, 1e-9, 0.9)),
        module.KernelRidge(alpha, kernel=pick(rng, "linear", "rbf", "poly", "laplacian")),
    )
    if isinstance(model, module.RidgeClassifier):
        y = pick(rng, y, rng.integers(3, size=m))
    weights = pick(rng, None, hostile.multipliers(rng, m))
    if attempt(model.fit, x, y, sample_weight=weights) is not None:
        attempt(model.predict, x)
        if hasattr(model, "partial_fit"):
            attempt(model.partial_fit, hostile.anything(rng, (m, n)), y)


@check
def cubes_and_lazy_tables_survive(rng):
    import polars as pl
    import xarray as xr

    from orthofit.xarray import fit as fit_along

    m, n = any_shape(rng)
    m, n = min(m, 40), min(n, 8)
    axes = pick(rng, (2, 3), (1, 1), (0, 2), (3, 1, 2), (2, 40))
    x, y = hostile.anything(rng, (m, n)), hostile.anything(rng, (m, *axes))
    own = pick(rng, {}, {"weights": hostile.anything(rng, y.shape)}, {"sigma": abs(y)})
    options = {"min_obs": pick(rng, None, 0, 3, 10**30), "l2": any_penalty(rng), **own}
    use_model(attempt(of.fit, x, y, missing="drop", **options), x, y)
    cube = xr.DataArray(y)
    options |= {role: cube.copy(data=values) for role, values in own.items()}
    if (found := attempt(fit_along, cube, "dim_0", x, **options)) is not None:
        assert found.rss.shape == axes and not (found.rss < 0).any()
    grid = [1.0, 10.0, 1e-3, any_penalty(rng)]
    cv = pick(rng, 2, 3, "loo")
    selection = attempt(of.cross_validate, x, y, l2=grid, cv=cv, missing="drop", per_target=True)
    if selection is not None:
        assert not np.any(selection.validation_error < 0)
        use_model(selection.best, x, y)
    b = hostile.anything(rng, (m, 3))
    weights = pick(rng, hostile.anything(rng, b.shape), hostile.multipliers(rng, b.shape))
    if (solution := attempt(of.solve, x, b, weights=weights)) is not None:
        assert not np.isnan(solution.error).any(), "error is NaN"
    columns = {name: hostile.anything(rng, (m,)).real.astype(float) for name in "awy"}
    table = pl.DataFrame(columns | {"g": rng.integers(3, size=m)})
    source = pick(rng, table.lazy(), table.to_arrow().to_reader(3))
    own = pick(rng, {}, {"weights": "w"}, {"sigma": "w"})
    use_model(attempt(of.fit, "y ~ a * C(g)", data=source, missing="drop", **own), table, None)


@check.each
@pytest.mark.rounds
def test_hostile_rounds(function):
    run_rounds(function, 150)
