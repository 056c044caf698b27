"""Check that an installed orthofit solves a problem and fits a model."""

import platform
import sys

import numpy as np

import orthofit as of

a = np.random.default_rng(0).normal(size=(50_000, 8))
b = a @ np.arange(8.0) + np.cos(np.arange(len(a)))
for ours, theirs in zip(of.lstsq(a, b), np.linalg.lstsq(a, b), strict=True):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)
model = of.fit({"t": [0, 1, 2, 3]}, [1, 2, 5, 10], basis=of.Polynomial(2))
np.testing.assert_allclose(model.coef, [1, 0, 1], atol=1e-14)
np.testing.assert_allclose(of.solve([[2, 1], [1, 3]], [-1, 7], bounds=(0, None)).x, [0, 2])

if "--extras" in sys.argv:
    import dask.array as da
    import matplotlib

    import orthofit.dask
    from orthofit.sklearn import LinearRegression

    matplotlib.use("Agg")
    table, expected = {"u": a[:, 1], "y": b}, of.fit(a[:, 1], b).coef
    model = of.fit("y ~ u", data=table, progress=True)
    model.plot(table)
    estimator = LinearRegression().fit(a[:, 1:2], b)
    chunked = orthofit.dask.fit(da.from_array(a[:, 1], 9000), da.from_array(b, 9000))
    for coef in (model.coef, chunked.coef, [estimator.intercept_, *estimator.coef_]):
        np.testing.assert_allclose(coef, expected, rtol=1e-9)
print(f"orthofit {of.__version__}, Python {platform.python_version()}, NumPy {np.__version__}: ok")
