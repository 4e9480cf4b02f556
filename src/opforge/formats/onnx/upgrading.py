"""Brings a node of an old opset up to date with onnx's version converter, and mends the result."""

from __future__ import annotations

import functools

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper, version_converter

OPSET = 11
"""The oldest whose forms the standard converters know."""


def upgraded(model: ModelProto) -> ModelProto:
    """`model` has one node."""
    (node,), opset = model.graph.node, model.opset_import[0].version
    if opset < 7:
        _check_broadcast(model.graph)
    else:  # sizes no longer matter, so more nodes can share one conversion
        for size in (x for info in model.graph.input for x in info.type.tensor_type.shape.dim):
            size.Clear()
    if node.op_type == "Pad":
        _drop_unused_value(node)
    result = ModelProto.FromString(_converted(model.SerializeToString()))
    if node.op_type in ("Clip", "Pad"):
        _retype_constants(result.graph)
    if node.op_type in ("Resize", "Upsample"):
        _keep_old_positions(result.graph, may_shrink=node.op_type == "Resize")
    return result


@functools.lru_cache(256)
def _converted(content: bytes) -> bytes:
    """The converter takes milliseconds to start, however small the model."""
    try:
        model = version_converter.convert_version(ModelProto.FromString(content), OPSET)
    except version_converter.ConvertError as error:
        raise ValueError(error) from None
    return bytes(model.SerializeToString())


def _check_broadcast(graph: GraphProto) -> None:
    """Before opset 7, an operand could line up with other axes than the last. That gets lost."""
    (node,) = graph.node
    given = {attribute.name: attribute.i for attribute in node.attribute}
    axis = 1 if node.op_type == "PRelu" else given.get("axis") if given.get("broadcast") else None
    if axis is None or not all(info.type.tensor_type.HasField("shape") for info in graph.input):
        return
    first, second = (info.type.tensor_type.shape.dim for info in graph.input)
    if len(second) not in (len(first), len(first) - axis) and any(x.dim_value != 1 for x in second):
        raise ValueError(f"its second input is broadcast from axis {axis}")


def _drop_unused_value(pad: NodeProto) -> None:
    """Only the mode "constant" has a use for it. In any other it would stay an attribute."""
    given = {attribute.name: attribute for attribute in pad.attribute}
    if "value" in given and "mode" in given and given["mode"].s != b"constant":
        pad.attribute.remove(given["value"])


def _retype_constants(graph: GraphProto) -> None:
    """Attributes that became inputs are left as float32, whatever the type of the first input."""
    code = graph.input[0].type.tensor_type.elem_type
    for node in graph.node:
        if code and node.op_type == "Constant":
            tensor = node.attribute[0].t
            if tensor.data_type == tensor.FLOAT:
                with np.errstate(over="ignore"):
                    array = numpy_helper.to_array(tensor).astype(
                        helper.tensor_dtype_to_np_dtype(code)
                    )
                tensor.CopyFrom(numpy_helper.from_array(array))


def _keep_old_positions(graph: GraphProto, *, may_shrink: bool) -> None:
    """Pixel `i` came from `i / scale`, rounded down where an axis grows and up where it shrinks."""
    resize = graph.node.pop()
    (x, region, scales), (y,) = resize.input, resize.output
    mode = next((a.s.decode() for a in resize.attribute if a.name == "mode"), "nearest")
    how = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if may_shrink and mode == "nearest":
        graph.node.extend(
            [
                helper.make_node(
                    "Constant", [], ["one"], value=numpy_helper.from_array(np.float32(1))
                ),
                helper.make_node("Min", [scales, "one"], ["down"]),
                helper.make_node("Max", [scales, "one"], ["up"]),
                helper.make_node(
                    "Resize", [x, region, "down"], ["small"], nearest_mode="ceil", **how
                ),
            ]
        )
        x, scales = "small", "up"
    graph.node.append(
        helper.make_node("Resize", [x, region, scales], [y], nearest_mode="floor", **how)
    )
