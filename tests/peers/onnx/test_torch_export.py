"""PyTorch models with bridged ops, through `torch.onnx.export`."""

import numpy as np
import onnx
import pytest
import torch

import opforge as of
from onnx_models import assert_same, runtime

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.linear, self.w = torch.nn.Linear(3, 4), torch.nn.Parameter(torch.rand(4))
        self.function = function

    def forward(self, x):
        return self.function(self.linear(x), self.w).tanh()


def export(function, path):
    model = Model(function).eval()
    options = {"input_names": ["x"], "output_names": ["y"], "dynamic_shapes": [{0: "batch"}]}
    torch.onnx.export(model, (torch.ones(2, 3),), path, verbose=False, **options)
    x, graph = torch.rand(5, 3), of.load_graph(path)
    feeds, expected = {"x": x.numpy()}, [model(x).detach().numpy()]
    assert_same(of.Session(graph).run(["y"], feeds), expected)
    return graph, feeds, expected


def test_a_bridged_op_becomes_a_custom_node_and_then_a_function(tmp_path):
    op = of.register_op("RmsNorm").attr("T: {float, double}").attr("eps: float > 0 = 1e-6")
    op.input("x: T[..., d]").input("w: T[d]").output("y: T[..., d]")
    op.kernel(lambda x, w, *, eps: x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * w)
    graph, feeds, expected = export(lambda x, w: op(x, w, eps=1 / 3), tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert [node.attrs["eps"] for node in graph if node.op is op] == [1 / 3]

    @op.decomposition
    def _(x, w, *, eps):
        return x * of.ops.rsqrt(of.ops.mean(x * x, -1, keep_dims=True) + eps) * w

    of.save_graph(graph, tmp_path / "plain.onnx")
    assert_same(runtime(tmp_path / "plain.onnx").run(None, feeds), expected)


def test_standard_ops_with_lists_constants_and_attrs(tmp_path):
    def function(x, w):
        left, right = of.ops.split(1, of.ops.ensure_shape(x * w, [None, 4]), 2)
        joined = of.ops.concat_v2([right, of.ops.leaky_relu(left, 0.1)], 1)
        return of.ops.cast(of.ops.sum(joined, [1], keep_dims=True), "float64")

    graph, _, _ = export(function, tmp_path / "model.onnx")
    assert graph.value("y").shape == [None, 1]


def test_an_absent_input_is_an_empty_name(tmp_path):
    op = of.register_op("Affine").attr("limit: float = None").input("x: float[..., d]")
    op.input("bias: float[d]?").input("w: float[d]").input("last: float[d]?")
    op.output("y: float[..., d]").kernel(lambda x, bias, w, last: x * w)
    export(lambda x, w: op(x, None, w), tmp_path / "model.onnx")
    (node,) = (node for node in onnx.load(tmp_path / "model.onnx").graph.node if node.domain)
    assert ([*map(bool, node.input[:3])], node.attribute) == ([True, False, True], [])


def test_an_attr_that_pytorch_cannot_write_is_refused(tmp_path):
    op = of.register_op("Shift").attr("by: tensor").input("x: float[...]").output("y: float[...]")
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"Shift: attr by .* cannot write"):
        export(lambda x, w: op(x, np.float32(1)), tmp_path / "model.onnx")


@pytest.mark.parametrize("has_gradient", [False, True])
def test_residuals_and_gradient_nodes(tmp_path, has_gradient):
    op = of.register_op("Cube").input("x: float[n, d]").output("y: float[]")
    op.residual("square: float[n, d]").saves().kernel(lambda x: ((x**3).sum(), x * x))
    op.gradient_kernel(lambda ctx, dy: 3 * dy * ctx.residuals[0])
    function = of.grad(op) if has_gradient else op
    graph, _, _ = export(lambda x, w: function(x) * w, tmp_path / "model.onnx")
    assert ("Cube>Gradient" in {node.op.name for node in graph}) == has_gradient
    assert [info.name for info in onnx.load(tmp_path / "model.onnx").graph.output] == ["y"]


def test_a_size_that_depends_on_the_data_is_refused(tmp_path):
    op = of.register_op("Positives").input("x: float[_, _]").output("y: float[_]")
    op.not_differentiable().kernel(lambda x: x[x > 0])
    with pytest.raises(torch.onnx.OnnxExporterError, match="Positives: PyTorch needs shapes"):
        export(lambda x, w: op(x), tmp_path / "model.onnx")
