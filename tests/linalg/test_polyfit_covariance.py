"""The covariance of `polyfit` neither overflows nor underflows."""

import numpy as np
import pytest

import orthofit as of
from support import noise

pytestmark = pytest.mark.filterwarnings("ignore::numpy.exceptions.RankWarning")


@pytest.mark.parametrize("scale", [1e200, 1e-200])
def test_polyfit_has_a_covariance_at_any_scale(scale):
    x, y = np.arange(9.0), noise(9)
    expected = np.polyfit(x, y, 1, cov=True)[1][0, 0]
    assert of.polyfit(x * scale, y * scale, 1, cov=True)[1][0, 0] == pytest.approx(expected)
