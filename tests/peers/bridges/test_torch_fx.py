import copy
import pickle

import numpy as np
import pytest
import torch
from torch.fx import symbolic_trace

import opforge as of
from bridged_ops import KINDS, accumulate, affine, counter, normal, pointwise, rms_norm, statistics
from declaring import declare, raises
from framework_modes import torch_compile
from opforge.bridges import to_torch

X, W = torch.tensor(normal(3, 4)), torch.tensor(normal(4))


def targets(module):
    return [node.target for node in module.graph.nodes if node.op == "call_function"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spell", [lambda op: op, to_torch], ids=["handle", "to_torch"])
def test_a_call_is_one_node_that_does_all_that_the_call_does(kind, spell):
    op, w = affine(kind), W.clone().requires_grad_()
    traced = symbolic_trace(lambda x, w: spell(op)(x, w=w))
    assert targets(traced) == [to_torch(op)]
    with torch.autocast("cpu"):
        y = traced(X.bfloat16(), w)
    expected = X.bfloat16().float().tanh()
    torch.testing.assert_close(
        [y, *torch.autograd.grad(y.sum(), w)], [expected * W, expected.sum(0)]
    )
    with raises(of.ValidationError, "Affine", "d is 4 in x but 3 in w"):
        traced(X, W[:3])


def test_data_attrs_and_traced_sizes_may_stand_beside_traced_tensors():
    op = rms_norm()

    def function(x):
        y = op(x, normal(4), eps=np.float32(0.5))
        y = of.ops.cast(of.ops.mul(y, 2), of.dtype_of(np.zeros(1)))
        return of.ops.reshape(of.ops.sum(y, np.int32(1), keep_dims=True), [x.shape[0]])

    torch.testing.assert_close(symbolic_trace(function)(X), function(X))


def test_lists_several_outputs_and_residuals():
    op, square = statistics(), declare(inputs=["x: float[...]"], outputs=["y: float[...]"])
    square.residual("r: float[...]").kernel(lambda x: (x * x, x))

    def function(x, rows):
        squares, total, _ = op([x, square(x)])
        return squares[1], total, op(rows).count

    arguments = W, [W, W, W]
    torch.testing.assert_close(symbolic_trace(function)(*arguments), function(*arguments))


def test_a_label_is_kept():
    op = pointwise(lambda x: x)
    op.kernel(lambda x: -x, label="other")
    torch.testing.assert_close(symbolic_trace(lambda x: op.using("other")(x))(X), -X)


def test_calls_with_effects_are_not_dead_code():
    (count, seen), add = counter(), accumulate()

    def function(total, x):
        count(x[0])
        add(total, x)

    traced, total = symbolic_trace(function), torch.zeros(4)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    traced(total, W)
    assert (seen, total.tolist()) == ([W[0].item()], W.tolist())


def test_a_traced_module_can_be_copied_pickled_traced_again_and_compiled():
    op = of.register_op("Fx>Double").input("x: float[...]").output("y: float[...]")
    op.kernel(lambda x: x * 2)
    traced = symbolic_trace(lambda x: of.ops.neg(op(x)))
    for again in (
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        symbolic_trace,
        torch_compile,
    ):
        torch.testing.assert_close(again(traced)(X), X * -2)


def test_what_no_graph_can_hold_is_refused_while_tracing():
    op = pointwise(lambda x, *, table: x, "table: tensor")
    with raises(of.ValidationError, "My", "attr table", "nested lists"):
        symbolic_trace(lambda x: op(x, np.ones(2)))
    with raises(of.ValidationError, "Affine", "no value was given for input 'w"):
        symbolic_trace(lambda x: affine()(x))
