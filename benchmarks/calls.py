"""The calls that people make, on 2 x 2 float32 inputs and with every check on, against PyTorch."""

import itertools
import sys

import numpy as np
import torch
from _timing import race, report, start

import opforge as of

A = np.float32([[1, -2], [3, 4]])
TIMING = {"number": 300, "rounds": 200}


def declare(name, inputs, outputs, kernel, *attrs):
    op = of.register_op(name).attr("T: {float, double}")
    for add, specs in ((op.attr, attrs), (op.input, inputs), (op.output, outputs)):
        for spec in specs:
            add(spec)
    op.kernel(kernel)
    return op


def double(x):
    return x + x


def double_in_torch(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(double(x.numpy()))


def accumulate(total, x):
    total += x


def add_or_double(x, bias):
    return x + (x if bias is None else bias)


def step(x, *, rate):
    return x * rate


def against(peer_name, peer, calls):
    """`calls` gives, for each row, the call and its right result."""
    for call, expected in calls.values():
        np.testing.assert_equal(np.asarray(call()), expected)
    *ours, theirs = race(*(call for call, _ in calls.values()), peer, **TIMING)
    for work, seconds in zip(calls, ours, strict=True):
        report(f"{work} / {peer_name}", seconds, theirs)


def eager_calls():
    peer = torch.library.custom_op("calls::double", double_in_torch, mutates_args=())
    two = declare("Two", ["x: T[...]"], ["y: T[...]", "z: T[...]"], lambda x: (x + x, x * x))
    scale = declare("Scale", ["x: T[...]", "by: T[]"], ["y: T[...]"], lambda x, by: x * by)
    total = declare("Total", ["xs: N * T[...]"], ["y: T[...]"], lambda xs: xs[0] + xs[1], "N: int")
    add_to = declare("AddTo", ["total: Ref(T[...])", "x: T[...]"], [], accumulate)
    biased = declare("Biased", ["x: T[..., d]", "bias: T[d]?"], ["y: T[..., d]"], add_or_double)
    tensor, torch_tensor, ops, state = of.Tensor(A), torch.from_numpy(A), of.ops, A.copy()
    calls = {
        "Two outputs": (lambda: two(A), [A + A, A * A]),
        "A literal": (lambda: scale(A, 2), A * 2),
        "A list arg": (lambda: total([A, A]), A + A),
        "A Ref": (lambda: add_to(state, A), None),
        "An input left out": (lambda: biased(A), A + A),
        "tensor * 2": (lambda: tensor * 2, A * 2),
        "sum(a, 0)": (lambda: ops.sum(A, 0), A.sum(0)),
        "reshape(a, [4])": (lambda: ops.reshape(A, [4]), A.ravel()),
        "concat_v2([a, a], 0)": (lambda: ops.concat_v2([A, A], 0), np.concatenate([A, A])),
    }
    against("custom_op", lambda: peer(torch_tensor), calls)


def changing_attrs():
    """A learning rate, which never has the same value twice."""

    def step_in_torch(x: torch.Tensor, rate: float) -> torch.Tensor:
        return torch.from_numpy(step(x.numpy(), rate=rate))

    peer = torch.library.custom_op("calls::step", step_in_torch, mutates_args=())
    peer.register_autograd(lambda ctx, dy: (dy, None))
    op = declare("Step", ["x: T[...]"], ["y: T[...]"], step, "rate: float > 0")
    op.gradient_kernel(lambda ctx, dy, *, rate: dy * rate)
    x, rates = torch.from_numpy(A), (1 + n * 1e-15 for n in itertools.count())
    calls = {
        "A new float attr": (lambda: op(A, next(rates)), A),
        "A new float attr, on PyTorch tensors": (lambda: op(x, next(rates)), A),
    }
    against("custom_op", lambda: peer(x, next(rates)), calls)
    v = x.clone().requires_grad_()
    recorded = {"A new float attr, under autograd": (lambda: op(v, next(rates)).detach(), A)}
    against("custom_op", lambda: peer(v, next(rates)).detach(), recorded)

    before = sys.getallocatedblocks()
    for _ in range(1_000_000):
        op(A, next(rates))
    print(f"A million values leave {sys.getallocatedblocks() - before} more blocks of memory")


def torch_calls():
    library = torch.library.Library("calls", "FRAGMENT")
    library.define("plain(Tensor x) -> Tensor")
    library.impl("plain", double_in_torch, "CPU")
    op, peer = declare("Double", ["x: T[...]"], ["y: T[...]"], double), torch.ops.calls.plain
    x = torch.from_numpy(A)
    against("define and impl", lambda: peer(x), {"PyTorch tensors": (lambda: op(x), A + A)})


def gradients():
    v, gradient = torch.tensor(A, requires_grad=True), of.grad(lambda v: of.ops.relu(v * v))
    against(
        "torch.autograd.grad",
        lambda: torch.autograd.grad(torch.relu(v * v).sum(), v),
        {"of.grad of relu(v * v)": (lambda: gradient(A), 2 * A)},
    )


if __name__ == "__main__":
    start()
    for benchmark in (eager_calls, changing_attrs, torch_calls, gradients):
        benchmark()
