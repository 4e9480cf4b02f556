"""The fused ops. Each gains on its parts by working in place, or on pieces that stay in cache."""

import functools
import math
import operator
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge_kernels.numpy import (
    activations,
    convolution,
    elementwise,
    linalg,
)
from opforge_kernels.numpy.arithmetic import squared_difference
from opforge_kernels.numpy.error_function import erf
from opforge_kernels.numpy.pointwise import BASELINE, Array, quiet
from opforge_ops import fused

_PIECE = 1 << 15
"""Elements at a time, such that a few temporary arrays fit a core's own cache."""


@fused.FusedConv2D.kernel(priority=BASELINE)
def conv2d(x: Array, addends: list[Array], *, filter: Array, **attrs: Any) -> Any:
    y = convolution.convolve(x, filter, **attrs)
    return finish(y, attrs["bias"], addends, attrs["activation"])


@fused.FusedDepthwiseConv2D.kernel(priority=BASELINE)
def depthwise_conv2d(x: Array, addends: list[Array], *, filter: Array, **attrs: Any) -> Any:
    y = convolution.depthwise_conv2d(x, filter, **attrs)
    return finish(y, attrs["bias"], addends, attrs["activation"])


@fused.FusedMatMul.kernel(priority=BASELINE)
@quiet
def mat_mul(x: Array, addends: list[Array], *, weights: Array, bias: Array, activation: str) -> Any:
    if x.size == len(weights) > 0:  # one row, as in decoding. NumPy is quickest on vectors
        y = x.ravel().dot(weights)
        y += bias
        return _activated(y.reshape(x.shape[:-1] + y.shape), addends, activation)
    y = linalg.batch_mat_mul(x, weights, adj_x=False, adj_y=False)
    return finish(y, bias, addends, activation)


@quiet
def finish(y: Array, bias: Array, addends: list[Array], activation: str) -> Any:
    y += bias
    return _activated(y, addends, activation)


def _activated(y: Array, addends: list[Array], activation: str) -> Any:
    for addend in addends:
        y = np.add(y, addend, out=y if addend.shape == y.shape else None)
    match activation:
        case "Relu" | "Relu6":
            return y.clip(0, 6 if activation == "Relu6" else np.inf, out=y)
        case "Gelu":
            return gelu(y)
        case "Swish":
            return _in_pieces(lambda x: x * activations.sigmoid(x), [y])
    return y


@fused.LayerNorm.kernel(priority=BASELINE)
@quiet
def layer_norm(x: Array, *, scale: Array, offset: Array, epsilon: float) -> Any:
    count = len(scale)
    if x.size == count:  # one row, whose moments are scalars
        y = x.ravel()
        y = y - np.add.reduce(y) / count
        y /= np.sqrt(np.vdot(y, y) / count + epsilon)
    else:
        y = x - np.add.reduce(x, -1, keepdims=True) / count
        y /= np.sqrt(np.vecdot(y, y)[..., None] / count + epsilon)
    y *= scale
    y += offset
    return y.reshape(x.shape)


@fused.Gelu.kernel(priority=BASELINE)
@quiet
def gelu(x: Array) -> Any:
    return _in_pieces(lambda x: x * (0.5 + 0.5 * erf(x * math.sqrt(0.5))), [x])


@fused.Attention.kernel(priority=BASELINE)
@quiet
def attention(
    queries: Array,
    keys: Array,
    values: Array,
    masks: list[Array],
    *,
    scale: float,
    zeroes_nan: bool = False,
) -> Any:
    scores = queries @ keys
    scores *= scale
    weights = sum(masks, scores)
    weights -= np.maximum.reduce(weights, -1, keepdims=True, initial=-np.inf)
    np.exp(weights, out=weights)
    weights /= np.add.reduce(weights, -1, keepdims=True)
    if zeroes_nan:
        np.fmax(weights, 0, out=weights)
    return weights @ values


@fused.Narrow.kernel(priority=BASELINE)
@quiet
def narrow(x: Array, *, T: of.DType) -> Any:
    return x.astype(T.numpy)


_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": np.absolute,
    "Neg": np.negative,
    "Square": np.square,
    "Cube": lambda x: x * x * x,
    "Sqrt": np.sqrt,
    "Rsqrt": elementwise.rsqrt,
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": erf,
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Elu": activations.elu,
    "Sigmoid": activations.sigmoid,
    "Softplus": activations.softplus,
    "Gelu": gelu,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "SquaredDifference": squared_difference,
    "LeakyRelu": lambda x, alpha: np.where(x > 0, x, alpha * x),
}


@functools.lru_cache(maxsize=256)
def _steps(program: tuple[str, ...]) -> list[tuple[Callable[..., Any], Any, set[int]]]:
    """For each line its function, what reads its operands, and those that no later line reads."""
    lines = list(map(fused.Instruction.parse, program))
    last_reader = {operand: i for i, line in enumerate(lines) for operand in line.operands}
    return [
        (_INSTRUCTIONS[op], _reader(*operands), {x for x in operands if last_reader[x] == i})
        for i, (op, operands) in enumerate(lines)
    ]


@functools.lru_cache(maxsize=256)
def _scalars(doubles: bytes, dtype: Any) -> list[Array]:
    """As a key, bytes tell 0.0 from -0.0."""
    return [np.array(number, dtype) for number in np.frombuffer(doubles)]


def _reader(first: int, *rest: int) -> Any:
    return (
        operator.itemgetter(first, *rest) if rest else operator.itemgetter(slice(first, first + 1))
    )


@fused.Elementwise.kernel(priority=BASELINE)
@quiet
def chain(inputs: list[Array], *, program: tuple[str, ...], constants: Sequence[float]) -> Any:
    steps, scalars = _steps(program), _scalars(array("d", constants).tobytes(), inputs[0].dtype)

    def run(*pieces: Array) -> Any:
        values: list[Any] = [*pieces, *scalars]
        for function, read, dying in steps:
            values.append(function(*read(values)))
            for operand in dying:
                values[operand] = None
        return values[-1]

    return _in_pieces(run, inputs)


def _in_pieces(function: Callable[..., Any], inputs: list[Array]) -> Any:
    """`function(*inputs)`, for a function that works element by element."""
    shapes = {x.shape for x in inputs}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    if math.prod(shape) <= 2 * _PIECE:
        y = function(*inputs)
        return y if y.shape == shape else np.broadcast_to(y, shape)
    flags: Any = [["readonly"]] * len(inputs) + [["writeonly", "allocate"]]
    with np.nditer([*inputs, None], ["buffered", "external_loop"], flags, buffersize=_PIECE) as it:
        for *pieces, result in it:
            result[...] = function(*pieces)
        return it.operands[-1]
