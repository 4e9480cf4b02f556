import io
import math

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.func import hessian, jvp
from torch.testing import assert_close

import bridged_ops
import opforge as of
from bridged_ops import pointwise, rms_norm
from declaring import declare, raises
from framework_modes import torch_compile
from opforge.bridges import to_torch
from opforge.releases import is_at_least
from torch_models import Norm, reference, tensor

either_gradient = pytest.mark.parametrize("gradient", ["kernel", "ops"])
# As for `nonzero`, `fullgraph=True` does not imply this in old releases.
capturing_data_sizes = torch._dynamo.config.patch(
    capture_dynamic_output_shape_ops=not is_at_least("torch", "2.13")
)


@either_gradient
def test_one_compilation_serves_every_size(gradient):
    model, counter = Norm(rms_norm(gradient)), CompileCounterWithBackend("aot_eager")
    compiled = torch_compile(model, backend=counter, dynamic=True)
    compiled(tensor(2, 3, 4))
    counter.frame_count = 0
    for shape in [(5, 7, 4), (8, 9, 4)]:
        y, expected = compiled(tensor(*shape)), reference(tensor(*shape), model.weight, 0.25)
        assert_close(y, expected)
        assert_close(*(torch.autograd.grad(z.sum(), model.weight) for z in (y, expected)))
    assert counter.frame_count == 0
    model.eps = 4.0
    assert_close(compiled(tensor(5, 7, 4)), reference(tensor(5, 7, 4), model.weight, 4.0))


def halves(shape_fn):
    op = declare(inputs=["x: float[n]"], outputs=["y: float"]).shape_fn(shape_fn)
    op.kernel(lambda x: x[::2])
    return op


@pytest.mark.parametrize(
    ("shape_fn", "compilations"),
    [
        (lambda x: [(x[0] + 1) // 2], 1),
        (lambda x: [math.ceil(x[0] / 2)], 1),
        (lambda x: [{5: 3, 8: 4, 11: 6}[x[0]]], 3),
    ],
)
def test_a_shape_function_calculates_with_symbols_if_it_can(shape_fn, compilations):
    op, counter = halves(shape_fn), CompileCounterWithBackend("aot_eager")
    compiled = torch_compile(lambda x: op(x) + x[::2], backend=counter, dynamic=True)
    for size in (5, 8, 11):
        assert_close(compiled(tensor(size)), 2 * tensor(size)[::2])
    assert counter.frame_count == compilations


def test_sizes_as_attrs_and_literals_under_dynamic_shapes():
    op = pointwise(lambda x, *, n: x + n, "n: int")
    compiled = torch_compile(
        lambda x: of.ops.reshape(op(x, x.shape[0]), [x.shape[1], -1]), dynamic=True
    )
    for shape in [(2, 3), (4, 5)]:
        assert_close(compiled(tensor(*shape)), (tensor(*shape) + shape[0]).reshape(shape[1], -1))


def test_a_dynamic_shape_that_does_not_fit_is_described_in_numbers():
    with raises(Exception, "RmsNorm: d is 4 in x but 5 in w"):
        torch_compile(rms_norm(), dynamic=True)(tensor(3, 4), tensor(5))


@capturing_data_sizes
def test_a_size_that_depends_on_data():
    positives, exp, x = bridged_ops.positives(), bridged_ops.exp(), tensor(9)
    assert_close(torch_compile(lambda x: exp(positives(x)) * 2)(x), x[x > 0].exp() * 2)


@capturing_data_sizes
def test_an_output_of_unknown_rank_cannot_be_compiled():
    op = declare(inputs=["x: float"], outputs=["y: float"])
    with raises(Exception, "the rank of output y is unknown", "write T[...] in place of T on both"):
        torch_compile(op)(tensor(3))
    with raises(Exception, "Pass shape as plain numbers"):
        torch_compile(lambda x, shape: of.ops.reshape(x, shape[shape > 0]))(
            tensor(4), torch.tensor([2, 2])
        )


def test_inductor_with_a_transposed_result_a_ref_and_a_gradient():
    norm, accumulate = rms_norm("ops"), bridged_ops.accumulate()
    transposed = pointwise(lambda x: np.asfortranarray(x))

    def function(x, w, total):
        accumulate(total, w.detach())
        return transposed(x) * 2 + norm(x, w)

    compiled = torch_compile(function, backend="inductor", dynamic=True)
    w, total = tensor(4, requires_grad=True), torch.zeros(4)
    for x in (tensor(3, 4), tensor(6, 4)):
        y, expected = compiled(x, w, total), x * 2 + reference(x, w)
        assert_close(y, expected)
        assert_close(*(torch.autograd.grad(z.sum(), w) for z in (y, expected)))
    assert_close(total, 2 * w.detach())


def test_a_compiled_function_follows_a_new_declaration():
    compiled = torch_compile(lambda x: of.ops.shift(x))
    for step in np.float32([1, 2]):
        op = of.register_op("Shift").input("x: float[...]").output("y: float[...]")
        op.kernel(lambda x, step=step: x + step)
        assert_close(compiled(torch.zeros(2)), torch.full([2], step))


def test_a_compiled_function_follows_a_new_gradient():
    op, x = pointwise(lambda x: x), torch.zeros(1, requires_grad=True)
    compiled = torch_compile(lambda x: op(x))
    registrars = (
        op.gradient_kernel,
        op.gradient_kernel,
        op.gradient,
        op.gradient,
        op.gradient_kernel,
    )
    for slope, register in enumerate(registrars):
        register(lambda ctx, dy, slope=slope: dy * slope)
        assert torch.autograd.grad(compiled(x), x) == (slope,)


def test_to_torch_inside_a_compiled_function():
    compiled = torch_compile(lambda op, x: to_torch(op)(x) + to_torch(op, label="ten")([1.0]))
    for step in (1, 2):
        op = pointwise(lambda x, step=step: x + step)
        op.kernel(lambda x, step=step: x * step * 10, label="ten")
        assert compiled(op, torch.zeros(1)).tolist() == [11 * step]


def test_a_compiled_function_tells_ops_apart():
    compiled, x = torch_compile(lambda op, x: op(x)), tensor(3)
    for op in (of.ops.neg, of.ops.abs, to_torch(of.ops.neg), to_torch(of.ops.abs)):
        assert_close(compiled(op, x), op(x))


@pytest.mark.needs(torch="2.13")
def test_a_handle_can_be_given_to_a_transform_that_is_compiled():
    op, x = bridged_ops.exp(), tensor(3)
    for function in (op, to_torch(op)):
        assert_close(torch_compile(torch.vmap(function))(x), x.exp())


def test_calls_around_a_graph_break():
    op, x, w = rms_norm(), tensor(3, 4), tensor(4)
    overload, labelled = to_torch(op).overload, op.using("")

    def function(x):
        for _ in range(2):  # a break in a loop leaves the whole frame to the interpreter
            torch._dynamo.graph_break()
            x = labelled(overload(op(x, w), w), w)
        return x

    assert_close(torch_compile(function, fullgraph=False)(x), function(x))


def test_a_compiled_function_may_call_an_op_on_plain_data():
    def function(x):
        total = of.ops.add_v2(np.float32([1, 2]), 1)
        return x + 1, total

    _, total = torch_compile(function, fullgraph=False)(tensor(2))
    assert type(total) is np.ndarray
    assert total.tolist() == [2, 3]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.filterwarnings("ignore:The given buffer is not writable")  # 2.9 loads weights so
def test_export(strict):
    op = rms_norm()
    model, batch = Norm(op), {0: torch.export.Dim("batch")}
    program = torch.export.export(model, (tensor(3, 4),), dynamic_shapes=[batch], strict=strict)
    (node,) = (node for node in program.graph.nodes if node.target is to_torch(op).overload)
    call, _ = to_torch(op).schema.read(torch.fx.map_arg(node.args, lambda n: n.meta["val"]))
    assert (call.op, dict(call.binding.attrs)) == (op, {"T": "float32", "eps": 0.25})
    file = io.BytesIO()
    torch.export.save(program, file)
    assert_close(torch.export.load(file).module()(tensor(7, 4)), model(tensor(7, 4)))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_mode_inside_a_compiled_function(backend):
    op, x = bridged_ops.exp(), tensor(3)

    def with_duals(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x, torch.ones(3))
            return forward_ad.unpack_dual(op(dual) + dual).tangent

    def with_jvp(x):
        return jvp(lambda x: op(x) + x, (x,), (torch.ones(3),))[1]

    for function in (with_jvp, with_duals):
        assert_close(torch_compile(function, backend=backend)(x), x.exp() + 1)
    second = torch_compile(hessian(lambda x: (op(x) + x * x).sum()), backend=backend)(x)
    assert_close(second, torch.diag(x.exp() + 2))


def test_a_labelled_op_compiles_with_its_own_kernel():
    op = pointwise(lambda x: x + 1)
    op.kernel(lambda x: x + 10, label="ten")
    ten, x = op.using("ten"), torch.zeros(2)
    both = torch.compile(lambda x: ten(op(x)), fullgraph=True, backend="aot_eager")
    assert both(x).tolist() == [11, 11]
    assert torch.compile(ten, backend="aot_eager")(x).tolist() == [10, 10]
    assert torch.compile(lambda: ten([1.0]), backend="aot_eager")().tolist() == [11]
