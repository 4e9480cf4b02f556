import numpy as np
import pytest

import opforge as of
from edge_calls import DTYPES
from shared_kernel_cases import OPS, compare_at_the_edges, compare_with_cpu, same_as_cpu


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_a_kernel_agrees_with_the_cpus(cupy, op):
    compare_with_cpu(op, "cuda")


@pytest.mark.parametrize("dtype", DTYPES)
def test_edge_values(cupy, dtype):
    compare_at_the_edges(dtype, "cuda")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_floats_of_16_bits_are_summed_in_single_precision(cupy, dtype):
    ones = np.ones((5000, 2), of.as_dtype(dtype))
    same_as_cpu("cuda", of.ops.sum, ones, 0)
    same_as_cpu("cuda", of.ops.mean, np.full_like(ones, 100), 0)


@pytest.mark.parametrize("name", ["relu", "relu6", "sigmoid", "softmax", "sign", "erf"])
def test_nan_and_infinity_are_treated_as_on_the_cpu(cupy, name):
    x = np.float32([[np.nan, 1], [np.inf, -1], [-np.inf, 0], [100, -100]])
    same_as_cpu("cuda", getattr(of.ops, name), x)
