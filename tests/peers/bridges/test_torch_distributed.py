"""DDP, FSDP and DTensor on two ranks, against built-in ops on whole tensors."""

import itertools
from contextlib import nullcontext

import numpy as np
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.experimental import implicit_replication
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import opforge as of
from bridged_ops import KINDS, affine, exp, normal, positives, statistics
from declaring import declare, raises
from opforge.bridges import to_torch
from opforge.releases import is_at_least
from two_ranks import TwoRanks

on_two_ranks = TwoRanks(__file__)
WHOLE = Replicate()


def built_in(x, w):
    return x.tanh() * w


def leaf(*shape, seed=0):
    return torch.tensor(normal(*shape, seed=seed), requires_grad=True)


def spread(tensor, mesh, *placements):
    return distribute_tensor(tensor.detach(), mesh, placements).requires_grad_(tensor.requires_grad)


def results(function, *inputs):
    """The value and the gradients, as whole tensors."""
    y = function(*inputs)
    found = [y, *torch.autograd.grad((y * y).sum(), inputs)]
    return [x.full_tensor() if isinstance(x, DTensor) else x for x in found]


def compare(ours, theirs, mesh, *pairs):
    inputs = [spread(tensor, mesh, *placements) for tensor, *placements in pairs]
    assert_close(results(ours, *inputs), results(theirs, *[pair[0] for pair in pairs]))


@on_two_ranks
def test_every_placement_gives_the_values_and_gradients_of_the_whole(mesh):
    x, w = leaf(3, 5, 4), leaf(4)
    for kind, batched in [*itertools.product(KINDS, [True]), ("numpy", False)]:
        op = affine(kind, batched=batched)
        for of_x, of_w in itertools.product([WHOLE, *map(Shard, range(3))], [WHOLE, Shard(0)]):
            compare(op, built_in, mesh, (x, of_x), (w, of_w))


@on_two_ranks
def test_a_batched_op_runs_on_shards_and_nothing_is_sent(mesh):
    for kind in "numpy", "torch", "array_api", "rule":
        calls = []
        x, w = spread(leaf(2, 6, 4), mesh, Shard(1)), spread(leaf(4), mesh, WHOLE)
        with CommDebugMode() as sent:
            y = affine(kind, calls)(x, w)
            dx, dw = torch.autograd.grad(y, [x, w], y.detach())
        assert (set(calls), sent.get_total_counts()) == ({(2, 3, 4)}, 0)
        assert [t.placements for t in (y, dx, dw)] == [(Shard(1),), (Shard(1),), (Partial(),)]


@on_two_ranks
def test_any_other_op_runs_replicated(mesh):
    calls = []
    y = affine("numpy", calls, batched=False)(spread(leaf(6, 4), mesh, Shard(0)), normal(4))
    assert (calls, y.placements) == ([(6, 4)], (WHOLE,))
    x = torch.tensor([1.0, -2, 3, 4])
    assert positives()(spread(x, mesh, Shard(0))).full_tensor().tolist() == [1, 3, 4]
    op = statistics()
    compare(
        lambda a, b: (lambda y: y.squares[1] * y.total)(op([a, b])),
        lambda a, b: b * b * (a.sum() + b.sum()),
        *(mesh, (leaf(4), Shard(0)), (leaf(4, seed=1), WHOLE)),
    )


@on_two_ranks
def test_broadcast_inputs_and_shards_of_one_row(mesh):
    op = declare(inputs=["a: float[..., d]", "b: float[..., d]"], outputs=["y: float[..., d]"])
    op.batched().kernel(lambda a, b: a * b)
    op.gradient_kernel(lambda ctx, dy: (dy * ctx.inputs[1], dy * ctx.inputs[0]))
    for a, b in [
        ((2, 3, 4), (1, 3, 4)),
        ((2, 1, 4), (3, 4)),
        ((1, 4), (5, 1, 4)),
        ((2, 4), (2, 4)),
    ]:
        for of_a, of_b in itertools.product([WHOLE, Shard(0), Shard(1)], repeat=2):
            compare(op, torch.mul, mesh, (leaf(*a), of_a), (leaf(*b, seed=1), of_b))


@on_two_ranks
def test_a_partial_input_is_summed_first(mesh):
    def after_product(function):
        return lambda a, b, w: function(a @ b, w)

    inputs = (leaf(3, 4), Shard(1)), (leaf(4, 5), Shard(0)), (leaf(5), WHOLE)
    compare(after_product(affine()), after_product(built_in), mesh, *inputs)


@on_two_ranks
def test_a_mesh_of_two_axes(mesh):
    for shape in (2, 1), (1, 2):
        grid = init_device_mesh("cpu", shape)
        for of_x in (Shard(0), Shard(1)), (Shard(0), Shard(0)), (Shard(2), Shard(0)):
            compare(affine(), built_in, grid, (leaf(3, 4, 4), *of_x), (leaf(4), WHOLE, Shard(0)))


@on_two_ranks
def test_higher_derivatives(mesh):
    def slope(function):
        def of_inputs(x, w):
            dx, dw = torch.autograd.grad(function(x, w).square().sum(), [x, w], create_graph=True)
            return dx * dw

        return of_inputs

    x, w = leaf(4, 2).double(), leaf(2).double()
    for kind, order in itertools.product(["array_api", "rule"], [slope, lambda f: slope(slope(f))]):
        for of_x, of_w in (Shard(0), WHOLE), (Shard(0), Shard(0)), (Shard(1), WHOLE):
            compare(order(affine(kind)), order(built_in), mesh, (x, of_x), (w, of_w))


@on_two_ranks
def test_compiled_and_through_the_overload(mesh):
    for kind in "numpy", "array_api", "rule":
        op = affine(kind)
        compiled = torch.compile(lambda x, w, op=op: op(x, w), backend="aot_eager", fullgraph=True)
        for function in compiled, to_torch(op).overload:
            compare(function, built_in, mesh, (leaf(4, 3), Shard(0)), (leaf(3), WHOLE))


@on_two_ranks
def test_a_checkpoint_and_a_change_in_place(mesh):
    def transformed(f):
        return lambda x, w: f(x, w).mul_(2), lambda x, w: checkpoint(f, x, w, use_reentrant=False)

    op = affine("rule", saves=("x", "w"))
    for ours, theirs in zip(transformed(op), transformed(built_in), strict=True):
        compare(ours, theirs, mesh, (leaf(4, 3), Shard(0)), (leaf(3), WHOLE))


@on_two_ranks
def test_a_change_in_place_to_a_saved_value_gives_no_wrong_gradient(mesh):
    traced = declare(inputs=["x: float[...]"], outputs=["y: float[...]"]).batched()
    traced.kernel(lambda x, xp: xp.exp(x), library="array_api")
    for op in exp(), traced:
        inputs = leaf(4), Shard(0)
        compare(lambda x, op=op: op(x).add_(1), lambda x: x.exp() + 1, mesh, inputs)
    for kind in "numpy", "array_api":
        x, w = spread(leaf(4, 3).detach(), mesh, Shard(0)), spread(leaf(3), mesh, WHOLE)
        y = affine(kind)(x, w)
        x += 1
        with raises(RuntimeError, "modified by an inplace operation"):
            y.sum().backward()


@on_two_ranks
def test_torch_func(mesh):
    def slope(f):
        return lambda x, w: torch.func.grad(lambda x: f(x, w).square().sum())(x)

    too_old = raises(of.OpForgeError, "Affine", "needs torch 2.13", torch.__version__)
    with nullcontext() if is_at_least("torch", "2.13") else too_old:
        inputs = (leaf(4, 3), Shard(0)), (leaf(3), WHOLE)
        compare(slope(affine("rule")), slope(built_in), mesh, *inputs)


@on_two_ranks
def test_autocast_inference_mode_and_layout(mesh):
    x, w = leaf(4, 3, 2, 5).detach().contiguous(memory_format=torch.channels_last), leaf(5).detach()
    shards = DTensor.from_local(x.chunk(2)[mesh.get_rank()].bfloat16(), mesh, [Shard(0)])
    with torch.inference_mode(), torch.autocast("cpu"):
        y = affine()(shards, spread(w, mesh, WHOLE))
    assert (y.stride(), y.to_local().stride()) == (x.stride(), x.stride())
    assert_close(y.full_tensor(), built_in(x.bfloat16().float(), w))


@on_two_ranks
def test_standard_ops_take_axes_and_literals(mesh):
    compare(
        lambda x: of.ops.sum(of.ops.mul(of.ops.softmax(x), 3), 0),
        lambda x: (x.softmax(-1) * 3).sum(0),
        *(mesh, (leaf(4, 3), Shard(0))),
    )


@on_two_ranks
def test_a_plain_tensor_is_taken_only_where_built_in_ops_take_it(mesh):
    x, w = leaf(4, 3).detach(), leaf(3).detach()
    shards = spread(x, mesh, Shard(0))
    with raises(of.ValidationError, "Affine", "input w is a plain tensor"):
        affine()(shards, w)
    with implicit_replication():
        assert_close(affine()(shards, w).full_tensor(), built_in(x, w))
    assert_close(of.ops.mul(shards, w[0]).full_tensor(), x * w[0])
    with raises(of.ValidationError, "Affine", "input w is on another device mesh"):
        affine()(shards, spread(w, init_device_mesh("cpu", (2, 1)), WHOLE, WHOLE))


@on_two_ranks
def test_a_surrogate_gradient_sees_the_whole_batch(mesh):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]"]).batched().surrogate_gradient()
    op.kernel(lambda x: x)
    op.gradient_kernel(lambda ctx, dy: dy / np.linalg.norm(dy))
    compare(op, op, mesh, (leaf(4, 3), Shard(0)))


@on_two_ranks
def test_the_ranks_agree_on_an_op_with_state(mesh):
    op = declare(inputs=["x: float[...]"], outputs=["y: float[...]", "kept: bool[...]"]).stateful()
    random = np.random.default_rng(mesh.get_rank())
    op.batched().kernel(lambda x: (x * (kept := random.random(x.shape) < 0.5), kept))
    op.gradient_kernel(lambda ctx, dy, _: dy * ctx.outputs[1])
    kept, x = torch.tensor(np.random.default_rng(0).random(20) < 0.5), leaf(20)
    y, mask = op(shards := spread(x, mesh, Shard(0)))
    (dx,) = torch.autograd.grad(y.sum(), shards)
    assert_close([t.full_tensor() for t in (y, mask, dx)], [x * kept, kept, kept.float()])


@on_two_ranks
def test_a_batched_op_writes_to_the_shards_of_a_ref(mesh):
    def step(batched):
        op = declare(inputs=["w: Ref(float[...])", "g: float[...]", "rate: float[]"])
        if batched:
            op.batched()

        @op.kernel
        def descend(w, g, rate):
            w -= rate * g

        return op

    w, g = leaf(5, 2), leaf(5, 2, seed=1).detach()
    shards = spread(w, mesh, Shard(0))
    stale = shards.square().sum()
    with torch.no_grad():
        step(batched=True)(shards, spread(g, mesh, WHOLE), 0.5)
        with raises(of.ValidationError, "My", "input w is a Ref", ".batched()"):
            step(batched=False)(shards, spread(g, mesh, WHOLE), 0.5)
        step(batched=True)(whole := spread(w.clone(), mesh, WHOLE), spread(g, mesh, Shard(0)), 0.5)
    assert_close([shards.full_tensor(), whole.full_tensor()], [w - 0.5 * g] * 2)
    with raises(RuntimeError, "modified by an inplace operation"):
        stale.backward()


class Net(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.linear, self.w = (
            function,
            torch.nn.Linear(4, 4),
            torch.nn.Parameter(leaf(4)),
        )

    def forward(self, x):
        return self.function(self.linear(x), self.w)


@on_two_ranks
def test_ddp_and_fsdp_train_as_with_built_in_ops(mesh):
    def trained(function, wrap):
        net = wrap(torch.nn.Sequential(Net(function), Net(function)))
        optimiser = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(2):
            optimiser.zero_grad()
            net(leaf(3, 4, seed=2 * step + mesh.get_rank())).square().sum().backward()
            optimiser.step()
        return [x.full_tensor() if isinstance(x, DTensor) else x for x in net.parameters()]

    def fsdp(net):
        fully_shard(net[0], mesh=mesh, reshard_after_forward=True)
        return fully_shard(net, mesh=mesh)

    for wrap in torch.nn.parallel.DistributedDataParallel, fsdp:
        expected = trained(built_in, wrap)
        for kind in KINDS:
            assert_close(trained(affine(kind), wrap), expected)
