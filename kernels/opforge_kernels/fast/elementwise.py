"""Elementwise programs, and the activations as programs of one line."""

import math
from collections.abc import Sequence

import numpy as np

import opforge as of
from opforge_kernels.fast import arrays, jobs
from opforge_kernels.fast.arrays import pieces
from opforge_kernels.fast.base import MANY_ELEMENTS, TUNED, Allocate, FusedKernel, Prepared, once
from opforge_kernels.fast.native.launch import Launch
from opforge_kernels.numpy import activations, error_function, fused
from opforge_kernels.numpy.pointwise import Array, Kernel, quiet, unary
from opforge_ops.activations import Elu, LeakyRelu, Relu, Relu6, Sigmoid, Softplus
from opforge_ops.elementwise import Erf, Tanh
from opforge_ops.fused import Elementwise, Gelu

_MANY_STEPS = 4 * MANY_ELEMENTS
"""Of elements times lines. The bar is high, since each program is compiled apart."""
_PIECE = 1 << 14
_BEYOND_CACHE = 1 << 21
"""A result of this many floats would not stay in the cache for its reader anyway."""


@Elementwise.kernel(**TUNED)
class TunedChain(FusedKernel):
    op, baseline = Elementwise, fused.chain

    def is_small(self, inputs: list[Array]) -> bool:
        return max([x.size for x in inputs]) * len(self.attrs["program"]) < _MANY_STEPS

    def prepare(self, *inputs: Array) -> Prepared | None:
        return prepare(*inputs, **self.attrs)


@LeakyRelu.kernel(**TUNED)
def tuned_leaky_relu(x: Array, *, alpha: float) -> Array:
    program = ("LeakyRelu 0 1",)
    y = once(prepare, x, program=program, constants=[alpha]) if x.size >= _MANY_STEPS else None
    return activations.leaky_relu(x, alpha=alpha) if y is None else y


def _register(op: of.Op, baseline: Kernel) -> None:
    program = (f"{op.name} 0",)

    def kernel(x: Array) -> Array:
        y = once(prepare, x, program=program) if x.size >= _MANY_STEPS else None
        return baseline(x) if y is None else y

    kernel.__name__ = kernel.__qualname__ = f"tuned_{op.name.lower()}"
    op.kernel(kernel, **TUNED)


_register(Relu, activations.relu)
_register(Relu6, activations.relu6)
_register(Elu, activations.elu)
_register(Sigmoid, activations.sigmoid)
_register(Softplus, activations.softplus)
_register(Tanh, unary(np.tanh))
_register(Erf, quiet(error_function.erf))
_register(Gelu, fused.gelu)


def prepare(
    *inputs: Array, program: tuple[str, ...], constants: Sequence[float] = ()
) -> Prepared | None:
    """None unless the inputs have an axis along which whole vectors can be read."""
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    steps = [arrays.steps(x, len(shape)) for x in inputs]
    # The result is laid out like the largest input, so that a transposed one is read in order.
    largest = steps[max(range(len(inputs)), key=lambda n: inputs[n].size)]
    order = sorted(range(len(shape)), key=lambda axis: -abs(largest[axis] or math.inf))
    layout = _merged([[shape[axis], *(own[axis] for own in steps)] for axis in reversed(order)])
    if 0 in shape or not layout or layout[0][0] < jobs.LANES or not set(layout[0][1:]) <= {0, 1}:
        return None
    size, varies = math.prod(shape), tuple(map(bool, layout[0][1:]))
    scalars = quiet(np.array)(constants, np.float32)
    table, streams = np.array(layout, np.int64), size >= _BEYOND_CACHE and len(layout) == 1
    job = jobs.Chain("addresses", table, len(layout), scalars, "y", size, _PIECE, streams)
    launch = Launch("chains.chain", job, pieces(size, _PIECE), program, varies, len(constants))
    stored, back = tuple(shape[axis] for axis in order), np.argsort(order).tolist()

    def call(allocate: Allocate, *inputs: Array) -> Array:
        y = allocate(stored)
        launch(addresses=np.array([x.ctypes.data for x in inputs], np.int64), y=y)
        return y.transpose(back)

    return call


def _merged(axes: list[list[int]]) -> list[list[int]]:
    """Join each axis to the one before, where every input's steps carry on from it."""
    merged: list[list[int]] = []
    for size, *steps in axes:
        if merged and steps == [step * merged[-1][0] for step in merged[-1][1:]]:
            merged[-1][0] *= size
        elif size != 1:
            merged.append([size, *steps])
    return merged
