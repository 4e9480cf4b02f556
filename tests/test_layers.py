import pickle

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
