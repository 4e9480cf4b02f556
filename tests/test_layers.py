import pickle

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises, unary


class Scale(of.OpKernel):
    def __init__(self, ctx):
        self.factor = ctx.attr("factor")

    def compute(self, ctx):
        ctx.set_output(0, ctx.input(0) * self.factor)


def forward(layer, *batch):
    return [result.tolist() for result in layer.forward(batch)]


def test_a_layer_follows_its_operator():
    operator = pickle.loads(pickle.dumps(of.Operator("ThresholdRelu", thresh=0.5)))
    layer = of.create_layer(operator)
    assert forward(layer, of.Tensor([0.5, 0.75]), of.Tensor([2.0])) == [[0, 0.75], [2]]
    operator.thresh = 1
    assert (operator.thresh, forward(layer, of.Tensor([0.75])), forward(layer)) == (1.0, [[0]], [])


def test_a_refused_value_leaves_the_operator_as_it_was():
    op = unary(None, "from: int >= 0 = 0", "op: int = 5").check(lambda from_, op: from_ <= op)
    operator = of.Operator(op, from_=2)
    for name, value in (("from_", -1), ("op", 1), ("ops", 9)):
        with raises(of.ValidationError, "My: "):
            setattr(operator, name, value)
    assert repr(operator) == "Operator('My', from_=2, op=5)"
    assert not hasattr(operator, "ops")


def test_required_attrs_are_needed_at_once():
    with raises(of.ValidationError, "no value was given for attr 'k: int'"):
        of.Operator(declare(attrs=["k: int"]))


def test_several_inputs_come_as_tuples():
    layer = of.create_layer(of.Operator("Sub"))
    assert forward(layer, (3, 1), ([5], [1])) == [2, [4]]
    with raises(of.ValidationError, "a tuple of 2 inputs"):
        layer.forward([of.Tensor([1, 2])])


def test_a_tensor_is_not_taken_for_a_batch():
    with raises(of.ValidationError, "a list of inputs"):
        of.create_layer(of.Operator("Relu")).forward(of.Tensor([1.0]))


@pytest.mark.parametrize("with_operator", [False, True])
def test_a_layer_straight_from_a_kernel_class(with_operator):
    op = unary(None, "factor: float")
    operator = of.Operator(op, factor=2.0)
    layer = of.Layer(Scale, operator) if with_operator else of.Layer(Scale, factor=2.0)
    assert forward(layer, [1.0]) == [[2]]
    layer.operator.factor = 3
    assert forward(layer, [1.0]) == [[3]]
    assert op.kernels == ()
    assert not hasattr(of.ops, "scale")


def test_an_optional_attr_is_none_until_it_is_set():
    seen = []
    op = unary(None, "top: int >= 1 = None").check(lambda top: seen.append(top))
    op.kernel(lambda x, *, top: x if top is None else np.minimum(x, top))
    operator = of.Operator(op)
    layer = of.create_layer(operator)
    assert (operator.top, seen) == (None, [None])
    assert forward(layer, [5]) == [[5]]
    operator.top = 2
    assert forward(layer, [5]) == [[2]]
    with raises(of.ValidationError, "must be >= 1"):
        operator.top = 0
    operator.top = None
    assert (operator.top, forward(layer, [5])) == (None, [[5]])


def test_an_optional_attr_is_pickled():
    op = of.register_op("Clip").attr("low: int = None").attr("top: int = None")
    operator = pickle.loads(pickle.dumps(of.Operator(op, top=2)))
    assert (operator.low, operator.top) == (None, 2)


def test_only_an_attr_that_may_be_none_is_set_to_none():
    op = declare(attrs=["k: int = 1", "T: type", "B: type"], inputs=["x: T", "bias: B?"])
    operator = of.Operator(op.check(lambda B: B is None or B == "int8"), B="int8")
    operator.B = None
    assert repr(operator) == "Operator('My', k=1)"
    for name in ("k", "T"):
        with raises(of.ValidationError, f"attr {name} "):
            setattr(operator, name, None)


def adder(*inputs):
    op = declare(attrs=["by: int = 1"], inputs=inputs, outputs=["y: int32"])
    op.kernel(lambda *args, by: np.int32(by * sum(np.sum(x) for x in args if x is not None)))
    return of.create_layer(of.Operator(op, by=2))


def test_an_item_may_leave_out_optional_inputs():
    layer, x = adder("x: int32", "a: int32?", "b: int32?"), of.Tensor([1, 2])
    batch = x, x.data, 3, (x,), ([1, 2],), (x, None, 10), (x, 10), (x, 10, 100)
    assert forward(layer, *batch) == [6, 6, 6, 6, 6, 26, 26, 226]
    for item in (), (x, x, x, x):
        with raises(of.ValidationError, "My: ", "a tuple of 1 to 3 inputs"):
            layer.forward([item])
    assert forward(adder("a: int32?", "b: int32?"), None, (), 1, (None, 2)) == [0, 0, 2, 4]
    assert forward(adder("a: int32?"), None, [1, 2]) == [0, 6]


def test_a_list_that_could_be_one_input_or_several_is_refused():
    with raises(of.ValidationError, "could be input x or a row", "(x,) or (x, bias)"):
        adder("x: int32", "bias: int32?").forward([[1, 2]])


def test_an_item_reaches_the_last_required_input():
    layer = adder("x: int32", "a: int32?", "z: int32", "b: int32?")
    assert forward(layer, (1, None, 2), [1, None, 2, 3]) == [6, 12]
    for item in of.Tensor([1, 2, 3]), (1, 2):
        with raises(of.ValidationError, "a tuple of 3 to 4 inputs"):
            layer.forward([item])


def test_handles_pass_through():
    op = declare(inputs=["table: resource", "key: int32?"], outputs=["same: resource"])
    op.kernel(lambda table, key: table)
    handle = of.Handle([])
    assert of.create_layer(of.Operator(op)).forward([handle, (handle, 1)]) == [handle, handle]


def test_none_reaches_a_kernel_class_as_none():
    class Probe(of.OpKernel):
        def compute(self, ctx):
            ctx.set_output(0, np.bool_(ctx.attr("factor") is None))

    assert of.Layer(Probe, factor=None).forward([False]) == [True]
