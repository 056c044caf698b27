"""The estimators keep scikit-learn's conventions, and work inside its tools."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import kernel_ridge, linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

import orthofit.sklearn as ours
from support import run_python, seeded

each_estimator = pytest.mark.parametrize("name", ours.__all__)


def namesake(name):
    return getattr(kernel_ridge if name == "KernelRidge" else linear_model, name)


@pytest.fixture
def data():
    rng = seeded("conformance")
    x = rng.standard_normal((60, 3))
    return x, x @ [2, 0, -1] + x[:, 0] ** 2 + rng.standard_normal(60)


@each_estimator
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(name):
    results = check_estimator(getattr(ours, name)(), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@each_estimator
def test_column_names_are_checked(name):
    check_dataframe_column_names_consistency(name, getattr(ours, name)())


@each_estimator
def test_parameters_are_the_same(name):
    assert getattr(ours, name)().get_params() == namesake(name)().get_params()


@each_estimator
def test_pickles_name_the_public_module(name, data):
    x, y = data
    model = getattr(ours, name)().fit(x, y > 0 if name == "RidgeClassifier" else y)
    stored = pickle.dumps(model)
    assert b"orthofit.sklearn._" not in stored
    assert_array_equal(pickle.loads(stored).predict(x), model.predict(x))
    assert not hasattr(clone(model), "n_features_in_")


@pytest.mark.parametrize("name", ["Ridge", "Lasso", "QuantileRegressor", "KernelRidge"])
def test_grid_search_over_a_pipeline(name, data):
    def search(kind):
        model = kind(tol=1e-13, max_iter=10**5) if name == "Lasso" else kind()
        pipeline = make_pipeline(PolynomialFeatures(include_bias=False), StandardScaler(), model)
        grid = {"polynomialfeatures__degree": [1, 2], f"{name.lower()}__alpha": [0.013, 0.11]}
        return GridSearchCV(pipeline, grid, cv=4).fit(*data).cv_results_["mean_test_score"]

    assert_allclose(search(getattr(ours, name)), search(namesake(name)), rtol=1e-7)


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV"])
def test_groups_are_routed_to_the_splitter(name, data):
    kind, groups = getattr(ours, name), np.arange(60) % 7
    expected = kind(cv=list(GroupKFold(3).split(*data, groups))).fit(*data)
    with sklearn.config_context(enable_metadata_routing=True):
        model = kind(cv=GroupKFold(3)).fit(*data, groups=groups)
        kind().fit(*data, sample_weight=groups + 1.0)
    attribute = "best_score_" if name == "RidgeCV" else "mse_path_"
    assert_array_equal(getattr(model, attribute), getattr(expected, attribute))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        kind(cv=GroupKFold(3)).fit(*data, groups=groups)


def test_scikit_learn_is_optional():
    printed = run_python("""
        import sys
        import orthofit
        assert "sklearn" not in sys.modules
        sys.modules["sklearn"] = None
        try:
            import orthofit.sklearn
        except ImportError as error:
            print(error)
    """)
    assert "orthofit[sklearn]" in printed


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "Lasso", "ElasticNet"])
def test_the_tags_say_that_positive_fits_take_sparse_input(name):
    if not hasattr(estimator_checks, "check_estimator_sparse_tag"):
        pytest.skip("scikit-learn 1.6.0 has no such check")
    estimator_checks.check_estimator_sparse_tag(name, getattr(ours, name)(positive=True))
