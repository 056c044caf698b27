"""A call is safe from another thread that changes the shape of its array."""

import itertools
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthofit as of

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")
def test_another_thread_may_reshape_the_array_during_a_call(rng):
    a = rng.normal(size=(60, 50, 20, 10))
    expected, done = np.linalg.pinv(a).ravel(), threading.Event()

    def reshape():
        for shape in itertools.cycle([(3000, 20, 10), (2, 30, 5, 10, 20, 10), (60, 50, 20, 10)]):
            a.shape = shape
            if done.wait(1e-4):
                return

    thread = threading.Thread(target=reshape)
    thread.start()
    try:
        for _ in range(10):
            assert_allclose(of.pinv(a).ravel(), expected, atol=1e-12)
    finally:
        done.set()
        thread.join()
