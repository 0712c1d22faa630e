import numpy as np
import pytest

from skysweep_kernels.models.least_squares import Data, solve_linear


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_shape_with_a_pole_has_infinite_chi_square(value):
    time = np.arange(5.0)
    data = Data(np.array([0, 5]), time, 2 * time, np.ones(5), False, 0.0)
    assert solve_linear(data, np.r_[time[:4], value], False, np.empty((1, 4))) == np.inf
    assert solve_linear(data, time, False, np.empty((1, 4))) == pytest.approx(0, abs=1e-12)
