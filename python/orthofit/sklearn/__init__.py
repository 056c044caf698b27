"""scikit-learn's linear estimators, solved by orthofit.

Each is a subclass of its namesake, with the same parameters, objective and fitted attributes.
"""

try:
    from sklearn.utils.validation import validate_data as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "orthofit.sklearn needs scikit-learn 1.6 or later: install the extra orthofit[sklearn]"
    ) from error

from orthofit.sklearn._kernel_ridge import KernelRidge
from orthofit.sklearn._lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from orthofit.sklearn._least_squares import LinearRegression
from orthofit.sklearn._quantile import QuantileRegressor
from orthofit.sklearn._ridge import Ridge
from orthofit.sklearn._ridge_classifier import RidgeClassifier
from orthofit.sklearn._ridge_cv import RidgeCV

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "KernelRidge",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "RidgeClassifier",
]

# Each class claims this module, so that its pickles do not depend on which file defines it.
for _name in __all__:
    globals()[_name].__module__ = __name__
