"""Whole quantised models against ONNX Runtime.

Two runs differ in the last bit of a float here and there. Where that tips a rounding, they differ
by a whole level, which tips many more in the next layer. So both sides are given ONNX Runtime's
own input to each quantising node, and everything that they compute from those is compared.
"""

import types

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from torch import nn

import opforge as of
import pretrained
from onnx_models import load, runtime
from planning import planned
from round_trips import runners

QUANTISERS = "DynamicQuantizeLinear", "QuantizeLinear"


def as_written(model):
    """ONNX Runtime, without its fusions. They round otherwise, and may saturate without VNNI."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def check_in_stages(path, folder, batches, tolerance):
    whole, cut = onnx.load(path), onnx.load(path)
    nodes = [node for node in cut.graph.node if node.op_type in QUANTISERS]
    inputs = {x.name for x in cut.graph.input}
    cuts = sorted({node.input[0] for node in nodes} - inputs)
    for model in whole, cut:
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in cuts)
    names, theirs = [y.name for y in whole.graph.output], as_written(whole)
    expected = [dict(zip(names, theirs.run(names, feeds), strict=True)) for feeds in batches]
    for name in cuts:
        shapes = zip(*(values[name].shape for values in expected), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in shapes]
        cut.graph.input.append(onnx.helper.make_tensor_value_info(f"given/{name}", 1, shape))
    for node in nodes:
        node.input[0] = node.input[0] if node.input[0] in inputs else f"given/{node.input[0]}"
    graph = load(cut, folder)
    *sessions, _ = runners(graph, folder)
    for feeds, values in zip(batches, expected, strict=True):
        given = feeds | {f"given/{name}": values[name] for name in cuts}
        for runner in *sessions, as_written(onnx.load(folder / "again.onnx")):
            for name, found in zip(names, runner.run(names, given), strict=True):
                limit = tolerance * abs(values[name]).max()
                np.testing.assert_allclose(found, values[name], 0, limit, err_msg=name, strict=True)


def test_minilm(tmp_path):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    batches = [pretrained.tokens(1, 128), pretrained.tokens(3, 9)]
    check_in_stages(path, tmp_path, batches, tolerance=5e-6)
    # From end to end, it must be nearer to ONNX Runtime than that is to the model in float32.
    session = of.Session(of.load_graph(path))
    assert planned(session, "last_hidden_state").count("QuantisedMatMul") == 36
    runs = session, runtime(path), runtime(pretrained.minilm())
    ours, theirs, exact = (run.run(["last_hidden_state"], batches[0])[0] for run in runs)
    assert np.linalg.norm(ours - theirs) < 0.5 * np.linalg.norm(theirs - exact)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    convolutions = nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.ReLU()
    model = nn.Sequential(*convolutions, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(72, 5, False))
    path = tmp_path_factory.mktemp("float") / "network.onnx"
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(model, (torch.zeros(1, 3, 16, 16),), path, **options)
    return path


def images(count):
    return {"x": np.random.default_rng(count).standard_normal((count, 3, 16, 16), np.float32)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "op_type"),
    [("QDQ", "DequantizeLinear"), ("QOperator", "QLinearConv"), ("dynamic", "ConvInteger")],
)
def test_what_onnx_runtimes_quantiser_makes(form, op_type, per_channel, network, tmp_path):
    path, unsigned = tmp_path / "quantised.onnx", quantization.QuantType.QUInt8
    options = {"per_channel": per_channel, "reduce_range": True}
    if form == "dynamic":
        quantization.quantize_dynamic(network, path, **options)
    else:
        samples = iter([images(8), None])
        reader = types.SimpleNamespace(get_next=samples.__next__)
        options |= {"quant_format": quantization.QuantFormat[form], "activation_type": unsigned}
        quantization.quantize_static(network, path, reader, **options)
    assert op_type in {node.op_type for node in onnx.load(path).graph.node}
    check_in_stages(path, tmp_path, [images(1), images(9)], 0 if form == "QOperator" else 1e-6)
