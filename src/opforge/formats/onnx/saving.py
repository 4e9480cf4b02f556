"""Makes an ONNX model from a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError
from onnx import ModelProto, ValueInfoProto, helper

from opforge.data.shapes import Shape
from opforge.data.unranked import cause_of
from opforge.errors import FormatError
from opforge.formats.kept import visible_outputs
from opforge.formats.onnx import tensors
from opforge.formats.onnx.converters import load_converters
from opforge.formats.onnx.exporting import Translator, default_of, name_of, opsets_for
from opforge.formats.onnx.refining import Outputs, refined
from opforge.formats.onnx.varying import DECLARED
from opforge.formats.onnx.writer import IR_VERSION, Writer
from opforge.graph.builtins import Placeholder
from opforge.graph.node import Node, Value
from opforge.support.messages import brief, printable, shorten

_MAX_BYTES = onnx.checker.MAXIMUM_PROTOBUF
_TOO_LARGE = "the model would pass the 2 GiB that an ONNX file can hold"


def dump(path: Path, nodes: Sequence[Node], outputs: Outputs) -> bytes:
    load_converters()
    nodes, outputs = refined(nodes, outputs)
    inputs = {name_of(n.outputs[0]): n.outputs[0] for n in nodes if n.op is Placeholder}
    for name, value in inputs.items():
        if value.shape.rank is None:
            raise _lacks_rank(f"input {brief(name)}", value)
    defaults = {n.outputs[0]: array for n in nodes if (array := default_of(n)) is not None}
    inputs |= {name_of(value): value for value in defaults}
    constants = [v.constant for node in nodes for v in node.outputs if v.constant is not None]
    if sum({tensors.identity(x): x.nbytes for x in constants}.values()) > _MAX_BYTES:
        raise FormatError(_TOO_LARGE)
    translator = Translator()
    named = _named(outputs or {})
    writer = translator.write(nodes, named.values())
    results = _unread(nodes, writer) if outputs is None else named
    if not results:
        raise FormatError("an ONNX model needs at least one output")
    wires = {name: writer._wire(value) for name, value in inputs.items()}
    body = writer._finish(wires, writer._after_checks(results, wires))
    functions = list(translator.functions.values())
    model = ModelProto(
        ir_version=IR_VERSION,
        producer_name="opforge",
        opset_import=opsets_for([*body.nodes, *(node for f in functions for node in f.node)]),
        functions=functions,
    )
    graph = model.graph
    graph.name = "main"
    graph.node.extend(body.nodes)
    graph.input.extend(map(_info, inputs, inputs.values()))
    graph.output.extend(map(_info, results, results.values()))
    graph.value_info.extend(map(_info, body.hints, body.hints.values()))
    for value, array in defaults.items():
        graph.initializer.append(tensors.write_tensor(array, name_of(value)))
    while body.constants:  # one at a time, so that the weights are not held twice
        graph.initializer.append(body.constants.pop())
    return _checked(model, results)


def _named(outputs: Mapping[str, Value | Node]) -> dict[str, Value]:
    named = {}
    for name, item in outputs.items():
        if isinstance(item, Node):
            named.update({name_of(value): value for value in visible_outputs(item)})
        else:
            is_alias = (name, item.index) in item.node.aliases
            named[name if is_alias else name_of(item)] = item
    return named


def _unread(nodes: Sequence[Node], writer: Writer) -> dict[str, Value]:
    """The outputs of the nodes that nothing reads or waits for."""
    read = {value.node for node in nodes for value in node.inputs}
    read.update(earlier for node in nodes for earlier in node.control_inputs)
    unread = [node for node in nodes if node not in read]
    sinks = [node for node in unread if node.op is not Placeholder and default_of(node) is None]
    return {name_of(v): v for node in sinks for v in visible_outputs(node) if writer._wires[v]}


def _info(name: str, value: Value) -> ValueInfoProto:
    shape, default = value.shape, default_of(value.node)
    if default is not None:  # ONNX needs a rank
        shape = shape.with_rank(default.ndim)
    return helper.make_value_info(name, tensors.write_type(value.dtype, shape))


def _lacks_rank(subject: str, value: Value) -> FormatError:
    return FormatError(f"ONNX needs the rank of {subject}. {cause_of(value.shape)}")


def _checked(model: ModelProto, results: Mapping[str, Value]) -> bytes:
    try:
        _infer_ranks(model, results)
        content: bytes = model.SerializeToString()
        if len(content) > _MAX_BYTES:
            raise FormatError(_TOO_LARGE)
        onnx.checker.check_model(content, full_check=True)
    except EncodeError:
        raise FormatError(_TOO_LARGE) from None
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        reason = printable(shorten(str(error).strip(), 600))
        raise FormatError(f"ONNX cannot express this graph: {reason}") from None
    return content


def _infer_ranks(model: ModelProto, results: Mapping[str, Value]) -> None:
    """ONNX needs the rank of each output, and can sometimes infer one that the graph lacks."""
    if all(tensors.read_shape(info.type).rank is not None for info in model.graph.output):
        return
    infos = *model.graph.input, *model.graph.output, *model.graph.value_info
    ours = {size for info in infos for size in tensors.read_shape(info.type).named_dims or ()}
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True)
    for info, found in zip(model.graph.output, inferred.graph.output, strict=True):
        shape = tensors.read_shape(found.type)
        if shape.rank is None:
            shape = DECLARED.get(results[info.name].graph, {}).get(info.name, shape)
        if shape.rank is None:
            raise _lacks_rank(f"output {brief(info.name)}", results[info.name])
        # ONNX makes up a name for each size that it does not know.
        sizes = shape.named_dims or ()
        shape = Shape(
            None if isinstance(size, str) and size not in ours else size for size in sizes
        )
        info.type.CopyFrom(tensors.write_type(tensors.read_type(info.type)[0], shape))
