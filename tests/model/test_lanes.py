"""The words that kernels are written in, against NumPy."""

import numpy as np
import pytest

from llknn.devices.compiled import vectorized
from llknn.devices.lanes import exp, lane, lanes, team, team_stop


@vectorized("real[,]!")
def exponentiate(rows):
    for s in range(team(), team_stop(rows)):
        row = rows[s]
        for i in range(lane(), len(row), lanes()):
            row[i] = exp(row[i])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_is_as_exact_as_its_argument_allows(dtype):
    exponents = np.r_[1e-3, 0, -np.geomspace(1e-9, 80, 5000)].astype(dtype)
    found, expected = exponents[None].copy(), np.exp(exponents.astype(np.longdouble))
    exponentiate(found)
    assert (abs(found[0] / expected - 1) <= np.finfo(dtype).eps * (2 - exponents)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_underflows_to_zero(dtype):
    found = np.array([[-800, -1e30, -np.inf]], dtype)
    exponentiate(found)
    assert not found.any()
