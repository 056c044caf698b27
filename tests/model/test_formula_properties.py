"""What holds for any formula on any kind of table; see `support.rounds`."""

import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import orthofit as of
from support.hostile import pick
from support.rounds import run_rounds

pytestmark = pytest.mark.filterwarnings("ignore")

HOLDERS = [
    lambda table: table,
    lambda table: table.convert_dtypes(),
    lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    pl.from_pandas,
    lambda table: pa.Table.from_pandas(table, preserve_index=False),
]


def halve(v):
    return v / 2


def impute(v):
    return v.fillna(1)


def demean(v):
    return v - v.mean()


def choose(condition, v):
    return np.where(condition, v, 0)


ARRAY = np.array([1.0, 5, 2, 8, 3, 4])
OTHER = pd.DataFrame({"u": np.arange(5000.0)})

ROW_WISE = [
    *("x", "k", "g", "p", "C(g, Sum)", "np.log(z)", "z^2", "I(x > 0)", "I(p + (k > 2))"),
    *(
        "k.fillna(0)",
        "I(x.isna() | (x > 1))",
        "np.where(g == 'a', x, z)",
        "I(g.str.upper() != 'B')",
    ),
    *("I(t.dt.day_of_week)", "halve(x)", "impute(x)", "x.clip(-1, 1)", "I(z * OTHER.u.mean())"),
    *("I(k.isin([1, 2]))", "np.digitize(z, [1, 2])", "C(k // 3)", "z.map(lambda v: v**0.5)"),
    *("choose(x > 0, z)", "choose(p, k)", "I(ARRAY[k])", "k.pipe(impute)", "I(k**30 / 5**30)"),
    *("I(t.dt.isocalendar().day)", "p.replace({True: 5, False: 2})", "I(k.astype(str) == '1')"),
    "spline(z, knots=[1], domain=(0, 4), degree=1)",
]
LEARNT = [
    *("center(x)", "scale(z)", "poly(z, 2)", "spline(z, 3, natural=True)", "I(x - x.mean())"),
    *("x.clip(upper=x.quantile(0.8))", "x.fillna(x.median())", "I(z > z.median())"),
    *("I((t - t.min()).dt.days)", "cr(z, df=3)", "halve(scale(x))", "I(z - z[g == 'a'].mean())"),
]
TIED = [
    "I(g.astype('category').cat.codes * z)",
    "z.rank()",
    "demean(z)",
    "z.cumsum()",
    "z.groupby(g).transform('mean')",
]
LAGS = ["lag(z)", "x.diff()", "z.shift(-1)", "x.ffill()"]


def make_table(rng, rows):
    table = pd.DataFrame(
        {
            "x": rng.normal(size=rows),
            "z": rng.lognormal(0, 0.5, rows),
            "k": pd.array(rng.integers(0, 6, rows), "Int64"),
            "g": rng.choice(list("abc"), rows),
            "p": pd.array(rng.random(rows) < 0.5, "boolean"),
            "t": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, rows), "D"),
            "y": rng.normal(size=rows),
        }
    )
    has_gaps = rng.random(table.shape[1]) < 0.4
    return table.mask((rng.random(table.shape) < 0.05) & has_gaps)


class Case(NamedTuple):
    formula: str
    terms: set
    table: pd.DataFrame
    hold: object

    @classmethod
    def of(cls, rng, *pools):
        terms = list(
            dict.fromkeys(pick(rng, *pick(rng, *pools)) for _ in range(rng.integers(1, 4)))
        )
        formula = (
            "y ~ " + pick(rng, " + ", " + ", " * ").join(terms[:2]) + " + ".join(["", *terms[2:]])
        )
        return cls(formula, set(terms), make_table(rng, 240), pick(rng, *HOLDERS))

    def rows(self, rows=slice(None)):
        return self.hold(self.table.iloc[rows])

    def fit(self, rows=slice(None)):
        return of.fit(self.formula, data=self.rows(rows), missing="drop")


def a_subset_is_predicted_as_within_the_whole(rng):
    case = Case.of(rng, ROW_WISE, ROW_WISE, LEARNT, LEARNT, TIED)
    model = case.fit()
    whole = model.predict(case.rows())
    assert_allclose(whole, case._replace(hold=HOLDERS[0]).fit().predict(case.table), 1e-9, 1e-9)
    rows = rng.choice(240, pick(rng, 1, 2, 7, 100))
    subset = case._replace(hold=pick(rng, *HOLDERS)).rows(rows)
    if case.terms & set(TIED):
        with pytest.raises(ValueError, match="depends on the other rows"):
            model.predict(subset)
    else:
        found = pickle.loads(pickle.dumps(model)).predict(subset)
        assert_allclose(found, whole[rows], 1e-9, 1e-9, err_msg=case.formula)


def a_stream_equals_fit_or_is_refused(rng):
    case = Case.of(rng, *[ROW_WISE] * 6, LEARNT, TIED, LAGS)

    def streamed():
        stream = of.Accumulator(case.formula)
        for rows in np.split(np.arange(240), np.sort(rng.integers(0, 240, 3))):
            stream = pickle.loads(pickle.dumps(stream.add(case.rows(rows), missing="drop")))
        return stream.fit()

    if case.terms <= set(ROW_WISE):
        model, whole = streamed(), case.fit()
        assert (model.names, model.nobs) == (whole.names, whole.nobs), case.formula
        assert_allclose(model.coef, whole.coef, 1e-7, 1e-8, err_msg=case.formula)
    else:
        with pytest.raises(ValueError, match="stream"):
            streamed()


def no_later_row_changes_an_earlier_window(rng):
    case = Case.of(rng, *[ROW_WISE] * 3, LEARNT, TIED, LAGS)

    def windows(rows):
        return of.rolling(case.formula, data=case.rows(rows), window=90, min_obs=40, missing="drop")

    if case.terms <= {*ROW_WISE, "z.cumsum()", *LAGS} - {"z.shift(-1)"}:
        early, whole = windows(slice(150)).coef, windows(slice(None)).coef
        assert_allclose(early, whole[:150], 1e-8, 1e-9, err_msg=case.formula)
    else:
        with pytest.raises(ValueError, match="earlier window"):
            windows(slice(None))


def folds_score_what_fit_and_predict_give(rng):
    case = Case.of(rng, ROW_WISE, LEARNT)
    labels = rng.permutation(240) % 3
    splits = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(3)]
    cv = pick(rng, labels, splits, splits[:2])
    models = [(case.fit(train), test) for train, test in splits[: 2 if len(cv) == 2 else 3]]
    if all(model.rank == len(model.names) for model, _ in models):
        errors = np.concatenate([model.residuals(case.rows(test)) for model, test in models])
        found = of.cross_validate(case.formula, data=case.rows(), cv=cv, missing="drop")
        # Nearly dependent columns have huge coefficients, whose terms cancel in a prediction.
        rtol = 1e-7 + np.finfo(float).eps * max(abs(model.coef).max() for model, _ in models)
        assert_allclose(found.validation_error, np.nanmean(errors**2), rtol, err_msg=case.formula)


def a_pickle_does_not_grow_with_the_rows(rng):
    case = Case.of(rng, ROW_WISE, LEARNT, TIED, LAGS)
    longer = case._replace(table=pd.concat([case.table] * 20, ignore_index=True))
    small, large = (len(pickle.dumps(each.fit())) for each in (case, longer))
    assert large < 1.2 * small + 200, case.formula


@pytest.mark.parametrize(
    "check",
    [
        a_subset_is_predicted_as_within_the_whole,
        a_stream_equals_fit_or_is_refused,
        no_later_row_changes_an_earlier_window,
        folds_score_what_fit_and_predict_give,
        a_pickle_does_not_grow_with_the_rows,
    ],
)
@pytest.mark.rounds
def test_formula_rounds(check):
    run_rounds(check, 60)
