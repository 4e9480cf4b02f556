"""Storage and layout, which FSDP, convolutions and CUDA graphs rely on."""

import contextlib

import numpy as np
import pytest
import torch

import opforge as of
from bridged_ops import KINDS, affine, counter, normal, pointwise, rms_norm
from declaring import declare, raises
from opforge.bridges import to_torch

every_kind = pytest.mark.parametrize("kind", KINDS)

LAYOUTS = {
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "permuted": lambda x: x.permute(3, 1, 0, 2),
    "with gaps": lambda x: x.transpose(1, 2)[::2],
    "expanded": lambda x: x[:1].expand(3, -1, -1, -1),
}
MODES = {
    "plain": contextlib.nullcontext,
    "no_grad": torch.no_grad,
    "inference": torch.inference_mode,
    "autocast": lambda: torch.autocast("cpu"),
}


def image(layout):
    return LAYOUTS[layout](torch.tensor(normal(4, 3, 2, 5)))


@every_kind
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("requires_grad", [False, True])
def test_inputs_results_and_gradients_stay_resizable(kind, dtype, requires_grad):
    x, w = (torch.ones(3, dtype=dtype, requires_grad=requires_grad) for _ in range(2))
    y = affine(kind)(x, w)
    gradients = torch.autograd.grad(y, [x, w], torch.ones_like(y)) if requires_grad else ()
    assert all(tensor.untyped_storage().resizable() for tensor in (x, w, y, *gradients))


def test_a_ref_and_an_axis_stay_resizable():
    op, x, axis = declare(inputs=["x: Ref(float)"]), torch.ones(2), torch.tensor([0])
    op.kernel(lambda x: x.fill(7))
    op(x)
    assert of.ops.sum(x, axis) == 14
    assert x.resize_(50)[:2].tolist() == [7, 7]
    assert axis.resize_(50)[0] == 0


def test_autograds_zeros_which_have_no_memory_are_read_as_zeros():
    x = torch.ones(3, requires_grad=True)
    (zeros,) = torch.autograd.grad(torch.sgn(x).sum(), x)
    assert pointwise(lambda x: x + 1)(zeros).tolist() == [1, 1, 1]
    assert pointwise(lambda x: x + 1)(torch._efficientzerotensor(3)).tolist() == [1, 1, 1]


@every_kind
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", ["plain", "inference"])
def test_a_result_is_laid_out_as_a_built_in_ops_is(kind, layout, mode):
    x = image(layout)
    w = torch.tensor(normal(x.shape[-1]))
    with MODES[mode]():
        torch.testing.assert_close(affine(kind)(x, w), x.tanh() * w, check_stride=True)


@pytest.mark.parametrize("options", [{}, {"contiguous": True}, {"library": "jax"}], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_fake_kernel_agrees_whatever_layout_the_kernel_gives(options, layout):
    op, x = declare(inputs=["x: float[...]"], outputs=["y: float[...]"]), image(layout)
    op.kernel(lambda x: x * 2, **options)
    torch.testing.assert_close(op(x), x * 2, check_stride=True)
    assert op(torch.empty_strided(x.shape, x.stride(), device="meta")).stride() == op(x).stride()


@pytest.mark.parametrize("kind", ["numpy", "torch", "rule"])
def test_channels_last_passes_through_compiled_code_and_its_gradient(kind):
    op, x, w = affine(kind), image("channels_last").requires_grad_(), torch.tensor(normal(5))

    def results(function):
        y = function(x)
        return y, *torch.autograd.grad(y, x, y.detach())

    # Inductor asserts the strides of each opaque result.
    backend = "inductor" if kind == "numpy" else "aot_eager"
    compiled = torch.compile(lambda x: op(x * 2, w), fullgraph=True, backend=backend)
    expected = results(lambda x: (x * 2).tanh() * w)
    torch.testing.assert_close(results(compiled), expected, check_stride=True)


def test_a_broadcast_input_gives_no_layout_and_another_pattern_is_row_major():
    op = declare(
        inputs=["a: float[..., d]", "x: float[..., d]"],
        outputs=["y: float[..., d]", "z: float[...]"],
    )
    op.kernel(lambda a, x: (a * x, (a * x).sum(-1)))
    x = image("channels_last")
    y, z = op(torch.ones(1, 3, 1, 5), x)
    assert (y.stride(), z.is_contiguous()) == (x.stride(), True)


def is_unsafe(op, label=""):
    return torch.Tag.cudagraph_unsafe in to_torch(op, label=label).overload.tags


def test_an_op_that_may_go_through_the_host_is_unsafe_for_cuda_graphs():
    some_types = rms_norm()
    some_types.kernel(lambda x, w: x, library="torch", T="float")
    on_cpu = rms_norm()
    on_cpu.kernel(lambda x, w: x, library="torch", device="cpu")
    stateful, _ = counter()
    stateful.kernel(lambda x: x, library="torch")
    ops = [affine(), affine().gradient_op, affine("decomposition"), some_types, on_cpu, stateful]
    assert list(map(is_unsafe, ops)) == [True] * len(ops)


def test_an_op_that_stays_on_the_gpu_is_safe():
    both = rms_norm()
    both.kernel(lambda x, w: x, device="cuda")
    both.kernel(lambda x, w: x, label="host")
    ops = [affine("torch"), affine("torch").gradient_op, affine("array_api"), both]
    assert list(map(is_unsafe, ops)) == [False] * len(ops)
    assert is_unsafe(both, "host")


@every_kind
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sparse_and_nested_inputs_are_refused_by_name(kind, mode):
    op, x, w = affine(kind), torch.eye(2), torch.ones(2)
    jagged = torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)
    with MODES[mode]():
        op(x, w)
        for bad in x.to_sparse(), x.to_sparse_csr(), torch.nested.nested_tensor([x, x]), jagged:
            with raises(of.ValidationError, "Affine", "input x: sparse and nested"):
                op(bad, w)
        with raises(of.ValidationError, "Affine", "input x: sparse and nested"):
            to_torch(op).overload(x.to_sparse(), w)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_sparse_input_is_refused_by_name_under_transforms():
    op, x, w = affine(), torch.eye(2).to_sparse(), torch.ones(2)
    for call in (
        lambda: torch.compile(lambda x: op(x, w), backend="eager")(x),
        lambda: torch.func.grad(lambda w: op(x, w).sum())(w),
        lambda: torch.vmap(lambda w: op(x, w))(torch.ones(3, 2)),
        lambda: op(x, np.ones(2, np.float32)),
    ):
        with raises(of.ValidationError, "Affine", "input x: sparse and nested"):
            call()
