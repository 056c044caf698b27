"""A fit holds neither its design matrix nor a copy of its columns."""

import pickle
import sys

import numpy as np
import pytest

import orthofit as of
from support import noise, run_python

LIMIT_MB = 32

# Writing 5 to clear_refs resets the peak, so that building the input does not count.
MEASURE = """
    import numpy as np
    import orthofit as of

    def peak_mb():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) * 1024 / 1e6

    of.set_num_threads(2)
    rng = np.random.default_rng(0)
    {setup}
    of.fit(x[:50], y[:50])
    with open("/proc/self/clear_refs", "w") as counters:
        counters.write("5")
    before = peak_mb()
    {calls}
    print(peak_mb() - before)
"""
TALL = "a, y = rng.random((20, 1_000_000)), rng.random(1_000_000); "
COLUMNS = "{str(j): column for j, column in enumerate(a)}"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


def extra_mb(setup, calls):
    return float(run_python(MEASURE.format(setup=setup, calls=calls)))


@linux_only
def test_degree_ten_on_ten_million_points():
    calls = "of.fit(x, y, basis=of.Polynomial(10)).stderr; of.polyfit(x, y, 10)"
    assert extra_mb("x, y = rng.random((2, 10_000_000))", calls) <= LIMIT_MB


@linux_only
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("rows", "columns", "targets"), [(100_000, 200, 1), (1000, 5, 20_000)])
def test_the_normal_equations_copy_neither_side(rows, columns, targets, dtype):
    setup = (
        "from orthofit.sklearn import LinearRegression, Ridge; "
        f"x, y = (rng.random(({rows}, count), '{dtype}') for count in ({columns}, {targets})); "
        "gaps = y.copy(); gaps[-1, ::5] = np.nan"
    )
    calls = (
        "of.solve(x, y); of.lstsq(x, y); of.fit(x, y).tvalues; Ridge().fit(x, y); "
        "LinearRegression().fit(x, y).singular_; of.fit(x, gaps, missing='drop')"
    )
    assert extra_mb(setup, calls) <= LIMIT_MB


@linux_only
def test_lags_are_not_gathered():
    assert extra_mb("x = y = rng.random(1_000_000)", "of.autoregress(y, 20)") <= LIMIT_MB


@linux_only
@pytest.mark.parametrize(
    "setup",
    [
        "x = a.reshape(-1, 20)",
        "x = a.T.astype('f4')",
        "x = (1000 * a[::-1].T).astype('i8')",
        f"import pandas; x = pandas.DataFrame({COLUMNS}, copy=False)",
        f"import polars; x = polars.DataFrame({COLUMNS}); "
        "x = polars.concat([x[:777], x[777:]], rechunk=False)",
        f"import pyarrow; x = pyarrow.table({COLUMNS}); "
        "x = pyarrow.concat_tables([x[:777], x[777:]])",
    ],
    ids=["float64", "float32", "int64", "pandas", "Polars", "Arrow"],
)
def test_a_million_rows_are_read_in_place(setup):
    calls = "of.fit(x, y); y[::9] = np.nan; of.fit(x, y, weights=y, missing='drop', cov_type='HC3')"
    assert extra_mb(TALL + setup, calls) <= LIMIT_MB


@linux_only
@pytest.mark.parametrize("kind", ["category", "str"])
def test_a_formula_holds_sixteen_bytes_a_row_for_each_factor_or_expression(kind):
    setup = "import pandas; x, y = rng.random((2, 2_000_000)); "
    setup += "t = pandas.DataFrame({'x': x, 'y': y, 'g': (x * 1e6 % 300).astype(int)}); "
    setup += f"t = t.astype({{'g': str}}).astype({{'g': '{kind}'}}); "
    setup += "of.fit('y ~ g + np.log(x)', data=t[:9000])"
    assert extra_mb(setup, "of.fit('y ~ g + np.log(x)', data=t).stderr") <= 2 * 16 * 2


@linux_only
@pytest.mark.parametrize("levels", ["100_000, 1000", "100_000, 100_000", "100_000, 10_000, 20"])
def test_fixed_effects_hold_two_copies_of_the_numbers_and_sixteen_bytes_a_row_for_each_factor(
    levels,
):
    setup = "x, y = rng.random((10**6, 5)), rng.random(10**6); "
    setup += f"f = [rng.integers(n, size=10**6) for n in ({levels})]"
    assert extra_mb(setup, "of.fit(x, y, absorb=f, cluster=f[1])") <= 2 * 48 + 16 * len(
        levels.split()
    )


@linux_only
@pytest.mark.parametrize(
    "call",
    [
        "'y ~ x | g[t] + t'",
        "'y ~ x | g + t', cluster='h', cov_type='CR2'",
        "'y ~ lag(x) | g', panel=('g', 't'), cov_type='HAC'",
    ],
)
def test_panels_hold_a_few_numbers_for_each_row(call):
    setup = "x, y = rng.random((2, 10**6)); g, t = np.divmod(rng.permutation(10**6), 20); "
    setup += "d = {'x': x, 'y': y, 'g': g, 't': t, 'h': g % 8}; "
    setup += "of.fit('y ~ x', data={'x': x[:9], 'y': y[:9]})"
    assert extra_mb(setup, f"of.fit({call}, data=d).pvalues") <= 20 * 8


@linux_only
@pytest.mark.parametrize(
    ("call", "fits"), [("rolling(x, y, 20_000, by=k % 3)", 1), ("fit_by(x, y, k)", 0.01)]
)
def test_many_fits_hold_at_most_their_output_again_and_an_index(call, fits):
    setup = "x, y, k = rng.random((10**6, 5)), rng.random(10**6), rng.integers(10**4, size=10**6)"
    assert extra_mb(setup, f"of.{call}") <= 2 * 8 * (17 * fits + 2) + 8


@linux_only
@pytest.mark.parametrize(
    ("options", "limit"), [("cov_type='HC1'", 8), ("absorb=f, cluster=f[1]", 64)]
)
def test_neither_stage_of_a_fit_with_instruments_forms_its_columns(options, limit):
    setup = "x, y, z = rng.random((10**6, 5)), rng.random(10**6), rng.random((10**6, 2)); "
    setup += "x[:, 0] += z[:, 0]; f = [rng.integers(n, size=10**6) for n in (100_000, 1000)]"
    assert extra_mb(setup, f"of.fit(x, y, endogenous=0, instruments=z, {options})") <= limit


def test_the_size_of_a_fit_does_not_grow_with_the_rows():
    small, large = (
        len(pickle.dumps(of.fit(np.arange(rows), noise(rows), cov_type="HC3")))
        for rows in (100, 100_000)
    )
    assert large < small + 16


@linux_only
@pytest.mark.parametrize("splits", ["LeaveOneOut()", "GroupKFold(1000).split(x, y, y // 1e-3)"])
def test_splits_are_taken_one_at_a_time(splits):
    setup = "from sklearn.model_selection import GroupKFold, LeaveOneOut; "
    setup += "x, y = rng.random((2, 20_000))"
    assert extra_mb(setup, f"of.cross_validate(x, y, cv={splits})") <= LIMIT_MB


@linux_only
def test_the_targets_of_a_lasso_share_its_design():
    setup = "from orthofit.sklearn import Lasso; "
    setup += "x, y = rng.random((400, 200)), rng.random((400, 2000))"
    assert extra_mb(setup, "Lasso(0.003).fit(x, y)") <= 2 * LIMIT_MB


@linux_only
def test_wide_ridge_with_a_large_column_needs_nothing_square():
    setup = "from orthofit.sklearn import Ridge; "
    setup += "x, y = rng.random((100, 20_000)).round(), rng.random(100)"
    calls = "x[:, 7] = 5000 * rng.random(100); Ridge().fit(x, y)"
    assert extra_mb(setup, calls) <= 8 * 16


PANEL = (
    "x, y = rng.random((2, 200_000)); "
    "data = {name: rng.integers(count, size=200_000) "
    "for name, count in dict(g=300, firm=20_000, month=24).items()} | {'y': y}; "
    "of.fit('y ~ C(g)', data={'y': y[:9], 'g': np.arange(9) % 2})"
)


@linux_only
@pytest.mark.parametrize("formula", ["y ~ C(g)", "y ~ C(g) | firm + month"])
def test_no_table_of_dummies_by_cluster_or_by_absorbed_level_is_held(formula):
    # One such table for the firms would take 48 MB, and one for their months 390 MB.
    assert extra_mb(PANEL, f"of.fit({formula!r}, data=data, cluster=['firm', 'month'])") <= 47


@linux_only
def test_two_clusterings_do_not_copy_a_dense_design():
    setup = "x, y = rng.random((200_000, 60)), rng.random(200_000); "
    setup += "clusters = [rng.integers(count, size=200_000) for count in (2_000, 100)]"
    assert extra_mb(setup, "of.fit(x, y, cluster=clusters)") <= LIMIT_MB


@linux_only
@pytest.mark.parametrize("formula", ["y ~ C(g)", "y ~ x + C(g)"])
def test_thousands_of_levels_take_under_four_triangles(formula):
    setup = (
        "x, y = rng.random((2, 40_000)); "
        "data = {'x': x + 5, 'y': y, 'g': np.arange(40_000) % 2000}; "
        "of.fit('y ~ C(g)', data={'y': y[:9], 'g': np.arange(9) % 2})"
    )
    calls = (
        f"fit = of.fit({formula!r}, data=data); "
        "assert np.allclose(fit.stderr[-1], fit.sigma * np.sqrt(2 / 20), rtol=1e-3)"
    )
    assert extra_mb(setup, calls) < 4 * 8 * 2000**2 / 1e6
