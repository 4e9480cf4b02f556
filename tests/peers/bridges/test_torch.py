import copy
import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import bridged_ops
import opforge as of
from bridged_ops import pointwise, rms_norm
from declaring import declare, raises
from framework_modes import torch_compile
from opforge.bridges import to_torch
from torch_models import Norm, reference, tensor

either_gradient = pytest.mark.parametrize("gradient", ["kernel", "ops"])


def test_the_schema_follows_the_declaration():
    op = declare(
        name="Ns>Schema",
        attrs=["N: int", "T: type", "eps: float = 1", "from: list(int)", "out: type"],
        inputs=["state: Ref(T)", "xs: N * T"],
        outputs=["y: out", "z: T"],
    )
    assert str(to_torch(op).overload._schema) == (
        "opforge::Ns_Schema(Tensor(a0!) state, Tensor[] xs, SymInt[] from_, ScalarType out, "
        "float? eps=None) -> (Tensor, Tensor)"
    )
    assert to_torch(op) is to_torch(op)
    assert to_torch(op).overload is torch.ops.opforge.Ns_Schema.default


@either_gradient
def test_opcheck(gradient):
    args = tensor(3, 4, requires_grad=True), tensor(4, requires_grad=True)
    report = torch.library.opcheck(to_torch(rms_norm(gradient)), args, {"eps": 0.5})
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (bridged_ops.statistics(), ([tensor(3, requires_grad=True), tensor(3, seed=1)],)),
        (bridged_ops.accumulate(), (tensor(3), tensor(3, seed=1))),
        (bridged_ops.positives(), (tensor(9),)),
        (pointwise(lambda x: x), (tensor(2, 3).T,)),
        (pointwise(lambda x: x + x), (tensor(0, 3),)),
    ],
)
def test_opcheck_on_other_kinds_of_op(op, args):
    assert set(torch.library.opcheck(to_torch(op), args).values()) == {"SUCCESS"}


def test_gradcheck():
    args = [tensor(*shape, dtype=float, requires_grad=True) for shape in [(2, 3), (3,)]]
    assert torch.autograd.gradcheck(rms_norm("kernel"), args, check_batched_grad=True)
    assert torch.autograd.gradcheck(rms_norm("ops"), args, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(rms_norm("ops"), args, check_fwd_over_rev=True)


def test_the_registered_op_checks_its_arguments_too():
    overload = to_torch(rms_norm()).overload
    x, w = tensor(3, 4), tensor(4)
    assert_close(overload(x, w), reference(x, w))
    assert_close(grad(lambda x: overload(x, w).sum())(x), grad(lambda x: reference(x, w).sum())(x))
    with raises(of.ValidationError, "RmsNorm: attr eps is -1.0, but must be > 0"):
        overload(x, w, eps=-1.0)


def test_a_repeated_call_checks_as_much_as_the_first():
    op, x = (
        pointwise(lambda x, *, by: np.copysign(x, by), "by: float", "axis: int = 0"),
        torch.ones(1),
    )
    assert [op(x, by).item() for by in (0.0, -0.0, 0.0)] == [1, -1, 1]
    op(x, 1.0, axis=1)
    with raises(of.ValidationError, "attr axis is True"):
        op(x, 1.0, axis=True)
    with raises(of.ValidationError, "input x: sparse"):
        op(x.to_sparse(), 1.0, axis=1)
    results = iter([np.ones(1, np.float32), np.ones(1), np.ones(2, np.float32)])
    op.kernel(lambda x: next(results), replace=True)
    op(x, 1.0)
    for fault in ("returned float64", "returned shape [2]"):
        with raises(of.KernelError, fault):
            op(x, 1.0)


def test_a_kernel_may_use_autograd_itself():
    def slope(x):
        x = torch.tensor(x, requires_grad=True)
        with torch.enable_grad():
            return torch.autograd.grad((x**3).sum(), x)[0].numpy()

    op, x = pointwise(slope), torch.tensor([2.0], requires_grad=True)
    op.gradient_kernel(lambda ctx, dy: slope(ctx.inputs[0]) * dy)
    for _ in range(2):
        assert op(x.detach()) == op(x) == torch.autograd.grad(op(x), x)[0] == 12


def test_a_kernel_runs_outside_any_graph():
    with of.Graph() as graph:
        y = pointwise(lambda x: of.ops.neg(x))(torch.ones(1))
    assert (y.tolist(), graph.nodes) == ([-1], ())


@either_gradient
def test_func_grad_and_per_sample_gradients(gradient):
    op, x, w = rms_norm(gradient), tensor(5, 3, 4), tensor(4)

    def transforms(function):
        def loss(w, x):
            return function(x, w).sin().sum()

        per_sample = vmap(grad(loss, (0, 1)), (None, 0))(w, x)
        through_map = grad(lambda w: vmap(loss, (None, 1))(w, x).sum())(w)
        return grad(loss)(w, x), per_sample, through_map, jacrev(function)(x[0], w)

    assert_close(transforms(op), transforms(reference))


def test_forward_mode_is_right_if_the_gradient_is_made_of_ops():
    op, x, w = rms_norm("ops"), tensor(3, dtype=float), tensor(3, seed=1, dtype=float)

    def transforms(function):
        def loss(x):
            return function(x, w).sin().sum()

        return jvp(function, (x, w), (w, x)), hessian(loss)(x), jacfwd(jacfwd(loss))(x)

    expected = transforms(lambda x, w: x * torch.rsqrt((x * x).mean() + 1e-6) * w)
    assert_close(transforms(op), expected)


def test_forward_mode_is_otherwise_an_error_and_not_zero():
    op, x, w = rms_norm("kernel"), tensor(3, 4), tensor(4)
    with raises(of.DispatchError, "RmsNorm has no forward-mode derivative"):
        jvp(lambda x: op(x, w), (x,), (x,))
    with forward_ad.dual_level(), raises(of.DispatchError, "no forward-mode derivative"):
        op(forward_ad.make_dual(x, x), w)
    opaque = pointwise(lambda x: x)
    opaque.gradient(lambda ctx, dy: of.ops.stop_gradient(dy))
    with raises(of.DispatchError, "no forward-mode derivative"):
        jvp(opaque, (x,), (x,))


def test_vmap_of_a_batched_op_is_one_call():
    calls = []
    op, x, w = rms_norm(calls=calls), tensor(3, 5, 2, 4), tensor(4)
    assert_close(vmap(vmap(op, (1, None)), (1, None))(x, w), reference(x.movedim(0, 2), w))
    assert calls == [(5, 2, 3, 4)]


def test_vmap_lines_up_batches_of_different_ranks():
    x, y = tensor(5, 4), tensor(2, 3, 4)
    assert_close(vmap(of.ops.sub, (0, None))(x, y), x[:, None, None] - y)


def test_vmap_checks_the_shapes_of_one_element():
    with raises(of.ValidationError, "RmsNorm: input x has shape [], but must be [..., d]"):
        vmap(rms_norm(), (0, None))(tensor(4), tensor(4))


@pytest.mark.parametrize("size", [0, 3])
def test_any_other_vmap_loops(size):
    x, ws = tensor(2, 4), tensor(size, 4)
    assert_close(vmap(rms_norm(), (None, 0))(x, ws), reference(x, torch.ones(4)) * ws[:, None])
    result = vmap(lambda w: bridged_ops.statistics()([w, x[0]]))(ws)
    assert_close(result.squares, [ws * ws, (x[0] * x[0]).expand(size, 4)])
    assert_close(result.count, torch.full([size], 8, dtype=torch.int32))


def test_a_ref_input_is_written_to():
    op, total = bridged_ops.accumulate(), torch.zeros(2, 3)
    op(total[:, 0], [1, 2])
    torch_compile(op)(total[1], torch.ones(3))
    vmap(lambda row: op(row, [1, 1, 1]) or row)(total)
    assert total.tolist() == [[2, 1, 1], [4, 2, 2]]


def test_autograd_notices_a_write_to_a_ref():
    w, scale = tensor(3, requires_grad=True), torch.ones(3)
    y = (w * scale).sum()
    bridged_ops.accumulate()(scale, torch.ones(3))
    with raises(RuntimeError, "modified by an inplace operation"):
        y.backward()


def test_refs_that_cannot_be_written_to():
    op, x, w = bridged_ops.accumulate(), torch.ones(3), torch.nn.Parameter(torch.ones(3))
    for total in (np.zeros(3, np.float32), torch.zeros(1).expand(3)):
        with raises(of.ValidationError, "input total is a Ref, so it must be a CPU tensor"):
            op(total, x)
    for args in ((w, x), (x, w)):
        with raises(of.ValidationError, "cannot be differentiated", "torch.no_grad()"):
            op(*args)
    with raises(of.ValidationError, "vmap must map over it too"):
        vmap(lambda row: op(x, row) or row)(torch.ones(2, 3))
    with torch.no_grad():
        op(w, x)
    assert (x.tolist(), w.tolist()) == ([1, 1, 1], [2, 2, 2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_100_megabytes_cross_without_a_copy(dtype):
    addresses = []

    def kernel(x):
        y = np.empty_like(x)
        addresses.extend(array.ctypes.data for array in (x, y))
        return y

    op, x = pointwise(kernel), torch.empty(10**8 // dtype.itemsize, dtype=dtype, requires_grad=True)
    tracemalloc.start()
    y = op(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert addresses == [x.data_ptr(), y.data_ptr()]
    assert peak < 1.1 * 10**8


def test_a_result_never_shares_memory_with_an_input():
    x, array = torch.zeros(3), np.zeros(3, np.float32)
    identity = pointwise(lambda x: x)
    twins = declare(inputs=["x: float[n]"], outputs=["y: float[n]", "z: float[n]"])
    twins.kernel(lambda x: (x.copy(),) * 2)
    for _ in range(2):
        identity(x).add_(1)
        to_torch(identity)(array).add_(1)
        y, z = twins(x)
        y.add_(1)
        assert not any(values.any() for values in (x, array, z))


def test_lazy_views_are_read_as_their_values():
    identity, z = pointwise(lambda x: x), torch.tensor([1 + 2j])
    assert identity(z.conj()).tolist() == [1 - 2j]
    assert identity(z.conj().imag).tolist() == [-2]


def test_meta_tensors_and_inference_mode():
    op = rms_norm()
    y = op(torch.empty(3, 4, device="meta"), [1, 2, 3, 4])
    assert (y.shape, y.device.type) == ((3, 4), "meta")
    with torch.inference_mode():
        assert_close(Norm(op)(tensor(3, 4)), reference(tensor(3, 4), tensor(4), 0.25))


def test_torchs_dtypes_are_attr_values():
    assert of.ops.cast(tensor(2), torch.float16).dtype == torch.float16
    assert to_torch(of.ops.fill)(torch.Size([2]), 1.5).tolist() == [1.5, 1.5]


def test_what_pytorch_cannot_hold():
    with raises(of.ValidationError, "input x: sparse and nested tensors are not supported"):
        pointwise(lambda x: x)(torch.eye(2).to_sparse())
    op = declare(inputs=["x: float"], outputs=["text: string"])
    op.kernel(lambda x: "text")
    with raises(of.ValidationError, "My: PyTorch has no tensors of type string"):
        op(tensor(2))


def test_a_module_with_the_native_op_can_be_copied():
    model = Norm(to_torch(of.ops.relu))
    assert copy.deepcopy(model).op is pickle.loads(pickle.dumps(model)).op is model.op


def test_a_name_spells_out_its_label_whatever_is_used_first():
    op = declare(name="Labelled", inputs=["x: float[n]"], outputs=["y: float[n]"])
    names = {"fast": "__fast", "fast_2": "__fast_x5f_2", "a b": "__a_x20_b", "": ""}
    for factor, (label, suffix) in enumerate(names.items()):
        op.kernel(label=label)(lambda x, *, factor=factor: x * factor)
        assert to_torch(op, label=label).overload.name() == f"opforge::Labelled{suffix}"
    assert torch.ops.opforge.Labelled__a_x20_b(torch.ones(1)) == 2


def times_a_counter():
    counter = itertools.count(1)
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"]).stateful()
    op.kernel(lambda x: x * next(counter))
    op.gradient(lambda ctx, dy: dy * ctx.outputs[0] / ctx.inputs[0])
    return op


def test_vmap_of_a_stateful_op_honours_randomness_or_refuses():
    op, x, one = times_a_counter(), torch.ones(2), torch.ones(())
    assert vmap(op, randomness="different")(x).tolist() == [1, 2]
    assert vmap(lambda x: x * op(one), randomness="same")(x).tolist() == [3, 3]
    assert vmap(grad(op), randomness="different")(x).tolist() == [4, 5]
    nested = vmap(vmap(op, randomness="different"), randomness="different")
    assert sorted(nested(torch.ones(2, 2)).flatten().tolist()) == [6, 7, 8, 9]
    for randomness in ("error", "same"):
        with raises(of.ValidationError, "My: the op is stateful", "needs randomness='different'"):
            vmap(op, randomness=randomness)(x)
    for randomness in ("error", "different"):
        with raises(of.ValidationError, "no input mapped", "needs randomness='same'"):
            vmap(lambda x: x * op(one), randomness=randomness)(x)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_does_not_run_a_stateful_op_again(use_reentrant):
    op, x = times_a_counter(), torch.ones((), requires_grad=True)
    checkpoint(torch.square, op(x), use_reentrant=use_reentrant).backward()
    assert x.grad == 2
    y = checkpoint(op, x, use_reentrant=use_reentrant)
    with raises(of.ValidationError, "My: the op is stateful", "outside the checkpointed function"):
        y.backward()
