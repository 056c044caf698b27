"""One regression through each entry point."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import orthofit as of
import orthofit.dask
from orthofit.sklearn import LinearRegression


def by_stream(x, y, weights=None, **options):
    stream = of.Accumulator(**options)
    for rows in np.array_split(np.arange(len(y)), 4):
        stream.add(pd.DataFrame(x).iloc[rows], y[rows], None if weights is None else weights[rows])
        stream = pickle.loads(pickle.dumps(stream))
    return stream.fit()


def by_dask(x, y, weights=None, **options):
    frame = dd.from_pandas(pd.DataFrame(x), npartitions=3)
    return orthofit.dask.fit(frame, y, weights=weights, scheduler="sync", **options)


def by_validation(x, y, **options):
    return of.cross_validate(x, y, **options).best


def by_estimator(x, y, weights=None):
    model = LinearRegression().fit(x, y, weights)
    return np.append(model.intercept_, model.coef_), model.rank_ + 1


def by_solve(x, y, weights=None):
    frame = pd.DataFrame(x)
    frame.insert(0, "one", 1)
    found = of.solve(frame, y, weights=weights)
    return found.x, found.rank


def formula_by_stream(formula, table):
    stream = of.Accumulator(formula)
    for rows in np.array_split(np.arange(len(table)), 4):
        stream = pickle.loads(pickle.dumps(stream.add(table.iloc[rows])))
    return stream.fit()


def formula_by_dask(formula, table):
    return orthofit.dask.fit(formula, data=dd.from_pandas(table, npartitions=3), scheduler="sync")


FORMULA_MODELS = {
    "fit": lambda formula, table: pickle.loads(pickle.dumps(of.fit(formula, data=table))),
    "stream": formula_by_stream,
    "dask": formula_by_dask,
    "validation": lambda formula, table: of.cross_validate(formula, data=table).best,
}


def coefficients_of(fit):
    def solver(x, y, weights=None):
        model = fit(x, y, weights=weights)
        return model.coef, model.rank

    return solver


MODELS = {"fit": of.fit, "stream": by_stream, "dask": by_dask, "validation": by_validation}
SOLVERS = {name: coefficients_of(fit) for name, fit in MODELS.items()}
SOLVERS |= {"estimator": by_estimator, "solve": by_solve}
every_model = pytest.mark.parametrize("fit", MODELS.values(), ids=MODELS)
every_solver = pytest.mark.parametrize("solver", SOLVERS.values(), ids=SOLVERS)
