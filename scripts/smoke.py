"""Check that an installed orthofit solves a problem and fits a model."""

import platform

import numpy as np

import orthofit as of

a = np.random.default_rng(0).normal(size=(50_000, 8))
b = a @ np.arange(8.0) + np.cos(np.arange(len(a)))
for ours, theirs in zip(of.lstsq(a, b), np.linalg.lstsq(a, b), strict=True):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)
model = of.fit({"t": [0, 1, 2, 3]}, [1, 2, 5, 10], basis=of.Polynomial(2))
np.testing.assert_allclose(model.coef, [1, 0, 1], atol=1e-14)
print(f"orthofit {of.__version__}, Python {platform.python_version()}, NumPy {np.__version__}: ok")
