"""Each fused op gives what the standard ops that it stands for give."""

import numpy as np
import pytest

import opforge as of
from opforge_ops import fused

ops = of.ops
ACTIVATIONS = {
    "None": lambda x: x,
    "Relu": ops.relu,
    "Relu6": ops.relu6,
    "Gelu": lambda x: x * (1 + ops.erf(x / np.sqrt(2))) / 2,
    "Swish": lambda x: x * ops.sigmoid(x),
}


def normal(*shape):
    return 3 * np.random.default_rng(shape).normal(size=shape)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10, strict=True)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("addend_shapes", [[], [(2, 3, 5, 6)], [(5, 1)], [(4, 1, 1, 1, 1)]])
def test_products(activation, addend_shapes):
    x, bias, addends = normal(2, 6, 5, 3), normal(6), [normal(*s) for s in addend_shapes]
    window = {"strides": [1, 2, 1, 1], "padding": "SAME"}
    end = {"bias": bias, "activation": activation}

    def finished(y):
        return ACTIVATIONS[activation](sum(addends, y + bias))

    dense, depthwise, matrix = normal(3, 2, 3, 6), normal(3, 2, 3, 2), normal(3, 6)
    assert_close(
        fused.FusedConv2D(x, addends, filter=dense, **end, **window),
        finished(ops.conv2d(x, dense, **window)),
    )
    assert_close(
        fused.FusedDepthwiseConv2D(x, addends, filter=depthwise, **end, **window),
        finished(ops.depthwise_conv2d_native(x, depthwise, **window)),
    )
    assert_close(
        fused.FusedMatMul(x[:, :3], addends, weights=matrix, **end), finished(x[:, :3] @ matrix)
    )


def test_layer_norm():
    x, scale, offset = normal(2, 3, 5), normal(5), normal(1, 5)[0]
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)
    assert_close(fused.LayerNorm(x, scale, offset, 0.1), standard * scale + offset)


def test_attention():
    queries, keys, values, mask = normal(2, 3, 4), normal(4, 5), normal(2, 5, 6), normal(1, 5)
    assert_close(
        fused.Attention(queries, keys, values, [mask], 0.5),
        ops.softmax(queries @ keys * 0.5 + mask) @ values,
    )


@pytest.mark.parametrize(
    "name", sorted({*fused.UNARY, *fused.BINARY} - {"Gelu", "Cube", "LeakyRelu"})
)
def test_an_instruction_is_its_op(name):
    inputs = [normal(4, 9), normal(9)][: 1 + (name in fused.BINARY)]
    line = fused.Instruction(name, tuple(range(len(inputs))))
    assert_close(fused.Elementwise(inputs, [str(line)]), of.get_op(name)(*inputs))


@pytest.mark.parametrize("rows", [0, 2, 1000])
def test_a_program_broadcasts_and_reads_a_value_twice(rows):
    x, y = normal(rows, 1), normal(200)
    program = ["Mul 0 2", "AddV2 4 1", "LeakyRelu 5 3", "Mul 6 0"]
    assert_close(
        fused.Elementwise([x, y], program, [1.5, 0.25]), ops.leaky_relu(x * 1.5 + y, 0.25) * x
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [("Relu 1", "only the values 0 to 0"), ("Mul 0", "no op"), ("MatMul 0 0", "no op")],
)
def test_a_bad_program_is_refused(line, message):
    with pytest.raises(of.ValidationError, match=message):
        fused.Elementwise([normal(2)], [line])


def test_weights_that_do_not_fit_are_refused():
    with pytest.raises(of.ValidationError, match=r"weights is float64\[4, 2\], but must be"):
        fused.FusedMatMul(normal(2, 3), [], normal(4, 2), normal(2))


def test_they_are_not_standard_ops():
    assert not any(hasattr(of.ops, name) for name in dir(fused.registry.ops))
