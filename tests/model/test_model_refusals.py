"""A model that cannot be fitted or used as asked says why."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import orthofit as of
from support import noise

T, Y = np.arange(10.0), noise(10)
X = np.column_stack([T, noise(10, 2)])


def with_entry(values, place, entry):
    values = values.copy()
    values[place] = entry
    return values


def by_message(cases):
    return pytest.mark.parametrize(
        ("call", "message"), cases, ids=[message for _, message in cases]
    )


@pytest.mark.parametrize("entry", [of.fit, of.cross_validate])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.ones((10, 100)), "basis": of.Polynomial(10)}, "46,897,636,623,980.*20,000"),
        ({"x": np.ones((10, 9000)), "basis": of.Polynomial(9000)}, "about 1e5416 columns"),
        ({"x": T, "basis": of.Fourier(1, 10**12)}, "limit is 20,000"),
        ({"basis": of.Fourier(1, 1)}, "takes one input"),
        ({"basis": of.Gaussian([0, 1], 1)}, "1 coordinates each, but x has 2"),
        ({"basis": lambda x: x[:1]}, "one row for each"),
        ({"basis": lambda x: x - x.mean(axis=0)}, "each row on its own"),
        ({"basis": lambda x: np.eye(len(x))}, "columns for one block"),
        ({"basis": lambda x: np.where(x == 7, np.nan, x)}, "basis gives NaN.*row 7"),
        ({"x": T * 1e200, "basis": of.Polynomial(2)}, "basis gives NaN or inf"),
        ({"weights": with_entry(T, 3, -1)}, "not be negative, but row 3"),
        ({"weights": with_entry(T, 3, np.nan)}, "weights has a missing value.*row 3"),
        ({"weights": 0 * T}, "no observations"),
        ({"weights": X}, "one column"),
        ({"x": with_entry(X, (4, 1), np.inf), "missing": "drop"}, "x column 1 has inf at row 4"),
        ({"x": with_entry(X, (4, 1), np.nan)}, "x column 1 has a missing value.*row 4"),
        ({"y": with_entry(Y, 2, -np.inf)}, "y has inf at row 2"),
        ({"y": Y * np.nan, "missing": "drop"}, "no observations"),
        ({"y": Y[:9]}, "x has 10 rows, but y has 9"),
        ({"x": X[:, :, None]}, "1-D or 2-D"),
        ({"x": X[:, :0], "intercept": False}, "no columns"),
        ({"l2": -1}, "l2 must be finite and not negative"),
        ({"l1": [1, np.nan]}, "l1 must be finite"),
        ({"l2": 1, "loss": "absolute"}, "cannot be combined with l2"),
        ({"loss": "cauchy"}, "loss must be"),
        ({"cov_type": "HC4"}, "cov_type"),
        ({"missing": "ignore"}, "missing must be"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_models(entry, changes, message):
    with pytest.raises(ValueError, match=message):
        entry(**{"x": X, "y": Y} | changes)


@by_message(
    [
        (lambda: of.fit([], []), "no observations"),
        (lambda: of.fit(X, Y, l1=[1, 2, 3]), "each of the 2 coefficients"),
        (lambda: of.Polynomial(-1), "at least 0"),
        (lambda: of.Fourier(0, 1), "period must be"),
        (lambda: of.Fourier(np.timedelta64(1, "Y"), 1), "give it in days"),
        (lambda: of.Gaussian([], 1), "at least one centre"),
        (lambda: of.Gaussian([0], -1), "width must be"),
        (lambda: of.autoregress(Y, 10), "10 values, so it is too short for lag 10"),
        (lambda: of.lag_matrix(Y, [1, 99]), "too short for lag 99"),
        (lambda: of.lag_matrix(Y, [0]), "at least 1"),
        (lambda: of.lag_matrix(Y, [1, 1]), "must not repeat"),
        (lambda: of.autoregress(Y, [2, 1], l2=[0, 1]), "ascending order"),
        (lambda: of.autoregress(X, 1), "one series"),
        (lambda: of.autoregress(with_entry(Y, 6, np.nan), 2), "row 6"),
        (lambda: of.autoregress(Y, 2).forecast(-1), "steps must be at least 0"),
        (lambda: of.fit(X, Y).forecast(1), "only a fit from autoregress"),
        (lambda: of.fit(X, Y).predict(T), "has 2 columns of x, but this x has 1"),
        (lambda: of.fit(X, Y).predict([1, 2]), "one row must be 2-D"),
        (lambda: of.fit({"a": T}, Y).predict({"a": 1}), "put it in a list"),
        (lambda: of.fit(T, Y).predict(T.astype("M8[D]")), "holds dates"),
        (lambda: of.fit(X, Y).residuals(X, X), "columns of y"),
        (lambda: of.fit(X, Y).conf_int(95), "between 0 and 1"),
        (lambda: of.fit(X, Y).predict_interval(X, kind="curve"), "kind must be"),
        (lambda: of.cross_validate(X, Y, cv=11), "11 folds, but there are only 10 rows"),
        (lambda: of.cross_validate(X, Y, cv=1), "cv must be at least 2"),
        (lambda: of.cross_validate(X, Y, cv="all"), "number of folds"),
        (lambda: of.cross_validate(X, Y, cv=[0, 1]), "label for each of the 10 rows"),
        (lambda: of.cross_validate(X, Y, cv=0 * T), "at least two folds"),
        (lambda: of.cross_validate(X, Y, cv=with_entry(T, 0, np.nan)), "label is missing"),
        (lambda: of.cross_validate(X, Y, cv=pd.array([*"ababababa", None])), "label is missing"),
        (lambda: of.cross_validate(X, Y, cv=T > 4, weights=T > 4), "no observations to train"),
        (lambda: of.cross_validate([1], [1], cv="loo"), "two observations"),
        (lambda: of.cross_validate(X, Y, basis=[]), "candidates for basis is empty"),
        (lambda: of.cross_validate(X, Y, l2=[]), "candidates for l2 is empty"),
        (lambda: of.cross_validate(X, Y * 1e200, l2=[1, 2]), "overflow"),
        (lambda: of.cross_validate(X, Y * 1e-200, l2=[1, 2]), "underflow"),
    ]
)
def test_bad_values(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@by_message(
    [
        (lambda: of.Polynomial(2.5), "degree must be an integer"),
        (lambda: of.fit(X, Y, basis=of.Polynomial), "basis must be"),
        (lambda: of.fit(X, Y + 1j), "y is complex"),
        (lambda: of.fit(sparse.csr_array(X), Y), "x is sparse"),
        (lambda: of.fit(pl.LazyFrame({"a": T}), Y), "only fit reads a lazy table"),
        (lambda: of.fit(X, Y, l2="1"), "l2 must be a real number"),
        (lambda: of.cross_validate(X, Y, cv=2.5), "cv must be an integer"),
    ]
)
def test_bad_types(call, message):
    with pytest.raises(TypeError, match=message):
        call()


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"l2": 1}, "penalised"), ({"l1": [0, 1]}, "penalised")],
)
def test_inference_needs_plain_least_squares(options, reason):
    model = of.fit(X, Y, **options)
    for name in ("cov", "stderr", "tvalues", "pvalues"):
        with pytest.raises(ValueError, match=f"{name} is not defined.*{reason}"):
            getattr(model, name)
    for call in (model.conf_int, lambda: model.predict_interval(X)):
        with pytest.raises(ValueError, match=reason):
            call()


def test_penalty_labels_must_be_the_names_of_the_coefficients():
    x, y = {"a": noise(9), "b": noise(9, 2)}, noise(9, 5)
    by_name = of.fit(x, y, l2={"b": 7.0, "a": 0.0})
    np.testing.assert_array_equal(by_name.coef, of.fit(x, y, l2=[0, 7]).coef)
    with pytest.raises(ValueError, match="'aa'"):
        of.fit(x, y, l2=pd.Series({"b": 7.0, "aa": 0.0}))


def test_a_chunk_with_a_new_column_is_refused():
    seen = of.Accumulator().add({"a": noise(9)}, noise(9, 5))
    with pytest.raises(ValueError, match="'b'"):
        seen.add({"a": noise(9), "b": noise(9, 2)}, noise(9, 5))
