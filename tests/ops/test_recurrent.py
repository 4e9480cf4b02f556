import numpy as np
import pytest

import opforge as of
from opforge_ops.recurrent import GATES
from planning import noise, optimised

each_cell = pytest.mark.parametrize("cell", GATES)


def layer(cell, x, *others, **attrs):
    """With 3 units, for a batch of 2 with 4 features."""
    rows = GATES[cell] * 3
    last = {"RNN": [], "GRU": [noise(3)], "LSTM": [noise(2, 3, seed=1)]}[cell]
    inputs = noise(rows, 4), noise(rows, 3), noise(rows), noise(2, 3), *last
    return of.get_op(f"Onnx>{cell}")(x, *inputs, *others, **attrs)


@each_cell
@pytest.mark.parametrize("options", [{}, {"reverse": True, "lengths": [0, 3]}])
def test_a_usual_layer_is_split_in_a_plan(cell, options):
    attrs = options | ({"linear_before_reset": True} if cell == "GRU" else {})
    plan = optimised(lambda x: layer(cell, x, **attrs), noise(5, 2, 4))
    assert plan == ["FusedMatMul", "Recurrence"]


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("RNN", {"activations": ["Relu"]}),
        ("RNN", {"clip": 1}),
        ("GRU", {}),
        ("LSTM", {"input_forget": True}),
        ("LSTM", {"peepholes": noise(9)}),
        ("LSTM", {"peepholes": noise(9), "lengths": [1, 2]}),
    ],
)
def test_any_other_stays(cell, options):
    assert optimised(lambda x: layer(cell, x, **options), noise(5, 2, 4)) == [f"Onnx>{cell}"]


@each_cell
def test_no_steps_end_in_zeros(cell):
    y, *states = layer(cell, noise(0, 2, 4))
    assert y.shape == (0, 2, 3)
    np.testing.assert_array_equal(states, np.zeros((len(states), 2, 3)), strict=True)


@each_cell
def test_padding_does_not_reach_the_results(cell):
    x = noise(5, 2, 4)
    expected = layer(cell, x, lengths=[5, 2], reverse=True)
    x[2:, 1] = np.nan
    for pair in zip(layer(cell, x, lengths=[5, 2], reverse=True), expected, strict=True):
        np.testing.assert_array_equal(*pair)


@each_cell
def test_a_gradient_is_refused_by_name(cell):
    with pytest.raises(of.OpForgeError, match=f"{cell}.* no gradient"):
        of.grad(lambda x: of.ops.sum(layer(cell, x).y, [0, 1, 2]))(noise(5, 2, 4))
