"""Builds small ONNX models, and runs them in ONNX Runtime and in opforge."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import opforge as of
from opforge.formats.onnx import Backend
from opforge.formats.onnx.functions import walk
from opforge.releases import is_at_least


def needs_onnx(release, feature):
    reason = f"{feature} needs onnx {release}"
    return pytest.mark.skipif(not is_at_least("onnx", release), reason=reason)


needs_inference = needs_onnx("1.19", "shape inference in Python")


def runtime(model):
    """An ONNX Runtime session for a model or a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def parse(graph, opset=21, functions=""):
    imports = f'"": {opset}, "custom": 1, "local": 1'
    text = f"<ir_version: 10, opset_import: [{imports}]>{graph}{functions}"
    # The parser of onnx 1.17 takes no "" for an input that is left out.
    model = onnx.parser.parse_model(re.sub(r'(?<=[( ])""(?=[,)])', "LEFT_OUT", text))
    for body in model.graph, *model.functions:
        for node in walk(body.node):
            node.input[:] = ["" if name == "LEFT_OUT" else name for name in node.input]
    return model


def load(model, folder, **options):
    path = folder / "model.onnx"
    path.write_bytes(model.SerializeToString())
    return of.load_graph(path, **options)


def one_node(op_type, inputs, attrs, *, opset=21, fed=(0,), symbolic=False, outputs=1):
    """A model and its feeds. The other inputs are initializers, or are left out if None."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    arrays = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    feeds = {names[i]: arrays.pop(names[i]) for i in fed if names[i]}
    infos = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [f"n{i}" for i in range(x.ndim)] if symbolic and name == "x0" else x.shape,
        )
        for name, x in feeds.items()
    ]
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attrs)],
        "test",
        infos,
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(x, name) for name, x in arrays.items()],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def assert_same(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


def compare(op_type, *inputs, opset=21, outputs=1, dynamic=(), **attrs):
    """Hold a node to ONNX Runtime with static sizes, and with symbolic ones and `dynamic` fed."""
    options = {"opset": opset, "outputs": outputs}
    model, feeds = one_node(op_type, inputs, attrs, **options)
    expected = runtime(model).run(None, feeds)
    assert_same(Backend.run_model(model, feeds), expected)
    for fed in {(0,), (0, *dynamic)}:
        model, feeds = one_node(op_type, inputs, attrs, fed=fed, symbolic=True, **options)
        assert_same(Backend.run_model(model, feeds), expected)
