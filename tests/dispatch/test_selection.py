import sys

import numpy as np
import pytest

import opforge as of
from declaring import both_ways, declare, raises, run_module


@pytest.fixture
def op():
    attrs = ["T: {int32, float, double}", "mode: {'a', 'b'} = 'a'", "fast: bool = false"]
    return declare(attrs=[*attrs, "device: int = 0"], inputs=["x: T"], outputs=["y: int32"])


def add(op, number, **options):
    op.kernel(**options)(lambda x: np.int32(number))


@both_ways
def test_the_narrower_constraint_wins(op, call):
    add(op, 1, T="float", mode="b")
    add(op, 2)
    add(op, 3, T=["float", "double"])
    add(op, 4, T="double", fast=True, where={"device": 7})
    assert call(op, np.float32(0), "b") == 1
    assert call(op, np.int32(0), "b") == 2
    assert call(op, np.float64(0), fast=True) == 3
    assert call(op, np.float64(0), fast=True, device=7) == 4


def test_priority_comes_before_narrowness(op):
    add(op, 1, T="float")
    add(op, 2, priority=1)
    assert op(np.float32(0)) == 2


def test_a_labelled_kernel_runs_only_on_request(op):
    add(op, 1)
    add(op, 2, label="other", priority=5)
    x = np.zeros(1)
    with of.Graph() as graph:
        y = op.using("other")(x)
    assert (op(x), op.using("other")(x), of.Session(graph).run(y)) == (1, 2, 2)
    with raises(of.DispatchError, "label 'third'", "another label"):
        op.using("third")(x)


@both_ways
def test_a_tie_names_both_kernels(op, call):
    run_module("one", "@op.kernel(T='float')\ndef first(x): ...", op=op)
    run_module("two", "@op.kernel(mode='a')\ndef second(x): ...", op=op)
    with raises(of.DispatchError, "equally well", "one.py:1", "first", "two.py:1", "second"):
        call(op, np.float32(0))


def test_a_miss_lists_each_kernel_and_why():
    op = declare(attrs=["T: {int32, float, double}"], inputs=["x: T"])
    run_module("my_ops", "op.kernel(T=['int32', 'float'])(lambda x: None)", op=op)
    run_module("my_gpu", "op.kernel(device='cuda')(lambda x: None)", op=op)
    with pytest.raises(of.DispatchError) as caught:
        op(np.zeros(1))
    assert str(caught.value).splitlines() == [
        "My has no kernel for device cpu with T=double",
        "    cpu    T in {int32, float}   my_ops.py:1   T does not match",
        "    cuda   any T                 my_gpu.py:1   another device",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"T": "int64"}, "attr T is int64, but must be one of"),
        ({"T": []}, "leaves no value"),
        ({"T": "quantizedtype"}, "leaves no value"),
        ({"mode": "c"}, "attr mode is 'c'"),
        ({"fast": 1}, "True or False"),
        ({"mod": "a"}, "Did you mean 'mode'?"),
        ({"priority": "high"}, "priority is an int"),
    ],
)
def test_impossible_options_are_refused(op, options, message):
    with raises(of.RegistrationError, "My: ", message):
        add(op, 1, **options)
    assert op.kernels == ()


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (lambda: None, "must take 1 argument (x)"),
        (lambda mode: None, "must take 1 argument (x)"),
        (lambda x, *, mod: None, "Did you mean 'mode'?"),
        (dict, "must derive from of.OpKernel"),
        (of.OpKernel, "define compute"),
        ("cpu", "expected a function"),
    ],
)
def test_a_kernel_that_could_not_be_called_is_refused(op, kernel, message):
    with raises(of.RegistrationError, message):
        op.kernel(kernel)


def test_only_its_own_module_replaces_a_kernel_unasked(op):
    source = "op.kernel(replace=replace)(lambda x: np.int32(n))"
    for n in (1, 2):
        run_module("one", source, op=op, np=np, n=n, replace=False)
    with raises(of.RegistrationError, "two.py:1", "one.py:1", "replace=True"):
        run_module("two", source, op=op, np=np, n=3, replace=False)
    assert op(np.zeros(1)) == 2
    run_module("two", source, op=op, np=np, n=4, replace=True)
    assert op(np.zeros(1)) == 4


def test_a_later_kernel_takes_effect_at_once(op):
    x = np.zeros(1)
    with of.Graph() as graph:
        y = op(x)
    session = of.Session(graph)
    with raises(of.DispatchError, "My (node 'My') has no kernel"):
        session.run(y)
    add(op, 1)
    assert (op(x), session.run(y)) == (1, 1)
    add(op, 2, T="double")
    assert (op(x), session.run(y)) == (2, 2)


def test_two_kernels_with_equal_options_in_one_file_tie(op):
    run_module("one", "@op.kernel\ndef first(x): ...\n@op.kernel\ndef second(x): ...", op=op)
    with raises(of.DispatchError, "equally well", "first", "second"):
        op(np.zeros(1))


def test_an_edited_cell_replaces_its_kernel_even_if_it_widens_it(op):
    cell = "@op.kernel(T={})\ndef kernel(x): return np.int32({})"
    run_module("cell", cell.format("'double'", 1), op=op, np=np)
    run_module("cell", cell.format("['double', 'float']", 2), op=op, np=np)
    assert (op(np.zeros(1)), len(op.kernels)) == (2, 1)


def test_inputs_named_in_the_wrong_order_are_refused():
    with raises(of.RegistrationError, "takes b, a, but they are passed in the order a, b"):
        declare(inputs=["a: float", "b: float"]).kernel(lambda b, a: None)


def _class_kernel(n):
    class Constant(of.OpKernel):
        def compute(self, ctx):
            ctx.set_output(0, np.int32(n))

    return Constant


def _function_kernel(n):
    def constant():
        return np.int32(n)

    return constant


@pytest.mark.parametrize(
    ("make", "option"),
    [(_function_kernel, "k"), (_function_kernel, "priority"), (_class_kernel, "k")],
)
def test_registering_a_kernel_does_not_look_at_the_others(make, option):
    op = declare(attrs=["k: int"], outputs=["y: int32[]"])

    def calls_to_register(numbers):
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            for n in numbers:
                op.kernel(make(n), **{option: n})
        finally:
            sys.setprofile(None)
        return len(calls)

    first, _, last = map(calls_to_register, (range(10), range(10, 200), range(200, 210)))
    assert last <= first
    assert (len(op.kernels), op(k=209)) == (210, 209)
