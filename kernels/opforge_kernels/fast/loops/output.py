"""The end that all fused products share: bias, addend and activation."""

from opforge_kernels.fast.jobs import ACTIVATIONS, LANES, Floats, Output
from opforge_kernels.fast.loops.functions import gelu, relu, relu6, sigmoid
from opforge_kernels.fast.loops.pointers import address_of
from opforge_kernels.fast.loops.vectors import load, load_some, store_some
from opforge_kernels.fast.native.compiler import inline

_RELU, _RELU6, _GELU, _SWISH = map(ACTIVATIONS.index, ("Relu", "Relu6", "Gelu", "Swish"))


@inline
def finish(output: Output, sums: Floats, step: int, row: int, rows: int, column: int) -> None:
    """Write a vector to each of `rows` rows from `row`, out of sums that lie `step` apart."""
    count = min(output.columns - column, LANES)
    bias = load_some(output.bias + column, count)
    for i in range(rows):
        at = (row + i) * output.columns + column
        y = load(sums + i * step) + bias
        if address_of(output.addend):
            y += load_some(output.addend + at, count)
        if output.activation == _RELU:
            y = relu(y)
        elif output.activation == _RELU6:
            y = relu6(y)
        elif output.activation == _GELU:
            y = gelu(y)
        elif output.activation == _SWISH:
            y *= sigmoid(y)
        store_some(output.data + at, y, count)
