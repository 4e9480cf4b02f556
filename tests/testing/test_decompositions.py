import numpy as np
import pytest

import opforge as of


def declare():
    op = of.register_op("Cube").attr("T: {float, double}").input("x: T[...]").output("y: T[...]")
    return op.batched()


def test_a_decomposition_that_agrees_passes_with_its_gradient():
    op = declare()
    op.kernel(lambda x: x**3)
    op.decomposition(lambda x: x * x * x)
    assert not of.check_op(op).notes


def test_an_op_with_only_a_decomposition_is_checked_in_each_dtype():
    op = declare()
    op.decomposition(lambda x: x * x * x)
    report = of.check_op(op, reference=lambda x: x**3)
    assert (set(report.dtypes), report.notes) == ({"float32", "float64"}, ())
    with pytest.raises(of.OpForgeError, match="reference"):
        of.check_op(op, reference=lambda x: x**2)


def test_a_decomposition_that_disagrees_is_found():
    op = declare().not_differentiable()
    op.kernel(lambda x: x**3)
    op.decomposition(lambda x: x * x)
    with pytest.raises(of.OpForgeError, match=r"decomposition .* disagrees with kernel"):
        of.check_op(op)


def test_a_decomposition_that_uses_numpy_is_found():
    op = declare().not_differentiable()
    op.decomposition(lambda x: np.asarray(x) ** 3)
    with pytest.raises(of.OpForgeError, match="fails in a graph"):
        of.check_op(op)
