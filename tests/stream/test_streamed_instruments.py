"""Instruments in an accumulator and in Dask, and in the stored form."""

import copy
import pickle
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import orthofit as of
import orthofit.dask
from support import noise, one
from support.panels import dummies
from support.two_stage import confounded, two_stage

# The rows are sorted so that each level of g first appears in another chunk.
T = pd.DataFrame(confounded()).sort_values("g", ascending=False, ignore_index=True)
MODEL = "y ~ g + w | x + v ~ z1 + z2 + z3"
X, Z = ["x", "g", "w", "v"], ["z1", "z2", "z3"]
TRUTH = two_stage(
    one(dummies(T.g.to_numpy(str))[:, 1:], T.w),
    T[["x", "v"]],
    T[Z],
    T.y.to_numpy(),
    T.weight.to_numpy(),
)
CHUNKS = [T[:2], T[2:2], T[2:70], T[70:]]


def assert_is_the_truth(model):
    assert model.names == ["intercept", "g[T.b]", "g[T.c]", "g[T.d]", "w", "x", "v"]
    assert_allclose([model.coef, model.stderr], [TRUTH.coef, TRUTH.stderr], rtol=1e-10)
    assert_allclose(model.first_stage.coef, TRUTH.first_coef, rtol=1e-9)
    assert_allclose(model.weak_instruments.statistic, TRUTH.weak[0], rtol=1e-10)
    assert_allclose(model.sargan, TRUTH.sargan, rtol=1e-9)
    assert_allclose(model.wu_hausman.statistic, TRUTH.wu_hausman[0], rtol=1e-10)
    assert_allclose(model.predict(T[X]), T.y - TRUTH.residuals, rtol=1e-9)


@pytest.mark.parametrize("by_formula", [True, False])
def test_chunks_may_be_added_or_merged_and_stored_between(by_formula):
    def new():
        return of.Accumulator(MODEL) if by_formula else of.Accumulator(endogenous=["x", "v"])

    def add(stream, chunk):
        if by_formula:
            return stream.add(data=chunk, weights="weight")
        return stream.add(X, "y", "weight", data=chunk, instruments=Z)

    added, merged = new(), new()
    for chunk in CHUNKS:
        added = add(pickle.loads(pickle.dumps(added)), chunk)
        merged.merge(pickle.loads(pickle.dumps(add(new(), chunk))))
    assert_is_the_truth(added.fit())
    assert_is_the_truth(merged.fit())


def test_dask_takes_a_formula_names_or_arrays():
    frame = dd.from_pandas(T, npartitions=5)
    assert_is_the_truth(orthofit.dask.fit(MODEL, data=frame, weights="weight"))
    assert_is_the_truth(
        orthofit.dask.fit(X, "y", data=frame, weights="weight", endogenous=[0, 3], instruments=Z)
    )
    x, z = T[["x", "w"]].to_numpy(), T[Z].to_numpy()
    lazy = da.from_array(x, chunks=60), da.from_array(z, chunks=(45, 2))
    model = orthofit.dask.fit(lazy[0], T.y.to_numpy(), endogenous=0, instruments=lazy[1])
    assert_allclose(model.stderr, two_stage(one(T.w), T.x, z, T.y.to_numpy()).stderr, rtol=1e-11)


def test_targets_keep_their_own_gaps_and_powers_their_digits():
    table = T.assign(y2=T.y2.where(T.index % 5 > 0), w=T.w + 1000)
    formula = "y + y2 ~ w + I(w**2) | x ~ powers(z1, 2) + z2"
    stream = of.Accumulator(formula)
    for start in range(0, 200, 50):
        stream.add(data=table[start : start + 50], missing="drop")
    model, expected = stream.fit(), of.fit(formula, data=table, missing="drop")
    assert_allclose([model.coef, model.stderr], [expected.coef, expected.stderr], rtol=1e-9)
    assert_allclose(model.sargan, expected.sargan, rtol=1e-9)


def test_a_stream_refuses_what_does_not_match():
    stream = of.Accumulator(endogenous="x").add(T[["x", "w"]], T.y, instruments=T[Z])
    with pytest.raises(TypeError, match="go together"):
        stream.add(T[["x", "w"]], T.y)
    with pytest.raises(ValueError, match="3 columns of instruments, but this chunk has 2"):
        stream.add(T[["x", "w"]], T.y, instruments=T[Z].to_numpy()[:, :2])
    with pytest.raises(ValueError, match="cannot merge: endogenous"):
        stream.merge(of.Accumulator(endogenous="w"))
    with pytest.raises(ValueError, match="plain least squares"):
        stream.fit(l2=1)
    with pytest.raises(ValueError, match="fixed effects"):
        of.Accumulator("y ~ w | g | x ~ z1").add(data=T)


# Every entry is exact in binary, so these are the same numbers on every platform.
STORED = {"z": noise(40, 3), "u": noise(40, 5), "w": np.arange(40) / 4}
STORED["x"] = 4 * STORED["z"] + STORED["u"] + noise(40, 7)
STORED["y"] = STORED["x"] - STORED["w"] + noise(40, 7) + noise(40)
SAMPLES = Path(__file__).parents[1] / "samples" / "format-5"


def make_samples():
    formula = "y ~ w | x ~ z + u"
    return {
        "accumulator-instruments": of.Accumulator(formula).add(data=STORED),
        "fit-instruments": of.fit(formula, data=STORED),
    }


@pytest.mark.parametrize("name", ["accumulator-instruments", "fit-instruments"])
def test_a_stored_sample_opens(name):
    stored = pickle.loads((SAMPLES / f"{name}.pickle").read_bytes())
    model = stored if isinstance(stored, of.Fit) else stored.fit()
    truth = two_stage(one(STORED["w"]), STORED["x"], np.c_[STORED["z"], STORED["u"]], STORED["y"])
    assert_allclose([model.coef, model.stderr], [truth.coef, truth.stderr], rtol=1e-11)
    assert_allclose(model.first_stage.coef, truth.first_coef[:, 0], rtol=1e-11)
    assert_allclose(model.sargan, truth.sargan, rtol=1e-9)


def test_each_stored_field_is_documented_and_is_missed():
    page = (Path(__file__).parents[2] / "docs" / "storage.md").read_text(encoding="utf-8")
    whole = make_samples()["fit-instruments"].__getstate__()
    paths = [("stages",), *(("stages", key) for key in whole["stages"])]
    paths += [("design", "roles"), *(("design", "roles", key) for key in whole["design"]["roles"])]
    for *outer, key in paths:
        assert f"`{key}`" in page
        state = holder = copy.deepcopy(whole)
        for step in outer:
            holder = holder[step]
        del holder[key]
        with pytest.raises(ValueError, match="truncated or damaged"):
            object.__new__(of.Fit).__setstate__(state)
