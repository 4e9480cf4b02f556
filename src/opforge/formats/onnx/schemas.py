"""Makes an op known to ONNX's checker and shape inference."""

from __future__ import annotations

import atexit
import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import onnx
from onnx.defs import OpSchema

from opforge.core.op import Op
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.errors import OpForgeError, RegistrationError
from opforge.formats.gaps import GapError
from opforge.formats.onnx import attributes, custom, tensors
from opforge.releases import is_at_least, require_release
from opforge.support.forks import new_lock
from opforge.support.messages import brief

_ANY = "_Any"
"""The type parameter of a list whose items may differ. No attr can have this name."""

_INFERS_IN_PYTHON = "1.19"

_lock = new_lock()
_registered: dict[str, Op] = {}


def register_schema(op: Op) -> OpSchema:
    """Give ONNX a schema and shape inference for `op`, in the domain "opforge".

    `save_graph` does this for each custom node that it writes. It needs onnx 1.19 or later.
    """
    if not isinstance(op, Op):
        raise RegistrationError(f"register_schema takes an op, not {brief(op)}")
    require_release("onnx", _INFERS_IN_PYTHON, f"ONNX's shape inference for {op.name}")
    return ensure_schema(op)


def onnx_infers_custom_nodes() -> bool:
    return is_at_least("onnx", _INFERS_IN_PYTHON)


def ensure_schema(op: Op) -> OpSchema:
    """Where ONNX takes no shape inference, the schema still lets it check a node's attributes."""
    with _lock:
        if _registered.get(op.name) is not op:
            schema = _schema(op.op_def)
            if onnx_infers_custom_nodes():
                schema.set_type_and_shape_inference_function(functools.partial(_infer, op))
            _deregister(op.name)
            onnx.defs.register_schema(schema)
            _registered[op.name] = op
        return onnx.defs.get_schema(op.name, custom.VERSION, custom.DOMAIN)


def _deregister(name: str) -> None:
    if _registered.pop(name, None):
        with contextlib.suppress(onnx.defs.SchemaError):  # a user may have removed it
            onnx.defs.deregister_schema(name, custom.VERSION, custom.DOMAIN)


@atexit.register
def _deregister_all() -> None:
    """ONNX's registry outlives the interpreter, so it must not be left holding our functions."""
    for name in list(_registered):
        _deregister(name)


def _schema(op_def: OpDef) -> OpSchema:
    inputs = _formals(op_def, op_def.inputs, has_gaps=True)
    outputs = _formals(op_def, op_def.results, has_gaps=False)
    allowed = {attr.name: attr.allowed for attr in op_def.attrs if attr.kind == "type"}
    allowed[_ANY] = None
    used = {formal.type_str for formal in (*inputs, *outputs)}
    constraints = [
        (name, [tensors.type_string(d) for d in tensors.CODES if not dtypes or d in dtypes], "")
        for name, dtypes in allowed.items()
        if name in used
    ]
    return OpSchema(
        op_def.name,
        custom.DOMAIN,
        custom.VERSION,
        op_def.doc,
        inputs=inputs,
        outputs=outputs,
        type_constraints=constraints,
        attributes=[_attribute(op_def, attr) for attr in op_def.attrs],
    )


def _formals(op_def: OpDef, args: Sequence[ArgDef], *, has_gaps: bool) -> list[Any]:
    """Only the last of ONNX's parameters can be a list, so it takes all from the first list on.

    Where an absent arg leaves no gap, it moves the later ones as a list does. A node may stop
    before the residuals.
    """
    residuals = {arg.name for arg in op_def.residuals}
    formals, options = [], OpSchema.FormalParameterOption
    for position, arg in enumerate(args):
        if not isinstance(arg.type, str):
            tensors.write_dtype(arg.type)  # refuses a type that ONNX lacks
        type_str = arg.type if isinstance(arg.type, str) else tensors.type_string(arg.type)
        if not op_def.is_list(arg) and (has_gaps or not arg.is_optional):
            option = (
                options.Optional if arg.is_optional or arg.name in residuals else options.Single
            )
            formal = OpSchema.FormalParameter(arg.name, type_str, str(arg), param_option=option)
            formals.append(formal)
            continue
        rest = args[position:]
        is_uniform = len(rest) == 1 and arg.number_attr is not None
        variadic = OpSchema.FormalParameter(
            "_and_".join(item.name for item in rest),
            type_str if is_uniform else _ANY,
            ", ".join(map(str, rest)),
            param_option=options.Variadic,
            is_homogeneous=is_uniform,
            min_arity=0,
        )
        return [*formals, variadic]
    return formals


def _attribute(op_def: OpDef, attr: AttrDef) -> Any:
    is_inferred = attr.name in op_def.inferred_attrs
    if attr.default is not None and not is_inferred:
        with contextlib.suppress(OpForgeError):  # the default may be of a type that ONNX lacks
            default = attributes.from_attr(attr, attr.default)[0]
            return OpSchema.Attribute(attr.name, default, str(attr))
    kind = getattr(OpSchema.AttrType, attributes.type_name(attr))
    is_required = not (attr.has_default or is_inferred)
    return OpSchema.Attribute(attr.name, kind, str(attr), required=is_required)


def _infer(op: Op, ctx: Any) -> None:
    """ONNX gives None both for an absent input and for one whose type it does not know."""
    protos = [ctx.get_input_type(position) for position in range(ctx.get_num_inputs())]
    may_have_gaps = any(arg.is_optional for arg in op.op_def.inputs)
    if not all(proto.tensor_type.elem_type if proto else may_have_gaps for proto in protos):
        return
    names = [prefix + attr.name for attr in op.op_def.attrs for prefix in ("", attributes.EXACT)]
    try:
        row = [tensors.read_type(proto) if proto else None for proto in protos]
        found = filter(None, map(ctx.get_attribute, names))
        call = custom.call_of(op, row, {a.name: attributes.read(a) for a in found})
        binding = call.bind([dtype for dtype, _ in call.inputs]).binding
        places = [position for position, proto in enumerate(protos) if proto]
        data = (ctx.get_input_data(places[position]) for position in binding.value_inputs)
        values = [tensors.read_tensor(proto) if proto else None for proto in data]
        shapes = binding.output_shapes(tuple(shape.named_dims for _, shape in call.inputs), values)
        types = list(map(tensors.write_type, binding.output_types, shapes))
    except GapError:
        return
    except OpForgeError as error:
        raise onnx.shape_inference.InferenceError(str(error.blame(op.name))) from None
    for position, type_ in enumerate(types[: ctx.get_num_outputs()]):
        ctx.set_output_type(position, type_)
