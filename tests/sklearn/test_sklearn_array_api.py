"""The estimators pass scikit-learn's checks when SciPy's array API is switched on."""

import pytest

from support import run_python

pytestmark = pytest.mark.filterwarnings("error")


def test_the_estimators_claim_no_array_api_support():
    code = """
        from sklearn.utils.estimator_checks import check_estimator
        from orthofit.sklearn import Ridge, RidgeCV
        for model in (Ridge(), RidgeCV()):
            assert not model.__sklearn_tags__().array_api_support
            check_estimator(model)
        print("passed")
    """
    assert run_python(code, env={"SCIPY_ARRAY_API": "1"}) == "passed"
