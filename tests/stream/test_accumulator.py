"""An `Accumulator` gives the one-pass answer for any chunks, and survives bad ones."""

import copy
import functools
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import orthofit as of
from support import exact_lstsq, one, run_python, seeded

ROWS = 200
RNG = seeded("accumulator")
X = RNG.standard_normal((ROWS, 3)) + np.array([0, 5, -2])
Y = 1 + X @ [2, -3, 4] + RNG.standard_normal(ROWS)
W = RNG.uniform(0.5, 2, ROWS)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def streamed(x, y, size, weights=None, missing="raise", **options):
    accumulator = of.Accumulator(**options)
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        accumulator.add(x[rows], y[rows], None if weights is None else weights[rows], missing)
    return accumulator


def check(model, x=X, y=Y, **options):
    exact = exact_lstsq(one(x), y, **options)
    assert_allclose(model.coef, exact.x, rtol=1e-12)
    assert_allclose(model.rss, float(exact.rss), rtol=1e-12)
    assert model.nobs == len(y)


class TestAnswers:
    @pytest.mark.parametrize("intercept", [True, False])
    @pytest.mark.parametrize("size", [1, 3, 64, ROWS])
    def test_statistics_match_statsmodels(self, size, intercept):
        model = streamed(X, Y, size, W, intercept=intercept).fit()
        peer = sm.WLS(Y, one(X) if intercept else X, W).fit()
        pairs = {"coef": "params", "stderr": "bse", "rss": "ssr", "r2": "rsquared"}
        for ours, theirs in (pairs | {"fvalue": "fvalue", "aic": "aic", "bic": "bic"}).items():
            assert_allclose(getattr(model, ours), getattr(peer, theirs), rtol=1e-11, err_msg=ours)

    @pytest.mark.parametrize("seed", range(5))
    def test_any_order_of_merges(self, seed):
        rng = seeded("merges", seed)
        pieces = np.split(np.arange(ROWS), np.sort(rng.integers(0, ROWS, 30)))
        parts = [of.Accumulator().add(X[rows], Y[rows], W[rows]) for rows in pieces]
        while len(parts) > 1:
            taken = parts.pop(rng.integers(len(parts)))
            parts[rng.integers(len(parts))].merge(taken)
        check(parts[0].fit(), weights=W)

    def test_penalties_are_chosen_at_the_end(self):
        accumulator = streamed(X, Y, 7)
        check(accumulator.fit(l2=[1, 20, 300]), l2=[0, 1, 20, 300])
        lasso = accumulator.fit(l1=50.0).coef
        slopes = 2 * one(X).T @ (Y - one(X) @ lasso)
        assert_allclose(slopes, [0, *(50 * np.sign(lasso[1:]))], atol=1e-9)
        check(accumulator.fit())

    def test_weights_on_some_chunks_only(self):
        accumulator = of.Accumulator().add(X[:90], Y[:90]).add(X[90:], Y[90:], W[90:])
        weights = np.r_[np.ones(90), W[90:]]
        check(accumulator.fit(), weights=weights)
        assert_allclose(accumulator.fit().aic, sm.WLS(Y, one(X), weights).fit().aic, rtol=1e-12)

    @pytest.mark.parametrize("size", [1, 30])
    def test_each_target_has_its_own_missing_rows(self, size):
        targets = np.column_stack([Y, W, Y * W])
        targets[:45, 0] = targets[100::7, 1] = np.nan
        model = pickle.loads(pickle.dumps(streamed(X, targets, size, missing="drop"))).fit()
        for k, kept in enumerate(~np.isnan(targets.T)):
            exact = exact_lstsq(one(X[kept]), targets[kept, k])
            assert_allclose(model.coef[:, k], exact.x, rtol=1e-11)
            assert model.nobs[k] == kept.sum()

    @pytest.mark.parametrize("size", [1, 16])
    @pytest.mark.parametrize("step", [1, -1])
    @pytest.mark.parametrize("start", [0, 2000])
    def test_a_sorted_stream_with_a_polynomial(self, start, step, size):
        t = np.arange(start, start + ROWS)[::step]
        powers = np.array([[int(value) ** k for k in range(5)] for value in t], float)
        model = streamed(t, Y, size, basis=of.Polynomial(4)).fit()
        assert_allclose(model.coef, exact_lstsq(powers, Y).x, rtol=1e-11)

    def test_many_tiny_chunks_lose_no_digits_and_take_no_room(self):
        x, y = np.tile(X, (50, 1)), np.tile(Y, 50)
        accumulator = streamed(x, y, 1)
        assert_allclose(accumulator.fit().coef, exact_lstsq(one(X), Y).x, rtol=1e-13)
        assert len(accumulator._contents.tiers) <= 14

    @pytest.mark.parametrize("size", [1, 30])
    @pytest.mark.parametrize(
        ("x_unit", "y_unit", "w_unit"),
        [(900, 900, 0), (-900, -900, 0), (500, -400, 0), (0, 0, 1000), (0, 0, -1000)],
    )
    def test_extreme_units(self, x_unit, y_unit, w_unit, size):
        model = streamed(np.ldexp(X, x_unit), np.ldexp(Y, y_unit), size, np.ldexp(W, w_unit)).fit()
        coef = np.ldexp(model.coef, [-y_unit, *[x_unit - y_unit] * 3])
        assert_allclose(coef, exact_lstsq(one(X), Y, weights=W).x, rtol=1e-12)

    @pytest.mark.parametrize("unit", [1e-200, 1e-20, 1e20, 1e200])
    def test_chunks_of_very_different_sizes(self, unit):
        scales = np.where(np.arange(ROWS) < 100, unit, 1)
        x, y = X * scales[:, None], Y * scales
        model = streamed(x, y, 50, intercept=False).fit()
        assert_allclose(model.coef, exact_lstsq(x, y).x, rtol=1e-12)

    def test_a_far_first_row_of_little_weight(self):
        x, weights = X.copy(), W.copy()
        x[0], weights[0] = 1e12, 1e-30
        check(streamed(x, Y, 1, weights).fit(), x, weights=weights)

    def test_merging_with_itself_counts_each_row_twice(self):
        accumulator = streamed(X, Y, 30)
        check(accumulator.merge(accumulator).fit(), np.tile(X, (2, 1)), np.tile(Y, 2))


class TestColumns:
    @pytest.mark.parametrize("empty", [[], np.empty((0, 3)), FRAME[:0], pd.DataFrame()])
    def test_empty_chunks_change_nothing(self, empty):
        accumulator = of.Accumulator().add(empty, [])
        with pytest.raises(ValueError, match="no rows yet"):
            accumulator.fit()
        model = accumulator.add(FRAME, Y).add(empty, []).merge(of.Accumulator()).fit()
        check(model)
        assert model.names == ["intercept", "a", "b", "c"]

    def test_a_first_chunk_of_nulls_does_not_fix_the_types(self):
        days = np.arange(ROWS)
        accumulator = of.Accumulator().add([None, None], [1, 2], missing="drop")
        check(accumulator.add(days.astype("M8[D]"), Y).fit(), days)

    def test_numbers_do_not_follow_dates(self):
        accumulator = of.Accumulator().add(np.arange(ROWS).astype("M8[D]"), Y)
        with pytest.raises(ValueError, match="x holds numbers, but earlier chunks had dates"):
            accumulator.add(np.arange(ROWS), Y)

    def test_names_are_matched_even_if_the_first_chunk_had_none(self):
        accumulator = of.Accumulator().add(X[:50], Y[:50]).add(FRAME[50:90], Y[50:90])
        model = accumulator.add(FRAME[90:][["c", "a", "b"]], Y[90:]).fit()
        check(model)
        assert model.names == ["intercept", "a", "b", "c"]

    def test_an_unnamed_accumulator_does_not_hide_a_clash(self):
        accumulator = of.Accumulator().add(X, Y).merge(of.Accumulator().add(FRAME, Y))
        with pytest.raises(ValueError, match=r"\['a', 'b', 'c'\] here and \['c', 'a', 'b'\] there"):
            accumulator.merge(of.Accumulator().add(FRAME[["c", "a", "b"]], Y))

    @pytest.mark.parametrize(
        ("other", "message"),
        [
            (of.Accumulator(basis=of.Polynomial(2)), r"None here and Polynomial\(2\) there"),
            (of.Accumulator(intercept=False), "intercept"),
            (of.Accumulator().add(X[:, :2], Y), "columns of x differ"),
            (of.Accumulator().add(X, X), "columns of y differ"),
        ],
    )
    def test_other_models_are_refused(self, other, message):
        accumulator = streamed(X, Y, 30)
        with pytest.raises(ValueError, match=message):
            accumulator.merge(other)
        check(accumulator.fit())

    def test_a_partial_function_merges_after_pickling(self):
        basis = functools.partial(np.clip, a_min=-3.0, a_max=5.0)
        ours, theirs = (streamed(X[i::2], Y[i::2], 30, basis=basis) for i in range(2))
        check(ours.merge(pickle.loads(pickle.dumps(theirs))).fit(), np.clip(X, -3, 5))
        with pytest.raises(ValueError, match="print alike but are not the same"):
            ours.merge(of.Accumulator(basis=functools.partial(np.clip, a_min=-3.0, a_max=6.0)))


class TestSafety:
    @pytest.mark.parametrize(
        ("x", "y", "weights", "message"),
        [
            (X * [1, np.nan, 1], Y, None, "x column 1 has a missing value"),
            (X, Y * np.inf, None, "y has inf"),
            (X, Y, -W, "negative"),
            (X[:, :2], Y, None, "3 columns of x"),
            (X[:0], Y, None, "x has 0 rows"),
        ],
    )
    def test_a_bad_chunk_changes_nothing(self, x, y, weights, message):
        accumulator = streamed(X, Y, 30)
        before = pickle.dumps(accumulator)
        with pytest.raises(ValueError, match=message):
            accumulator.add(x, y, weights)
        assert pickle.dumps(accumulator) == before

    def test_a_bad_first_chunk_fixes_no_columns(self):
        accumulator = of.Accumulator()
        with pytest.raises(ValueError, match="missing value"):
            accumulator.add([np.nan], [1])
        check(accumulator.add(X, Y).fit())

    def test_ctrl_c_changes_nothing(self):
        code = """
            import signal, numpy as np, orthofit as of
            signal.signal(signal.SIGINT, signal.default_int_handler)
            def basis(x):
                if x.max() > 100:
                    signal.raise_signal(signal.SIGINT)
                return x
            accumulator = of.Accumulator(basis=basis).add([0, 1, 2], [1, 3, 5])
            late = np.r_[np.zeros(200_000), 101]
            try:
                accumulator.add(late, late)
            except KeyboardInterrupt:
                model = accumulator.add([3], [7]).fit()
                print(model.nobs, model.coef.round(12))
        """
        assert run_python(code) == "4 [1. 2.]"

    @pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
    def test_copies_go_their_own_way(self, duplicate):
        class Identity:
            def __call__(self, x):
                return x

        original = streamed(X[:100], Y[:100], 30, basis=Identity())
        twin = duplicate(original).add(X[100:], Y[100:])
        check(twin.fit())
        check(original.fit(), X[:100], Y[:100])
        assert twin.merge(original).fit().nobs == 300

    def test_threads_lose_no_chunk(self):
        accumulator = of.Accumulator()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda i: accumulator.add(X[i::100], Y[i::100]), range(100)))
        check(accumulator.fit())

    def test_threads_racing_to_be_first_are_matched_by_name(self):
        both_began, waited = threading.Barrier(2), set()

        def basis(x):
            if len(waited) < 2 and threading.get_ident() not in waited:
                waited.add(threading.get_ident())
                both_began.wait(60)
            return x

        accumulator = of.Accumulator(basis=basis)
        chunks = [FRAME[:100], FRAME[100:][["c", "a", "b"]]]
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(accumulator.add, chunks, [Y[:100], Y[100:]]))
        expected = one(X) @ exact_lstsq(one(X), Y).x
        assert_allclose(accumulator.fit().predict(FRAME), expected, rtol=1e-12)

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
    def test_a_child_forked_during_a_merge_can_add(self):
        code = """
            import os, signal, orthofit as of
            accumulator = of.Accumulator().add([0, 1, 2], [1, 3, 5])
            with accumulator._lock:
                if os.fork() == 0:
                    signal.alarm(30)
                    os._exit(accumulator.add([3], [7]).fit().nobs)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        """
        assert run_python(code) == "4"
