"""`partial_fit` gives the fit of all rows so far, and a failed call changes nothing."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

import orthofit.sklearn as ours
from support import seeded

pytestmark = pytest.mark.parametrize("name", ["LinearRegression", "Ridge"])


def problem(targets=()):
    rng = seeded("partial", targets)
    x = rng.standard_normal((60, 4)) + 10
    return x, x @ rng.standard_normal((4, *targets)) + rng.standard_normal((60, *targets))


def assert_same_fit(model, peer):
    assert_allclose(model.coef_, peer.coef_, rtol=1e-9, strict=True)
    assert_allclose(model.intercept_, peer.intercept_, rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("targets", [(), (2,)])
def test_each_call_fits_all_rows_so_far(name, targets, intercept):
    (x, y), weights = problem(targets), np.arange(60) % 5 + 0.5
    weights[20:25] = 0
    model, peer = (
        getattr(module, name)(fit_intercept=intercept) for module in (ours, linear_model)
    )
    model.partial_fit(x[:1], y[:1], weights[:1])
    for start, end in [(1, 20), (20, 25), (25, 26), (26, 60)]:
        chunk = sparse.csr_array(x[start:end]) if start == 26 else x[start:end]
        model.partial_fit(chunk, y[start:end], weights[start:end])
        assert_same_fit(model, peer.fit(x[:end], y[:end], weights[:end]))


def test_it_continues_a_fit_and_a_pickle_and_fit_starts_again(name):
    x, y = problem()
    stored = pickle.dumps(getattr(ours, name)().fit(x[:20], y[:20]).partial_fit(x[20:30], y[20:30]))
    assert b"Accumulator" in stored
    model, peer = pickle.loads(stored), getattr(linear_model, name)()
    assert_same_fit(model.partial_fit(x[30:], y[30:]), peer.fit(x, y))
    assert_same_fit(model.fit(x[:20], y[:20]), peer.fit(x[:20], y[:20]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x, y: (np.where(x > 11, np.nan, x), y), "NaN"),
        (lambda x, y: (x, y + np.inf), "infinity"),
        (lambda x, y: (x[:, :3], y), "3 features"),
        (lambda x, y: (x, np.column_stack([y, y])), "2 targets"),
        (lambda x, y: (x, y, -np.ones(60)), "negative"),
        (lambda x, y: (x[:0], y[:0]), "0 sample"),
        (lambda x, y: (sparse.eye(60, 2001), y), "2,000 columns"),
    ],
)
def test_a_failed_call_changes_nothing(name, spoil, message):
    x, y = problem()
    model = getattr(ours, name)().partial_fit(x, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*spoil(x, y))
    assert pickle.dumps(model) == before


def test_a_failed_first_call_leaves_it_unfitted(name):
    x, y = problem()
    model = getattr(ours, name)()
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(x, y * np.nan)
    assert vars(model) == model.get_params()


def test_earlier_rows_are_never_silently_lost(name):
    x, y = problem()
    model = getattr(ours, name)().fit(x, y)
    with pytest.raises(ValueError, match="fit_intercept has changed"):
        model.set_params(fit_intercept=False).partial_fit(x, y)
    model.fit(scipy.sparse.eye(len(y), 2001, format="csr"), y)
    with pytest.raises(ValueError, match="kept no summary"):
        model.partial_fit(x, y)


@pytest.mark.parametrize("kind", ["tall", "wide", "sparse"])
def test_a_pickle_holds_no_more_than_scikit_learns_and_cannot_go_on(name, kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size={"tall": (400, 100), "wide": (30, 300), "sparse": (3000, 400)}[kind])
    x = scipy.sparse.csr_array(x * (x > 2.3)) if kind == "sparse" else x
    y = rng.normal(size=x.shape[0])
    stored, peer = (pickle.dumps(getattr(each, name)().fit(x, y)) for each in (ours, linear_model))
    # The allowance is for the longer names of the module and the solver, and `n_iter_`.
    assert len(stored) <= len(peer) + 100
    with pytest.raises(ValueError, match="a pickle has one only after partial_fit"):
        pickle.loads(stored).partial_fit(x, y)
