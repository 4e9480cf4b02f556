import numpy as np
import pytest

import opforge as of
from declaring import both_ways, declare, raises, run_module
from strict_device import xp


@pytest.fixture
def add():
    op = declare(attrs=["T: type"], inputs=["a: T[...]", "b: T[...]"], outputs=["c: T[...]"])
    op.kernel(lambda a, b: a + b)
    op.kernel(device="strict")(lambda a, b: xp.add(a, b) + 100)
    return op


@both_ways
def test_the_inputs_choose_the_device(add, call):
    assert call(add, np.float32([1]), 2).tolist() == [3]
    result = call(add, xp.ones(1, dtype=xp.float32), 2)
    assert (result.dtype, float(result[0])) == (xp.float32, 103)


@both_ways
def test_mixed_devices_are_never_copied(add, call):
    with raises(of.ValidationError, "My", "a is on strict, b is on cpu"):
        call(add, xp.ones(1), np.ones(1))


def test_tensors_move_on_request(add):
    here = of.Tensor([1.0])
    there = here.to("strict")
    here.fill(5)
    assert add(there, there).device == "strict"
    assert add(there, there).to("cpu").tolist() == [102]


def test_feeds_must_be_on_the_placeholders_device(add):
    with of.Graph() as graph:
        x = of.placeholder("double", device="strict")
        y = add(x, 1)
    assert float(of.Session(graph).run(y, {x: 1})) == 102
    with raises(of.ValidationError, "is on cpu, but must be on strict"):
        of.Session(graph).run(y, {x: np.ones(1)})


def test_a_result_is_detached_on_any_device():
    op = declare(inputs=["x: double"], outputs=["y: double"])
    op.kernel(device="strict")(lambda x: x)
    x = xp.ones(1)
    op(x)[0] = 5
    with of.Graph() as graph:
        y = op(x)
    session = of.Session(graph)
    session.run(y)[0] = 5
    assert (float(x[0]), float(session.run(y)[0])) == (1, 1)


def test_an_output_on_another_device_is_a_kernel_error():
    op = declare(inputs=["x: double"], outputs=["y: double"])
    op.kernel(device="strict")(lambda x: np.ones(1))
    with raises(of.KernelError, "must be an array of float64 on strict"):
        op(xp.ones(1))


@pytest.mark.parametrize(("name", "message"), [("strict", "replace=True"), ("CPU", "built in")])
def test_a_device_is_not_replaced_by_accident(name, message):
    source = "of.register_device(name_, array_type=set, namespace=0, from_numpy=0, to_numpy=0)"
    with raises(of.RegistrationError, message):
        run_module("other", source, name_=name)
