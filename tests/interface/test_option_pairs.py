"""Every pair of options, in every entry point, has both its effects or is refused by name."""

import contextlib
import functools
import inspect
import io
import itertools
import pickle
import sys

import dask.array
import dask.dataframe
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
from numpy.linalg import inv, lstsq, norm
from numpy.testing import assert_allclose

import orthofit as of
import orthofit.dask
import orthofit.xarray
from support import reweighting

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
RNG, N, ROW = np.random.default_rng(0), 60, np.arange(60)
D = pd.DataFrame(RNG.normal(0.5, [1, 2, 0.5, 1, 1], (N, 5)), columns=[*"abcyz"])
D = D.assign(y=D.y + 2 * D.a + D.a**2 - D.b + 3 * D.c, w=RNG.uniform(0.5, 2, N), h=ROW % 7)
D = D.assign(g=np.digitize(RNG.random(N), [0.2, 0.6]), t=RNG.integers(1, 4, N).cumsum())
D = D.assign(v=D.c + 0.3 * np.sin(ROW), period=ROW // 7 + (ROW > 34))
HOLES, COMPLETE = D.assign(b=D.b.mask(ROW == 7), y=D.y.mask(ROW == 41)), ~np.isin(ROW, [7, 41])
SERIES = np.convolve(RNG.normal(1, 1, 200), 0.7 ** np.arange(20), "valid")
A, Y = np.column_stack([D.a, D.b, D.c, D.c + 0.01 * D.z]), D.y.to_numpy()


def key(option):
    return option.partition(":")[0]


def scheduler(*args, **kwargs):
    print("scheduled", file=sys.stderr)
    return dask.get(*args, **kwargs)


# An option sets the keyword before its colon. Other keywords are what it needs to have an effect.
OPTIONS = {
    "basis": {"basis": {0: of.Polynomial(2)}}, "basis:smooth": {"basis": {0: of.Smooth(6)}},
    "y:two": {"y": ["z", "y"]}, "intercept": {"intercept": False}, "weights": {"weights": "w"},
    "missing": {"missing": "drop", "holes": True}, "progress": {"progress": True},
    "l2": {"l2": 3.0}, "l1": {"l1": 4.0}, "standardize": {"standardize": True, "l1": 4.0},
    "standardize:l2": {"standardize": True, "l2": 3.0}, "loss": {"loss": "absolute"},
    "loss:huber": {"loss": "huber"}, "loss:bisquare": {"loss": "bisquare"},
    "tuning": {"tuning": 2.5, "loss": "huber"}, "quantile": {"quantile": 0.31},
    "quantile:list": {"quantile": [0.6, 0.31]}, "sigma_x": {"sigma_x": 0.1, "sigma": "w"},
    "bounds": {"bounds": (0, None)}, "bounds:box": {"bounds": (-0.5, 5.0)},
    "absorb": {"absorb": "g"}, "cluster": {"cluster": "h"}, "sigma": {"sigma": "w"},
    "sigma:matrix": {"sigma": 0.5 ** abs(ROW - ROW[:, None])}, "lags:list": {"lags": [2, 3, 4, 7]},
    **{f"cov_type:{k}": {"cov_type": k} for k in ("HC0", "HC1", "HC2", "HC3", "HAC")},
    "lags": {"lags": 6, "cov_type": "HAC"}, "time": {"time": "t", "cov_type": "HAC"},
    **{f"cov_type:{k}": {"cov_type": k, "cluster": "h"} for k in ("CR2", "CR3")},
    "panel": {"panel": ("h", "period"), "cov_type": "HAC"}, "absorb:slopes": {"absorb": "g[t]"},
    "cov_type:DK": {"cov_type": "DK", "panel": ("h", "period")},
    "instruments": {"instruments": "v", "endogenous": 2},
    "cv": {"cv": 4}, "cv:loo": {"cv": "loo"}, "cv:labels": {"cv": "g"},
    "per_target": {"per_target": True, "y": ["z", "y"], "l2": [3.0, 300.0]},
    "seed": {"seed": 1, "cv": 4}, "l2:auto": {"l2": "auto"}, "l1:auto": {"l1": "auto"},
    "window": {"window": 18}, "halflife": {"halflife": 9.0}, "by": {"by": "g"},
    "time:window": {"time": "t", "window": 18}, "time:decay": {"time": "t", "halflife": 9.0},
    "min_obs": {"min_obs": 15}, "scheduler": {"scheduler": scheduler}, "select": {"select": "bic"},
    "l2:small": {"l2": 1e-3}, "l2:gcv": {"l2": "gcv"}, "equals": {"equals": ([1, 1, 0, 0], 3)},
    "penalty": {"penalty": np.diff(np.eye(4), axis=0), "l2": 1e-3}, "rcond": {"rcond": 0.2},
    "bounds:one": {"bounds": (None, [1.5, None, None, None])}, "refine": {"refine": False},
    "method:svd": {"method": "svd"}, "method:qr": {"method": "qr", "rcond": 0.2},
}  # fmt: skip
COMMON, HC = "basis y:two intercept weights missing l2", " ".join(k for k in OPTIONS if "HC" in k)
PENALTIES, HAC = "l2 l1 l2:auto l1:auto standardize standardize:l2", "cov_type:HAC lags time"
LASSO = f"{COMMON} l1 standardize standardize:l2 bounds bounds:box"
ROBUST, QUANTILE = "loss:huber loss:bisquare tuning", "quantile quantile:list"
FEW, PANEL, ABSORB = "cov_type:CR2 cov_type:CR3", "panel cov_type:DK", "absorb absorb:slopes"
ENTRIES = {
    "solve": "weights l2:small l2:gcv penalty bounds:one equals rcond method:svd method:qr refine",
    "fit": f"{LASSO} basis:smooth loss {ABSORB} cluster sigma sigma:matrix {HC} {HAC} progress "
    f"{ROBUST} {QUANTILE} sigma_x {FEW} {PANEL} instruments",
    "cross_validate": f"{LASSO} l2:auto l1:auto loss cov_type:HC1 cov_type:HAC cv cv:loo "
    f"cv:labels seed progress {ROBUST} quantile per_target",
    "rolling": f"{COMMON} window halflife time:window time:decay by min_obs progress",
    "fit_by": f"{COMMON} min_obs progress",
    "autoregress": "intercept l2 select lags:list",
    "design_matrix": "basis y:two intercept missing",
    "Accumulator": f"{LASSO} instruments",
    "dask": f"{LASSO} scheduler instruments",
    "lazy": f"{LASSO} sigma progress instruments",
    "xarray": f"{LASSO} basis:smooth loss absorb cluster sigma sigma:matrix cov_type:HC1 "
    f"cov_type:HC3 {HAC} {ROBUST} quantile sigma_x {FEW} {PANEL} instruments",
}
FORMS = {"solve": ["dense", "sparse"], "autoregress": ["arrays"], "design_matrix": ["formula"]}
FORMS |= {"lazy": ["formula"], "xarray": ["arrays"]}
# What a formula reads in its own way: as a term, or as the name of a column.
READ = {*map(key, f"{COMMON} absorb cluster sigma time by cv panel instruments".split())}
# Each option on the left is refused with each on the right, wherever both exist.
REFUSED = [
    (
        f"{HC} {HAC} {FEW} {PANEL} cluster",
        f"{PENALTIES} bounds bounds:box loss sigma sigma:matrix",
    ),
    ("cluster", f"{HC} {HAC} {PANEL}"),
    (f"{HC} {FEW}", "lags time"),
    (PANEL, "time"),
    (FEW, "basis:smooth"),
    (
        "instruments",
        f"{PENALTIES} bounds bounds:box basis:smooth loss {ROBUST} {QUANTILE} sigma_x sigma:matrix "
        f"cov_type:HC2 cov_type:HC3 {FEW}",
    ),
    (
        "loss",
        f"l2 l2:auto standardize:l2 basis:smooth bounds bounds:box {ABSORB} sigma sigma:matrix",
    ),
    ("weights", "sigma sigma:matrix"),
    (
        f"{ROBUST} {QUANTILE} sigma_x",
        f"{HC} {HAC} {FEW} {PANEL} cluster basis:smooth bounds bounds:box {ABSORB} sigma:matrix",
    ),
    (ROBUST, f"l1 l1:auto standardize sigma sigma_x {QUANTILE}"),
    (QUANTILE, "l2 l2:auto standardize:l2 sigma sigma_x"),
    ("sigma_x", f"{PENALTIES} loss basis weights"),
    ("tuning", "loss"),
    ("quantile:list", "y:two"),
    (ABSORB, "cov_type:HC2 cov_type:HC3 cov_type:HAC lags sigma:matrix"),
    ("basis:smooth", "bounds bounds:box"),
    ("bounds:box", "l1 l1:auto standardize"),
    ("window time:window", "halflife time:decay"),
    ("seed", "cv:loo cv:labels"),
    ("per_target", "loss quantile cov_type:HC1 cov_type:HAC"),  # Its grid has only ridges.
    ("select", "l2"),
    ("method:qr", ENTRIES["solve"]),  # Its rcond leaves the rank short.
]
REFUSED = {frozenset((a, b)) for x, y in REFUSED for a in x.split() for b in y.split()}
# The second already does what the first asks: no intercept, the SVD, or an error below 1e-13.
IMPLIED = {("intercept", "absorb"), ("method:svd", "rcond"), ("refine", "rcond")}
IMPLIED |= {("loss", "quantile"), ("loss", "quantile:list")}
# With no lag in the model, a panel matters only to HAC and DK.
IMPLIED |= {("panel", errors) for errors in f"{HC} {FEW}".split()}
IMPLIED |= {("intercept", "absorb:slopes")}


def call(entry, form, given):
    """Return the result, and the rows that a method of it would take."""
    k = {"cross_validate": {"cv": "h"}, "fit_by": {"by": "g"}}.get(entry, {}) | given
    table, y = HOLES if k.pop("holes", False) else D, k.pop("y", "y")
    if entry == "autoregress":
        fit = of.autoregress(SERIES, **{"lags": 5} | k)
        return fit, of.lag_matrix(SERIES, [int(n[4:]) for n in fit.names if n != "intercept"])
    if form == "formula":
        first = {"": "a", "Pol": "a + I(a**2)", "Smo": "smooth(a, 6)"}
        terms = first[str(k.pop("basis", [""])[0])[:3]] + " + b"
        z, _ = k.pop("instruments", None), k.pop("endogenous", None)
        terms += " + c" * (not z)
        terms += " - 1" * (entry == "design_matrix" and not k.pop("intercept", True))
        parts = filter(None, [terms, k.pop("absorb", None), z and f"c ~ {z}"])
        rows = (f"{' + '.join(y)} ~ {' | '.join(parts)}", table)
    else:
        k = {n: D[v].to_numpy() if isinstance(v, str) and v in D else v for n, v in k.items()}
        if "panel" in k:
            k["panel"] = [D[name].to_numpy() for name in k["panel"]]
        rows = (table[[*"abc"]].to_numpy(), table[y].to_numpy())
    if entry == "solve":
        return of.solve(scipy.sparse.csr_array(A) if form == "sparse" else A, rows[1], **k), rows
    tables, text = (rows[1:], rows[:1]) if form == "formula" else (rows, ())
    if entry == "Accumulator":
        model = {n: k.pop(n) for n in ("basis", "intercept", "endogenous") if n in k}
        total, missing = of.Accumulator(*text, **model), k.pop("missing", "raise")
        by_row = {n: k.pop(n) for n in ("weights", "instruments") if n in k}
        for part in (slice(25), slice(25, N)):
            beside = {n: v if text else v[part] for n, v in by_row.items()}
            total.add(*(each[part] for each in tables), missing=missing, **beside)
        return total.fit(**k), tables
    if entry == "dask":
        split = dask.dataframe.from_pandas if text else dask.array.from_array
        return of.dask.fit(*text, *(split(each, 2 if text else 25) for each in tables), **k), tables
    if entry == "lazy":
        return of.fit(*text, data=pa.table(table).to_reader(25), **k), tables
    if entry == "xarray":
        return of.xarray.fit(
            xr.DataArray(rows[1]), "dim_0", rows[0], **{"missing": "raise"} | k
        ), rows
    return getattr(of, entry)(*rows, **k), tables


@functools.cache
def outcome(entry, form, sources):
    """Return the result, its rows, and all that a user can see of it; or the refusal."""
    given = {name: OPTIONS[option][name] for name, option in sources}
    try:
        with contextlib.redirect_stderr(io.StringIO()) as printed:
            result, rows = call(entry, form, given)
    except (ValueError, TypeError) as error:
        return error, None, str(error)
    seen = [bool(printed.getvalue()), getattr(result, "validation_error", 0)]
    for name in ("coef", "stderr"):
        with contextlib.suppress(ValueError, AttributeError):
            seen.append(getattr(getattr(result, "best", result), name))
    seen += result if isinstance(result, tuple) else []
    return result, rows, [np.asarray(each).tobytes() for each in seen]


def columns(k):
    free = np.eye(3)[D.g] if "absorb" in k else np.ones((N, k.get("intercept", 1) + 0))
    if k.get("absorb") == "g[t]":
        free = np.hstack([free, free * D[["t"]].to_numpy() / N])
    return np.column_stack([A[:, 0], *[A[:, 0] ** 2] * ("basis" in k), A[:, 1:3]]), free


def reference(k, rows=True, decay=1.0, scale_on_all=False):
    """Return the coefficients and their covariance, for the last target."""
    x, free = columns(k)
    w, known = decay * D.w.to_numpy() ** ("weights" in k), COMPLETE | ("holes" not in k)
    sigma, rows = D.w.to_numpy() if "sigma" in k else w**-0.5, known & rows
    cov = k["sigma"] if np.ndim(k.get("sigma")) == 2 else np.diag(sigma**2)
    on, f = known if scale_on_all else rows, free.shape[1]
    root, metric = inv(np.linalg.cholesky(cov[rows][:, rows])), inv(cov[on][:, on])
    centred = x[on] - metric.sum(axis=0) @ x[on] / metric.sum()
    scale = ((centred.T @ metric @ centred).diagonal() / metric.sum()) ** (("standardize" in k) / 2)
    a, y = root @ np.hstack([free, x])[rows], root @ Y[rows]
    (n, p), scale, shown = a.shape, np.append(np.zeros(f), scale), slice(f * ("absorb" in k), None)
    observed = a
    if "instruments" in k:
        z = np.column_stack([a[:, :-1], root @ D.v.to_numpy()[rows]])
        a = z @ lstsq(z, a)[0]
    l1, gram = k.get("l1", 0) * scale, a.T @ a + np.diag(k.get("l2", 0) * scale**2)
    if k.get("loss") in reweighting.TUNING:
        loss = (k["loss"], k.get("tuning"))
        coef = reweighting.m_estimate(a, y, *loss, k.get("l2", 0) * scale**2)
        return coef, reweighting.m_covariance(a, y, coef, *loss)
    if "loss" in k or "quantile" in k:
        a, y, q = root @ a, root @ y, np.ravel(k.get("quantile", 0.5))[-1]
        # Two opposite rows give a penalty the same cost on both sides.
        rows = np.vstack([a, np.diag(l1 / 2), -np.diag(l1 / 2)])
        coef = reweighting.quantile_fit(rows, np.append(y, np.zeros(2 * p)), q)
        return coef, None if l1.any() else reweighting.quantile_covariance(a, y, q)
    if "sigma_x" in k:
        sigma_a = k["sigma_x"] * (np.arange(p) >= f)
        return reweighting.nearest_plane(np.hstack([free, x])[rows], Y[rows], sigma[rows], sigma_a)
    coef, old, (low, high) = lstsq(gram, a.T @ y)[0], np.inf, k.get("bounds", (-np.inf, None))
    while (l1.any() or "bounds" in k) and norm(coef - old) > 1e-10:  # Coordinate descent.
        old = coef.copy()
        for j in range(p):
            pull = a[:, j] @ y - gram[j] @ coef + gram[j, j] * coef[j]
            step = np.sign(pull) * max(abs(pull) - l1[j] / 2, 0) / gram[j, j]
            coef[j] = step if j < f else min(max(step, low), high or np.inf)
    bread, e, kind = np.linalg.pinv(gram), y - observed @ coef, k.get("cov_type", "")
    middle = np.eye(n) * (1 if "sigma" in k else e @ e / (n - p))
    if kind.startswith("HC"):
        rest = 1 - (a @ bread * a).sum(axis=1)
        middle = np.diag(e**2 / [1, 1 - p / n, rest, rest**2][int(kind[2])])
    h = D.h.to_numpy()[rows]
    together = h == h[:, None]
    if kind in ("HAC", "DK"):
        t = D["period" if "panel" in k else "t"].to_numpy()[rows]
        t = t if k.keys() & {"time", "panel"} else np.arange(n)
        lags = k.get("lags", 2 if "panel" in k else 3)
        middle = np.outer(e, e) * np.maximum(1 - abs(t - t[:, None]) / (lags + 1), 0)
        middle *= together if "panel" in k and kind == "HAC" else 1
    if kind in ("CR2", "CR3"):
        values, vectors = np.linalg.eigh((np.eye(n) - a @ bread @ a.T) * together)
        e = vectors * values ** (-0.5 if kind == "CR2" else -1) @ vectors.T @ e
        middle = np.outer(e, e) * together * (1 if kind == "CR2" else 6 / 7)
    elif "cluster" in k:
        middle = np.outer(e, e) * together * (n - 1) / (n - p) * 7 / 6
    return coef[shown], (bread @ a.T @ middle @ a @ bread)[shown, shown]


def check_solve(s, k):
    root, operator = D.w.to_numpy() ** (("weights" in k) / 2), k.get("penalty", np.eye(4))
    a, b, l2 = root[:, None] * A, root * Y, s.l2 if "l2" in k else 0
    # The bound is reached. Under rcond the twin columns get much the same coefficient.
    held = {"equals": [1, 1, 0, 0, 3], "bounds": [1, 0, 0, 0, 1.5], "rcond": [0, 0, 1, -1, 0]}
    c, d = np.hsplit(np.reshape([row for name, row in held.items() if name in k], (-1, 5)), [4])

    def solution(l2):
        whole = inv(np.block([[a.T @ a + l2 * operator.T @ operator, c.T], [c, 0 * c @ c.T]]))
        x = whole[:4] @ np.append(a.T @ b, d)
        return x, norm(b - a @ x) / (N - np.trace(whole[:4, :4] @ a.T @ a))

    assert_allclose(s.x, solution(l2)[0], atol=0.1 if "rcond" in k else 1e-6)
    # The weight is chosen for the problem without its constraints.
    if k.get("l2") == "gcv" and not held.keys() & k.keys():
        assert solution(l2)[1] <= min(solution(l2 * f)[1] for f in (0.8, 1.25)), "not the least GCV"


def check_values(entry, result, rows, k):
    def close(found, expected):
        has_axis = "y" in k or np.ndim(k.get("quantile"))
        assert_allclose(found[..., -1] if has_axis else found, expected, 1e-6, 1e-7)

    g, x, known = D.g.to_numpy(), np.hstack(columns(k)[::-1]), COMPLETE | ("holes" not in k)
    if entry == "solve":
        check_solve(result, k)
    elif entry == "autoregress":
        a = np.hstack([np.ones((len(rows[1]), k.get("intercept", 1) + 0)), rows[0]])
        ridge = np.diag([k.get("l2", 0) * (name != "intercept") for name in result.names])
        close(result.coef, inv(a.T @ a + ridge) @ a.T @ rows[1])
    elif entry == "design_matrix":
        assert_allclose(result[0], x[known | (ROW == 41) & ("y" in k)])
    elif entry in ("rolling", "fit_by"):
        for i in range(3) if entry == "fit_by" else range(9, N, 10):
            peers = (g == i) if entry == "fit_by" else (i >= ROW) & ((g == g[i]) | ("by" not in k))
            clock = D.t.to_numpy() if "time" in k else peers.cumsum()
            in_window = peers & (clock[i] - clock < k.get("window", np.inf))
            least = k.get("min_obs", x.shape[1] if "time" in k else k.get("window", x.shape[1]))
            is_made = (in_window & known).sum() >= least
            decay = 0.5 ** ((clock[i] - clock) / k.get("halflife", np.inf))
            close(result.coef[i], reference(k, in_window, decay)[0] if is_made else np.nan)
    elif "Smooth" not in str(k.get("basis")):
        if entry == "cross_validate":
            best = {name: value for name, value in result.best_params.items() if name in k}
            k = (
                k
                | best
                | {name: best[name][-1] for name in best if "per_target" in k and name != "basis"}
            )
            if k.get("cv") != 4 and "y" not in k:
                folds = ROW if k.get("cv") == "loo" else D[k.get("cv", "h")].to_numpy()
                on_all = k.get("cv") == "loo" and "l1" not in k
                fits = [reference(k, folds != i, 1.0, on_all)[0] for i in range(folds.max() + 1)]
                e, q = D.y - (x * np.array(fits)[folds]).sum(axis=1), k.get("quantile", 0.5)
                loss = 2 * e * (q - (e < 0)) if k.keys() & {"loss", "quantile"} else e**2
                mean = np.average(loss[known], weights=D.w[known] ** ("weights" in k))
                close(result.validation_error.min(), mean)
            result = result.best
        coef, cov = reference(k)
        close(result.coef, coef)
        if not k.keys() & {"l1", "l2", "bounds"}:
            close(result.stderr, cov.diagonal() ** 0.5)
            if entry != "xarray":
                check_questions(result, rows[0], coef, cov, k, close)


def check_questions(fit, data, coef, cov, k, close):
    """The answers are those of the reference's coefficients and covariance."""
    a, b = ("a", "b") if hasattr(data, "columns") else (0, 1)
    few, n = data[:3], len(coef)
    is_quadratic, has_intercept = "basis" in k, int(fit.names[0] == "intercept")
    mean_a, mean_c = A[:3, 0].mean(), A[:3, 2].mean()
    slope = [*[0] * has_intercept, 1, *[2 * mean_a] * is_quadratic, 0, 0]
    at_means = [*[1] * has_intercept, mean_a, *[mean_a**2] * is_quadratic]
    means = np.array([[*at_means, value, mean_c] for value in np.sort(A[:3, 1])])
    answers = [(fit.estimate(np.ones(n)), np.ones((1, n))), (fit.slopes(a, few), np.array([slope]))]
    answers.append((fit.means(b, few).pairs(), means[[0, 0, 1]] - means[[1, 2, 2]]))
    answers += [] if "absorb" in k else [(fit.means(b, few), means)]
    for found, weights in answers:
        close(found.estimate, weights @ coef)
        close(found.stderr, (weights @ cov @ weights.T).diagonal() ** 0.5)
        assert str(found)
    close(fit.anova().statistic[-2:], coef[-2:] ** 2 / cov.diagonal()[-2:])


def check_methods(fit, rows, k, plots):
    """Each method works or says why not, and does the same after pickling."""
    labels = {"absorb": D.g.to_numpy()} if "absorb" in k and len(rows) == 2 else {}
    weights = {"weights": D.w**-2 if "sigma" in k else D.w} if {"weights", "sigma"} & {*k} else {}
    biased = "penalised|bounds" * bool(k.keys() & {"l1", "l2", "bounds"})
    other_loss = "for least squares" * bool(k.keys() & {"loss", "quantile", "sigma_x"})
    absorbed, gls = "absorbed" * ("absorb" in k), "sigma" * (np.ndim(k.get("sigma")) == 2)
    stages = "instruments|two.stage" * ("instruments" in k)
    copy = pickle.loads(pickle.dumps(fit))
    for method, refusal in [
        (lambda m: (m.summary(), of.compare([m, m]), m.to_frame().to_numpy().tolist()), ""),
        (lambda m: (m.predict(rows[0], **labels), m.residuals(*rows, **labels)), ""),
        (lambda m: (m.conf_int(), m.vif, m.test(np.eye(len(m.names))[-1:])), biased),
        (lambda m: (str(m.anova(3)), str(m.estimate(m.names[-1]))), biased),
        (lambda m: m.predict_interval(rows[0], kind="mean"), biased or absorbed),
        (
            lambda m: m.influence(*rows, **weights),
            stages or biased or other_loss or absorbed or gls,
        ),
        (
            lambda m: of.anova(m, m),
            stages or biased or other_loss or "classical|nested|degrees of freedom",
        ),
    ]:
        with pytest.raises(ValueError, match=refusal) if refusal else contextlib.nullcontext():
            found = method(fit)
        assert refusal or pickle.dumps(found) == pickle.dumps(method(copy))
    if plots:
        fit.plot(*rows, **labels), fit.plot(*rows, against="b", **labels), fit.plot_coef()
        with (
            pytest.raises(ValueError, match="sigma_x")
            if "sigma_x" in k
            else contextlib.nullcontext()
        ):
            fit.plot_diagnostics(*rows, **labels, **weights)
        plt.close("all")


def cases():
    for entry, options in ENTRIES.items():
        for pair in itertools.combinations_with_replacement(options.split(), 2):
            names, is_single = set(map(key, pair)), pair[0] == pair[1]
            forms = FORMS.get(entry, ["arrays", "formula"][: 1 + (is_single or names <= READ)])
            forms = ["formula"] if "absorb:slopes" in pair else forms
            yield from ((entry, form, *pair) for form in forms if is_single or len(names) == 2)


@pytest.mark.parametrize(("entry", "form", "first", "second"), list(cases()))
def test_pair(entry, form, first, second):
    pair = frozenset((first, second))
    sources = {name: option for option in (first, second) for name in OPTIONS[option]}
    sources |= {key(first): first, key(second): second}
    k = {name: OPTIONS[option][name] for name, option in sources.items()}
    result, rows, seen = outcome(entry, form, frozenset(sources.items()))
    if isinstance(result, Exception):
        assert pair in REFUSED and any(name in seen for name in k), seen
        return
    for option, other in ((first, second), (second, first)):
        without = outcome(entry, form, frozenset(sources.items() - {(key(option), option)}))
        assert without[2] != seen or (option, other) in IMPLIED, f"{option} is ignored"
    assert pair not in REFUSED
    check_values(entry, result, rows, k)
    if isinstance(fit := getattr(result, "best", result), of.Fit):
        check_methods(fit, rows, k, first == second and (entry, form) == ("fit", "formula"))


# Only a formula has varying slopes, and several quantiles need one target.
FOR_CUBES = {*ENTRIES["fit"].split()} - {"y:two", "quantile:list", "absorb:slopes"}


@pytest.mark.parametrize("option", sorted(FOR_CUBES))
def test_each_place_of_a_cube_is_fitted_as_if_alone_or_is_too_short(option):
    cube = np.stack([D.z, D.y.mask(ROW % 9 == 4), D.y.mask(ROW > 11), D.y], axis=1).reshape(N, 2, 2)
    given = {name: value for name, value in OPTIONS[option].items() if name != "holes"}
    given = {n: D[v] if isinstance(v, str) and v in D else v for n, v in given.items()}
    given |= {"missing": "drop", "progress": False}
    given |= {"panel": [D.h, D.period]} if "panel" in given else {}
    fit = pickle.loads(pickle.dumps(of.fit(A[:, :3], cube, min_obs=15, **given)))
    assert np.isnan(fit.coef[:, 1, 0]).all() and str(fit.summary())
    # A smooth is centred over the rows of all places, so with gaps it has another intercept.
    for place in [(1, 1)] if option == "basis:smooth" else [(0, 1), (1, 1)]:
        alone = of.fit(A[:, :3], cube[:, place[0], place[1]], **given)
        assert_allclose(fit.coef[(..., *place)], alone.coef, rtol=1e-8, atol=1e-12)
        if not given.keys() & {"l1", "l2", "bounds"}:
            assert_allclose(fit.stderr[(..., *place)], alone.stderr, rtol=1e-8)
            assert_allclose(fit.anova().pvalue[(..., *place)], alone.anova().pvalue, rtol=1e-6)
            slopes = fit.slopes(0, A[:, :3]).conf_int()
            assert_allclose(slopes[(..., *place)], alone.slopes(0, A[:, :3]).conf_int(), rtol=1e-8)


@pytest.mark.parametrize(
    "function",
    [of.xarray.fit, of.dask.fit, of.cross_validate, of.rolling, of.fit_by, of.Accumulator.fit],
)
def test_an_option_has_the_same_default_in_every_entry_point(function):
    ours, theirs = (inspect.signature(each).parameters for each in (of.fit, function))
    shared = ours.keys() & theirs.keys() - {"x", "y"}
    if function is of.xarray.fit:
        assert ours.keys() - theirs.keys() == {"data", "progress"}
        shared.remove("missing")  # It drops gaps, as xarray does.
    assert {n: theirs[n].default for n in shared} == {n: ours[n].default for n in shared}


@pytest.mark.parametrize("effects", ABSORB.split())
@pytest.mark.parametrize(
    "entry", sorted(ENTRIES.keys() - {"fit", "xarray", "solve", "autoregress"})
)
def test_fixed_effects_are_refused_as_such_wherever_they_cannot_be_absorbed(entry, effects):
    with pytest.raises(ValueError, match="fixed effects"):
        call(entry, "formula", OPTIONS[effects])
