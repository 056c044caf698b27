"""`partial_fit` gives the fit of all rows so far, and a failed call changes nothing."""

import copy
import pickle
import weakref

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


@pytest.mark.parametrize("kind", ["tall", "large", "wide", "sparse"])
def test_a_pickle_holds_no_more_than_scikit_learns_and_cannot_go_on(name, kind):
    rng = np.random.default_rng(0)
    shapes = {"tall": (400, 100), "large": (6000, 100), "wide": (30, 300), "sparse": (3000, 400)}
    x = rng.normal(size=shapes[kind])
    x = scipy.sparse.csr_array(x * (x > 2.3)) if kind == "sparse" else x
    y = rng.normal(size=x.shape[0])
    stored, peer = (pickle.dumps(getattr(each, name)().fit(x, y)) for each in (ours, linear_model))
    # The allowance is for the longer names of the module and the solver, and `n_iter_`.
    assert len(stored) <= len(peer) + 100
    with pytest.raises(ValueError, match="a pickle has one only after partial_fit"):
        pickle.loads(stored).partial_fit(x, y)


def large_problem(order="C"):
    """Rows that are fitted with no summary, and are too large to be copied."""
    rng = seeded("large")
    x = np.asarray(rng.standard_normal((6000, 101)), order=order)
    return x, x.sum(axis=1) + rng.standard_normal(6000)


@pytest.mark.parametrize("form", ["C", "F", "reversed", "frame"])
def test_it_continues_a_fit_of_a_view_of_large_arrays(name, form):
    x, y = large_problem("F" if form == "F" else "C")
    x = x[::-1, :0:-1] if form == "reversed" else x
    x = pytest.importorskip("pandas").DataFrame(x) if form == "frame" else x
    model = getattr(ours, name)().fit(x[:5900], list(y[:5900]))
    peer = getattr(linear_model, name)().fit(x, y)
    assert_same_fit(copy.deepcopy(model).partial_fit(x[5900:], y[5900:]), peer)
    assert_same_fit(model.partial_fit(x[5900:], y[5900:]), peer)
    if name == "LinearRegression":
        assert_allclose(pickle.loads(pickle.dumps(model)).singular_, peer.singular_)


def test_a_fit_does_not_keep_large_arrays_alive(name):
    x, y = large_problem()
    model, peer = (getattr(each, name)().fit(x, y) for each in (ours, linear_model))
    reference, more = weakref.ref(x), x[:9].copy()
    del x
    assert reference() is None
    with pytest.raises(ValueError, match="freed or changed"):
        model.partial_fit(more, y[:9])
    for each in (pickle.loads(pickle.dumps(model)), model):
        assert_same_fit(each, peer)
        assert_allclose(getattr(each, "singular_", 0), getattr(peer, "singular_", 0))


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_change_to_large_arrays_is_noticed(name, value):
    x, y = large_problem()
    model = getattr(ours, name)().fit(x, y)
    x[3000, 50] = value
    with pytest.raises(ValueError, match="freed or changed"):
        model.partial_fit(x[:9], y[:9])


def test_a_first_partial_fit_needs_its_arrays_no_longer(name):
    x, y = large_problem()
    model = getattr(ours, name)().partial_fit(x[:5900].copy(), y[:5900])
    assert_same_fit(model.partial_fit(x[5900:], y[5900:]), getattr(linear_model, name)().fit(x, y))
