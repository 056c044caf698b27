"""Frames, sparse matrices, single precision and bad entries, in every regressor."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import orthofit.sklearn as ours
from support import seeded

REGRESSORS = [name for name in ours.__all__ if name != "RidgeClassifier"]
each_estimator = pytest.mark.parametrize("name", REGRESSORS)
SUMMARISED = ["LinearRegression", "Ridge", "Lasso", "ElasticNet", "LassoCV"]

CONTAINERS = {
    "pandas": lambda x: pd.DataFrame(x, columns=list("abc")),
    "nullable": lambda x: pd.DataFrame(x).astype({0: "Int64", 1: "Float64", 2: "category"}),
    "pandas sparse": lambda x: pd.DataFrame(x).astype(pd.SparseDtype(float, 0)),
    "polars": lambda x: pl.concat([pl.DataFrame(x[:9]), pl.DataFrame(x[9:])], rechunk=False),
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_array,
    "integers": lambda x: x.astype(np.int16),
    "swapped": lambda x: x.astype(">f8"),
    "list": np.ndarray.tolist,
}


def make(name):
    model = getattr(ours, name)()
    return model.set_params(alpha=0.05) if hasattr(model, "alpha") else model


def problem(rows=41, columns=3):
    rng = seeded(rows, columns)
    x = np.round(2 * rng.standard_normal((rows, columns)))
    return x, x[:, 0] - 2 * x[:, 1] + rng.standard_normal(rows), rng.uniform(0.5, 2, rows)


@each_estimator
@pytest.mark.parametrize("container", CONTAINERS)
def test_the_container_does_not_matter(name, container):
    x, y, weights = problem()
    given = CONTAINERS[container](x)
    model = make(name).fit(given, pd.Series(y, index=np.arange(41)[::-1]), list(weights))
    assert_allclose(model.predict(given), make(name).fit(x, y, weights).predict(x), atol=1e-10)


@each_estimator
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_single_precision_stays_single(name, container):
    x, y, _ = problem()
    single = container(x.astype(np.float32))
    predictions = make(name).fit(single, y.astype(np.float32)).predict(single)
    assert predictions.dtype == (np.float64 if name == "QuantileRegressor" else np.float32)
    assert_allclose(predictions, make(name).fit(x, y).predict(x), atol=1e-3)


@pytest.mark.parametrize("name", [*SUMMARISED, "RidgeCV"])
def test_sparse_rows_in_many_blocks(name):
    x, y, weights = problem(9000)
    weights[6:12] = 0
    model = make(name).fit(sparse.csr_array(x), y, weights)
    assert_allclose(model.coef_, make(name).fit(x, y, weights).coef_, atol=1e-12)
    x[33, 1] = np.nan
    with pytest.raises(ValueError, match="X column 1 contains NaN or infinity at row 33"):
        model.fit(sparse.csr_array(x), y)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", [*SUMMARISED, "RidgeCV"])
def test_a_frame_is_not_gathered(name):
    x, y, _ = problem(50_000, 20)
    frame = pd.concat([pd.DataFrame({f"x{j}": column}) for j, column in enumerate(x.T)], axis=1)
    assert peak_bytes(lambda: make(name).fit(frame, y).predict(frame)) < x.nbytes / 4


@pytest.mark.parametrize("name", ["LinearRegression", "LassoCV"])
def test_tall_sparse_rows_are_not_made_dense_at_once(name):
    x, y, _ = problem(50_000, 40)
    given = sparse.csr_array(x)
    assert peak_bytes(lambda: make(name).fit(given, y)) < x.nbytes / 4


@each_estimator
@pytest.mark.parametrize("container", ["pandas", "csc", "list"])
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_a_bad_entry_is_named(name, container, bad):
    x, y, weights = problem()
    wrap = CONTAINERS[container]
    model, spoilt = make(name).fit(wrap(x), y), x.copy()
    spoilt[17, 2] = bad
    in_x = f"X column {repr('c') if container == 'pandas' else 2} .* at row 17"
    with pytest.raises(ValueError, match=in_x):
        model.fit(wrap(spoilt), y)
    with pytest.raises(ValueError, match=in_x):
        model.predict(wrap(spoilt))
    with pytest.raises(ValueError, match=r"y column 0 .* at row 17"):
        model.fit(wrap(x), spoilt[:, 2])
    weights[5] = bad
    with pytest.raises(ValueError, match=r"sample_weight .* at row 5"):
        model.fit(wrap(x), y, weights)


def test_a_zero_coefficient_does_not_hide_a_bad_entry():
    x, y, _ = problem()
    model = ours.Lasso(1e6).fit(x, y)
    x[4, 1] = np.inf
    with pytest.raises(ValueError, match="row 4"):
        model.predict(x)


@each_estimator
def test_masks_and_negative_weights_are_refused(name):
    x, y, weights = problem()
    with pytest.raises(ValueError, match="masked"):
        make(name).fit(x, np.ma.masked_greater(y, 0))
    with pytest.raises(ValueError, match="masked"):
        make(name).fit(np.ma.masked_greater(x, 0), y)
    with pytest.raises(ValueError, match="negative"):
        make(name).fit(x, y, weights - 1)
