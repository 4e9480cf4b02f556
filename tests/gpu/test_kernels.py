from pathlib import Path

import numpy as np
import pytest

import opforge as of
from opforge_kernels import registry
from shared_kernel_cases import OPS, compare_with_cpu, same_as_cpu


@pytest.mark.parametrize("op", [*OPS, of.ops.erf, of.ops.erfc], ids=lambda op: op.name)
def test_a_kernel_agrees_with_the_cpus(cupy, op):
    compare_with_cpu(op, "cuda")


def test_half_floats_are_summed_in_single_precision(cupy):
    ones = np.ones((5000, 2), np.float16)
    same_as_cpu("cuda", of.ops.sum, ones, 0)
    same_as_cpu("cuda", of.ops.mean, ones * 100, 0)


@pytest.mark.parametrize("name", ["relu", "relu6", "sigmoid", "softmax", "sign", "erf"])
def test_nan_and_infinity_are_treated_as_on_the_cpu(cupy, name):
    x = np.float32([[np.nan, 1], [np.inf, -1], [-np.inf, 0], [100, -100]])
    same_as_cpu("cuda", getattr(of.ops, name), x)


def test_the_docs_list_the_ops_that_have_kernels(cupy):
    of.device("cuda")
    page = (Path(__file__).parents[2] / "docs/cuda.md").read_text()
    rows = page.partition("| Family | Ops |\n|---|---|\n")[2].partition("\n\n")[0].splitlines()
    listed = {name for row in rows for name in row.split("|")[2].strip().split(", ")}
    assert listed == {op.name for op in registry for k in op.kernels if k.options.device == "cuda"}
