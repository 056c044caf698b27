"""The thread count: how it is set, and that it never changes an answer."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import orthofit as of
from orthofit.sklearn import Lasso, RidgeCV
from support import gaussian, relative_error, run_python, seeded

PRINT_COUNT = "import orthofit; print(orthofit.get_num_threads())"


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = of.get_num_threads()
    yield
    of.set_num_threads(count)


@pytest.mark.parametrize("count", [1, 2, 7, np.int64(3)])
def test_the_count_can_be_set(count):
    of.set_num_threads(count)
    assert of.get_num_threads() == count


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (-1, ValueError), (1.5, TypeError), ("2", TypeError)]
)
def test_a_bad_count_is_refused_and_changes_nothing(count, error):
    of.set_num_threads(3)
    with pytest.raises(error):
        of.set_num_threads(count)
    assert of.get_num_threads() == 3


@pytest.mark.parametrize(
    ("env", "count"),
    [
        ({"ORTHOFIT_NUM_THREADS": "5"}, 5),
        ({"OMP_NUM_THREADS": "3"}, 3),
        ({"ORTHOFIT_NUM_THREADS": "5", "OMP_NUM_THREADS": "3"}, 5),
        ({"ORTHOFIT_NUM_THREADS": "", "OMP_NUM_THREADS": "3"}, 3),
    ],
)
def test_the_environment_sets_the_default(env, count):
    assert int(run_python(PRINT_COUNT, env=env)) == count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_is_the_cores_the_process_may_use():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert int(run_python(pin + PRINT_COUNT)) == 1
    assert 1 <= int(run_python(PRINT_COUNT)) <= len(os.sched_getaffinity(0))


@pytest.mark.parametrize("imports", ["orthofit, threadpoolctl", "threadpoolctl, orthofit"])
def test_threadpoolctl_limits_and_restores_the_count(imports):
    pytest.importorskip("threadpoolctl")
    code = f"""
        import {imports}

        orthofit.set_num_threads(4)
        with threadpoolctl.threadpool_limits(1):
            print(orthofit.get_num_threads())
        print(orthofit.get_num_threads())
    """
    assert run_python(code).split() == ["1", "4"]


@pytest.mark.parametrize("kind", ["plain", "ill-conditioned", "deficient"])
@pytest.mark.parametrize(
    ("shape", "sides", "dtype"),
    [
        ((200_003, 3), 1, "float64"),
        ((50_001, 20), 1, "float64"),
        ((50_001, 9), 2, "float32"),
        ((30_001, 7), 1, "complex128"),
        ((6001, 130), 1, "float64"),
        ((5000, 8), 60, "float64"),
    ],
)
def test_tall_answers_have_the_same_bits_for_any_count(shape, sides, dtype, kind):
    rng = seeded(shape, kind)
    a, b = gaussian(rng, shape, dtype), gaussian(rng, (shape[0], sides), dtype)
    weights = rng.uniform(0.5, 2, shape[0])
    if kind != "plain":
        a[:, -1] = a[:, 0] + (0 if kind == "deficient" else 1e-5) * a[:, -1]

    def bits(count):
        of.set_num_threads(count)
        found = of.solve(a, b, weights=weights)
        results = [*of.lstsq(a, b), found.x, found.rss, found.rank, found.cond, found.error]
        return [np.asarray(result).tobytes() for result in results]

    expected = bits(1)
    for count in (2, 3, 8):
        assert bits(count) == expected, f"{count} threads"


def test_python_threads_may_solve_while_the_count_changes():
    rng = seeded("concurrent")
    a, b = gaussian(rng, (40_000, 8)), gaussian(rng, 40_000)
    expected = np.linalg.lstsq(a, b)[0]

    def work(job):
        of.set_num_threads(1 + job % 3)
        return of.lstsq(a, job * b)[0] / job

    with ThreadPoolExecutor(6) as pool:
        for x in pool.map(work, range(1, 37)):
            assert relative_error(x, expected) < 1e-12


def _correlated(rows, columns):
    rng = seeded(rows, columns)
    x = gaussian(rng, (rows, columns)) + gaussian(rng, (rows, 1)) + 3
    return x, x[:, :5].sum(axis=1) + gaussian(rng, rows)


def _with_errors(rows, columns, **options):
    x, y = _correlated(rows, columns)
    if "sigma" in options:
        options["sigma_x"] = abs(x) / 20
    model = of.fit(x, y + 30 * (x[:, 0] > 5.5), **options)
    return model.coef, model.cov, model.rss


def _panel(formula, **options):
    x, y = _correlated(60_000, 5)
    unit, time = np.divmod(np.arange(60_000), 30)
    table = dict(zip("abczv", x.T, strict=True), y=y, unit=unit, time=time, g=(unit * time) % 7)
    model = of.fit(formula, data=table, panel=("unit", "time"), **options)
    slopes = model.slopes("a", table, by="g")
    return model.coef, model.cov, model.anova().pvalue, slopes.estimate, slopes.pairs().stderr


def _per_target():
    x, y = _correlated(300, 40)[0], _correlated(300, 900)[0]
    found = of.cross_validate(x, y, l2=[0.1, 10, 1e3, 1e5], per_target=True)
    return found.validation_error, found.best.coef


def _cube():
    y = _correlated(40, 6000)[0]
    t, cube = np.arange(1990, 2030), np.where(y > 5, np.nan, y).reshape(40, 60, 100)
    model = of.fit(t, cube, basis=of.Polynomial(3), missing="drop")
    return model.coef, model.stderr, model.predict(t)


ROUTES = {
    "instruments": lambda: _panel("y ~ a | unit + time | b ~ z + v", cluster="unit"),
    "varying slopes": lambda: _panel("y ~ a * b | unit[c] + time", cov_type="DK"),
    "panel lags": lambda: _panel("y ~ a + lag(b) + C(g)", cov_type="HAC"),
    "CR2": lambda: _panel("y ~ a * b | unit + time", cluster="unit", cov_type="CR2"),
    "per target": _per_target,
    "cube": _cube,
    "huber": lambda: _with_errors(200_001, 6, loss="huber"),
    "bisquare": lambda: _with_errors(1500, 200, loss="bisquare"),
    "quantiles": lambda: _with_errors(20_001, 6, quantile=np.arange(1, 10) / 10),
    "sigma_x": lambda: _with_errors(100_001, 6, sigma=2.0),
    "shifted": lambda: of.lstsq(*_correlated(70_001, 9)),
    "targets": lambda: of.lstsq(_correlated(90, 5)[0], _correlated(90, 5000)[0]),
    "square": lambda: of.lstsq(*_correlated(500, 480)),
    "svd": lambda: [of.orth(_correlated(430, 420)[0])],
    "blur": lambda: of.lstsq(
        np.exp(-(np.subtract.outer(*[np.arange(400) / 20] * 2) ** 2)), [1] * 400
    ),
    "row space": lambda: [RidgeCV().fit(*_correlated(60, 9000)).coef_],
    "bidiagonal": lambda: [RidgeCV(store_cv_results=True).fit(*_correlated(400, 420)).cv_results_],
    "screened": lambda: Lasso.path(*_correlated(60, 9000), l1_ratio=1, alphas=10),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("work", ROUTES.values(), ids=ROUTES)
def test_every_route_has_the_same_bits_for_any_count(work):
    def bits(count):
        of.set_num_threads(count)
        return [np.asarray(result).tobytes() for result in work()]

    assert bits(1) == bits(2) == bits(5)
