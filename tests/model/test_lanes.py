"""The words that kernels are written in, and how a kernel is called on each device."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from llknn import devices
from llknn.devices.arguments import RealMatrix, RealVector, Written
from llknn.devices.compiled import Kernel, vectorized
from llknn.devices.lanes import exp, lane, lanes, team, team_stop


@vectorized()
def exponentiate(rows: Written[RealMatrix]):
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


def takes_each_kind(
    rows: RealMatrix, weight: float, count: int, flag: bool, out: Written[RealVector]
):
    pass


def test_a_gpu_launch_gets_arguments_in_order_and_scalars_of_the_declared_types(monkeypatch):
    launches = []

    def launcher(*setup):
        return lambda *arguments: launches.append((setup, arguments))

    monkeypatch.setitem(sys.modules, "llknn.devices.cuda_lanes", SimpleNamespace(launcher=launcher))
    rows, out = (SimpleNamespace(dtype=np.dtype(np.float32), name=name) for name in "ab")
    kernel = vectorized(team_lanes=64)(takes_each_kind)
    kernel(rows, 2, np.int32(3), 1, out)
    kernel(out=out, flag=True, count=3, weight=np.float32(2), rows=rows)
    assert len(launches) == 2
    for setup, (first, *scalars, last) in launches:
        assert setup == (takes_each_kind, np.float32, 64)
        assert first is rows and last is out
        assert scalars == [2, 3, True]
        assert [type(scalar) for scalar in scalars] == [np.float64, np.int64, np.bool_]


@pytest.mark.parametrize(
    "names", [{}, {"rows": np.ones((1, 1)), "rose": 1}], ids=["missing", "extra"]
)
def test_wrong_names_are_refused(names):
    with pytest.raises(TypeError, match=r"exponentiate needs \['rows'\]"):
        exponentiate(**names)


def test_an_array_without_a_kernel_type_is_refused():
    def vague(rows: np.ndarray):
        pass

    with pytest.raises(TypeError, match="rows of vague"):
        Kernel(vague)


class Scaling(NamedTuple):
    factor: float
    out: Written[RealVector]
    offsets: RealVector


def scale(values: RealVector, scaling: Scaling):
    for i in range(len(values)):
        scaling.out[i] = scaling.factor * values[i] + scaling.offsets[i]


def test_a_group_takes_what_lone_arguments_would():
    kernel, values, out, offsets = Kernel(scale), np.arange(3.0), np.empty(3), np.ones(3)
    kernel(values, Scaling(2, out, offsets))
    assert out.tolist() == [1, 3, 5]
    assert offsets.flags.writeable
    with pytest.raises(TypeError, match="No matching definition"):
        kernel(values, Scaling(2, out, offsets.astype(np.float32)))


def test_threads_that_open_a_device_together_get_the_same_one(monkeypatch):
    @cache
    def open_slowly(name):
        time.sleep(0.05)
        return object()

    monkeypatch.setattr(devices, "_open", open_slowly)
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(devices.open_device, ["cuda"] * 4))) == 1
