"""Nothing that could be fused is left in the plans of well-known models."""

from collections import Counter

import numpy as np
import onnxruntime
import pytest

import keras_models
import language_models
import opforge as of
import pretrained
from planning import planned


def test_resnet18(tmp_path):
    pretrained.export_resnet18(tmp_path / "model.onnx")
    plan = planned(of.Session(of.load_graph(tmp_path / "model.onnx")), "logits")
    assert plan[:-2] == ["Transpose", "FusedConv2D", "MaxPool", *["FusedConv2D"] * 19, "Mean"]
    assert plan[-2:] in (["Reshape", "FusedMatMul"], ["Regroup", "FusedMatMul"])


def test_minilm():
    plan = planned(of.Session(of.load_graph(pretrained.minilm())), "last_hidden_state")
    after_embeddings = Counter(plan[plan.index("LayerNorm") + 1 :])
    layer = {"FusedMatMul": 4, "SplitV": 1, "Attention": 1, "LayerNorm": 2}
    layer |= {"Regroup": 4}
    mask = {"Regroup": 1, "Cast": 1, "Elementwise": 1}
    assert after_embeddings == Counter({op: 6 * n for op, n in layer.items()}) + Counter(mask)


def test_minilm_in_float16(tmp_path):
    graph = of.load_graph(language_models.minilm_in_float16(tmp_path / "model.onnx"))
    feeds, output = pretrained.tokens(2, 24), "last_hidden_state"
    exact = of.Session(of.load_graph(pretrained.minilm())).run(output, feeds)
    sessions = of.Session(graph), of.Session(graph, without="half_floats")
    fused, stepwise = (abs(session.run(output, feeds) - exact) for session in sessions)
    assert fused.max() < min(stepwise.max(), 0.01)
    assert fused.mean() < stepwise.mean()
    plan = Counter(planned(sessions[0], output))
    assert (plan["FusedMatMul"], plan["Attention"], plan["Narrow"]) == (24, 6, 0)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_decoder_with_a_growing_cache(tmp_path, dynamo):
    path = language_models.export_decoder(tmp_path / "model.onnx", dynamo)
    ours, theirs = of.Session(of.load_graph(path)), onnxruntime.InferenceSession(path)
    assert len(planned(ours, language_models.OUTPUTS)) <= 50
    for sizes in [(1, 3, 0), *((1, 1, past) for past in range(3, 20)), (3, 2, 5), (1, 1, 70)]:
        feeds = language_models.feeds(*sizes)
        results = zip(
            ours.run(language_models.OUTPUTS, feeds), theirs.run(None, feeds), strict=True
        )
        for found, expected in results:
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, strict=True)


def test_mobilenet_v2(tmp_path):
    frozen = keras_models.frozen_model("MobileNetV2", keras_models.photos())
    (tmp_path / "model.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    plan = planned(of.Session(of.load_graph(tmp_path / "model.pb")), frozen.outputs[0].name)
    expected = {"FusedConv2D": 35, "FusedDepthwiseConv2D": 17, "Mean": 1, "FusedMatMul": 1}
    assert Counter(plan) == expected
