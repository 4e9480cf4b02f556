"""Nothing that could be fused is left in the plans of well-known models."""

from collections import Counter

import keras_models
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
    layer = {"FusedMatMul": 6, "Attention": 1, "LayerNorm": 2, "Regroup": 4, "Transpose": 4}
    mask = {"ExpandDims": 2, "Cast": 1, "Elementwise": 1}
    assert after_embeddings == {op: 6 * count for op, count in layer.items()} | mask


def test_mobilenet_v2(tmp_path):
    frozen = keras_models.frozen_model("MobileNetV2", keras_models.photos())
    (tmp_path / "model.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    plan = planned(of.Session(of.load_graph(tmp_path / "model.pb")), frozen.outputs[0].name)
    expected = {"FusedConv2D": 35, "FusedDepthwiseConv2D": 17, "Mean": 1, "FusedMatMul": 1}
    assert Counter(plan) == expected
