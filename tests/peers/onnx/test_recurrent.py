"""LSTM, GRU and RNN against ONNX Runtime, as loaded and after being saved again."""

import itertools

import numpy as np
import pytest
import torch

import opforge as of
from onnx_models import assert_same, load, one_node, runtime
from opforge.formats.onnx import Backend
from opforge_ops.recurrent import ACTIVATIONS, GATES, USUAL
from round_trips import runners

each_cell = pytest.mark.parametrize("cell", GATES)
STEPS, BATCH, FEATURES, UNITS = 5, 4, 3, 6


def inputs_of(cell, directions=1, dtype="float32", lengths=(5, 2, 0, 1)):
    rows, state = GATES[cell] * UNITS, (directions, BATCH, UNITS)
    shapes = [(STEPS, BATCH, FEATURES), (directions, rows, FEATURES), (directions, rows, UNITS)]
    shapes += [(directions, 2 * rows), state]
    shapes += [state, (directions, 3 * UNITS)] if cell == "LSTM" else []
    random = np.random.default_rng(0)
    inputs = [random.uniform(-0.7, 0.7, shape).astype(dtype) for shape in shapes]
    return [*inputs[:4], np.int32(lengths), *inputs[4:]]


def model_of(cell, inputs, attrs, **options):
    attrs = {"hidden_size": UNITS} | attrs
    return one_node(cell, inputs, attrs, outputs=3 if cell == "LSTM" else 2, **options)


def check(folder, cell, inputs, tolerance=1e-5, **attrs):
    """With constant weights and fixed sizes, and with all inputs fed and sizes that are named."""
    for fed, symbolic in ((0,), False), (range(len(inputs)), True):
        model, feeds = model_of(cell, inputs, attrs, fed=fed, symbolic=symbolic)
        expected, names = runtime(model).run(None, feeds), [y.name for y in model.graph.output]
        for runner in runners(load(model, folder), folder):
            assert_same(runner.run(names, feeds), expected, tolerance)


@each_cell
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("clip", [{}, {"clip": 0.3}], ids=["free", "clipped"])
def test_directions_with_every_input(cell, direction, clip, tmp_path):
    inputs = inputs_of(cell, 1 + (direction == "bidirectional"))
    check(tmp_path, cell, inputs, direction=direction, **clip)


@each_cell
def test_each_optional_input_alone(cell, tmp_path):
    inputs = inputs_of(cell)
    for kept in range(2, len(inputs)):
        check(tmp_path, cell, [x if i < 3 or i == kept else None for i, x in enumerate(inputs)])


@pytest.mark.parametrize(
    ("cell", "option"), [("GRU", "linear_before_reset"), ("LSTM", "input_forget")]
)
@pytest.mark.parametrize("clip", [{}, {"clip": 0.3}], ids=["free", "clipped"])
def test_a_cells_own_option(cell, option, clip, tmp_path):
    check(tmp_path, cell, inputs_of(cell, 2), direction="bidirectional", **{option: 1}, **clip)


@each_cell
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_activation_in_each_place(cell, name):
    numbers = zip(("activation_alpha", "activation_beta"), ([0.3], [0.6]), strict=True)
    attrs = dict(itertools.islice(numbers, len(ACTIVATIONS[name])))
    for place in range(len(USUAL[cell])):
        names = [name if i == place else usual for i, usual in enumerate(USUAL[cell])]
        model, feeds = model_of(cell, inputs_of(cell), attrs | {"activations": names})
        assert_same(Backend.run_model(model, feeds), runtime(model).run(None, feeds))


def test_activations_take_parameters_in_turn_and_then_defaults(tmp_path):
    names = ["hardsigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "ScaledTanh", "Elu"]
    attrs = {"activation_alpha": [0.3, 0.1, 0.25, 0.9], "activation_beta": [0.4, 0.6, 1.5]}
    inputs = inputs_of("LSTM", 2)
    check(tmp_path, "LSTM", inputs, direction="bidirectional", activations=names, **attrs)


@each_cell
def test_float16(cell, tmp_path):
    check(tmp_path, cell, inputs_of(cell, dtype="float16"), tolerance=2e-3)


@each_cell
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_the_batch_may_come_first(cell, direction):
    """ONNX Runtime lacks this layout, so it runs the other."""
    inputs, attrs = inputs_of(cell, 1 + (direction == "bidirectional")), {"direction": direction}
    model, feeds = model_of(cell, inputs, attrs)
    y, *states = runtime(model).run(None, feeds)
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    found = Backend.run_model(*model_of(cell, swapped, attrs | {"layout": 1}, symbolic=True))
    assert_same(found, [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)])


def test_sizes_keep_their_names(tmp_path):
    model, _ = model_of(
        "LSTM", inputs_of("LSTM", 2)[:4], {"direction": "bidirectional"}, symbolic=True
    )
    graph = load(model, tmp_path)
    assert [str(graph.value(y).shape) for y in ("y0", "y1")] == ["[n0, 2, n1, 6]", "[2, n1, 6]"]


@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"direction": "up"}, "direction='up' is not supported"),
        ({"layout": 2}, "layout=2 is not supported"),
        ({"activations": ["Sigmoid", "Gelu"]}, "the activation 'Gelu' is not supported"),
        ({"activations": ["Sigmoid"]}, "it has 1 activations, but needs 2"),
        ({"hidden_size": 7}, r"\[1, 18, 6\]"),
        ({"direction": "bidirectional"}, r"\[1, 18, 6\]"),
        ({"clip": -1.0}, "clip"),
    ],
)
def test_a_bad_node_is_refused(attrs, message):
    with pytest.raises(of.FormatError, match=message):
        Backend.prepare(model_of("GRU", inputs_of("GRU"), attrs)[0])


@pytest.mark.parametrize("length", [-1, 6])
def test_a_length_must_fit_the_steps(length):
    with pytest.raises(of.KernelError, match=f"lengths has {length}, but each must be from 0 to"):
        Backend.run_model(*model_of("RNN", inputs_of("RNN", lengths=(1, 1, length, 1)), {}))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "dynamo",
    [pytest.param(True, marks=pytest.mark.needs(torch="2.13")), False],
    ids=["torch.export", "TorchScript"],
)
@pytest.mark.parametrize("layer", [torch.nn.LSTM, torch.nn.GRU])
def test_pytorchs_layers(layer, dynamo, tmp_path):
    torch.manual_seed(0)
    model = layer(8, 40, num_layers=2, bidirectional=True, batch_first=True).eval()
    path, axes = tmp_path / "layer.onnx", {0: "batch", 1: "steps"}
    options = {"dynamic_shapes": [axes]} if dynamo else {"dynamic_axes": {"x": axes}}
    example = (torch.zeros(2, 3, 8),)
    torch.onnx.export(model, example, path, input_names=["x"], dynamo=dynamo, **options)
    original = runtime(path)
    names, ours = [y.name for y in original.get_outputs()], runners(of.load_graph(path), tmp_path)
    for x in torch.randn(2, 3, 8), torch.randn(1, 1, 8), torch.randn(5, 17, 8):
        expected = [y.detach().numpy() for y in torch.utils._pytree.tree_leaves(model(x))]
        for runner in original, *ours:
            assert_same(runner.run(names, {"x": x.numpy()}), expected)
