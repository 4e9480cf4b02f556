"""The array API kernels, on a library that allows nothing beyond the standard."""

import itertools
import math

import numpy as np
import pytest

import opforge as of
from declaring import raises
from edge_calls import DTYPES
from opforge_kernels import registry
from opforge_kernels.array_api import convolution
from shared_kernel_cases import (
    OPS,
    TRACED,
    assert_close,
    compare_at_the_edges,
    compare_with_cpu,
    listed_in,
    same_as_cpu,
)
from strict_device import back, standard_kernels, there

pytestmark = pytest.mark.usefixtures("_kernels")


@pytest.fixture(scope="module")
def _kernels():
    with standard_kernels():
        yield


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_a_kernel_agrees_with_the_cpus(op):
    compare_with_cpu(op, "strict")


@pytest.mark.parametrize("dtype", [name for name in DTYPES if "float16" not in name])
def test_edge_values(dtype):
    compare_at_the_edges(dtype, "strict")


def test_the_docs_list_the_ops_that_are_traced():
    assert listed_in("standard-ops.md") == {op.name for op in TRACED}


def test_a_users_kernel_outranks_every_standard_one():
    assert all(kernel.options.priority < 0 for op in registry for kernel in op.kernels)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_the_error_function_of_a_library_that_has_none(name, dtype):
    x = np.concatenate([np.arange(-7 * 64, 9 * 64) / 64, np.geomspace(1e-30, 1, 99)]).astype(dtype)
    expected = np.vectorize(getattr(math, name))(x).astype(dtype)
    found = back(getattr(of.ops, name)(there(x)))
    np.testing.assert_allclose(found, expected, 8 * np.finfo(dtype).eps, strict=True)


def windows():
    for data_format, padding, stride in itertools.product(
        ["NHWC", "NCHW"], ["SAME", "VALID", "EXPLICIT"], [1, 2, 9]
    ):

        def spatial(*values, rest=1, data_format=data_format):
            return [rest, *values, rest] if data_format == "NHWC" else [rest, rest, *values]

        attrs = {"strides": spatial(stride, stride), "padding": padding, "data_format": data_format}
        if padding == "EXPLICIT":
            attrs["explicit_paddings"] = np.ravel(spatial((2, 0), (1, 1), rest=(0, 0))).tolist()
        yield spatial, attrs


@pytest.mark.parametrize(("spatial", "attrs"), list(windows()))
@pytest.mark.parametrize("batch", [0, 2])
def test_windows(spatial, attrs, batch):
    x = normal(batch, 7, 6, 4)
    x = x if attrs["data_format"] == "NHWC" else x.transpose(0, 3, 1, 2)
    for depth, dilations in (4, spatial(1, 1)), (2, spatial(2, 1)), (1, spatial(1, 2)):
        filter = normal(3, 2, depth, 8)
        same_as_cpu("strict", of.ops.conv2d, x, filter, dilations=dilations, **attrs)
    same_as_cpu("strict", of.ops.depthwise_conv2d_native, x, normal(3, 2, 4, 2), **attrs)
    x.flat[:3] = np.nan, np.inf, -np.inf
    same_as_cpu("strict", of.ops.max_pool, x, ksize=spatial(3, 2), **attrs)


@pytest.mark.parametrize("depth", [4, 2])
def test_a_large_convolution_copies_a_few_taps_at_a_time(monkeypatch, depth):
    x = normal(1, 5, 5, 4)
    monkeypatch.setattr(convolution, "_BLOCK_ELEMENTS", 2 * x.size)
    same_as_cpu("strict", of.ops.conv2d, x, normal(3, 3, depth, 6), [1, 1, 1, 1], "SAME")


@pytest.mark.parametrize(
    "key",
    [np.s_[1:99], np.s_[::-1, -99:2], np.s_[..., 99:-99:-2], np.s_[None, 2, 3:1], np.s_[-99::-1]],
    ids=str,
)
def test_slices_that_end_out_of_bounds(key):
    def run(device):
        with of.device(device), of.Graph() as graph:
            x = of.constant(normal(3, 4))
            fetches = [x[key], of.gradients(x[key] * x[key], x)]
        return of.Session(graph).run(fetches)

    for ours, theirs in zip(run("strict"), run("cpu"), strict=True):
        assert_close(back(ours), theirs)


@pytest.mark.parametrize("stray", [-1, 3])
def test_gather_refuses_a_stray_index(stray):
    with raises(of.KernelError, f"index {stray} is outside [0, 3)"):
        of.ops.gather_v2(there(normal(3, 2)), [0, stray], 0)


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "min"])
def test_a_reduction_of_nothing(name):
    same_as_cpu("strict", getattr(of.ops, name), normal(2, 0), 1)
