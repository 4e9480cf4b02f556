"""An op's declaration as a PyTorch schema, and a call as arguments that fit it."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from opforge.binding.binder import MAX_KEY_BYTES, Binding
from opforge.binding.signature import inferred_attrs, positional_attrs
from opforge.bridges.torch.tensors import own_type, torch_type
from opforge.core.call import BoundCall
from opforge.core.op import Op
from opforge.data.shapes import Shape
from opforge.defs.attr_def import AttrDef
from opforge.defs.dicts import value_from_dict, value_to_dict
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.errors import blaming
from opforge.support.caching import remember

_UNKNOWN_RANK = [-2]


class _Coding(NamedTuple):
    """How the values of an attr pass through PyTorch's dispatcher."""

    type: str
    encode: Callable[[Any], Any] = lambda value: value
    decode: Callable[[Any], Any] = lambda value: value


def _encode_shape(shape: Shape) -> list[int]:
    return _UNKNOWN_RANK if shape.rank is None else [-1 if n is None else n for n in shape]


_CODINGS = {
    **{kind: _Coding(kind) for kind in ("int", "float", "bool")},
    **{f"list({kind})": _Coding(f"{kind}[]", list) for kind in ("int", "float", "bool")},
    "string": _Coding("str"),
    "list(string)": _Coding("str[]", list),
    "type": _Coding("ScalarType", torch_type, own_type),
    "shape": _Coding("int[]", _encode_shape, lambda dims: None if dims == _UNKNOWN_RANK else dims),
}
_AS_JSON = _Coding(
    "str",
    lambda value: json.dumps(value_to_dict(value)),
    lambda text: value_from_dict(json.loads(text)),
)


class Schema:
    """The arguments are the inputs, then the attrs, then any inputs that are known as constants.

    An attr with a default has the default None here. PyTorch drops an argument that equals its
    default, and would take -0.0 for 0.0.
    """

    def __init__(self, op: Op, label: str) -> None:
        self._op, self._label = op, label
        op_def = self._op_def = op.op_def
        attrs = positional_attrs(op_def)
        attrs += [attr for attr in inferred_attrs(op_def) if _may_go_unseen(attr, op_def)]
        self._attrs = [(attr, _CODINGS.get(attr.type, _AS_JSON)) for attr in attrs]
        self._encoded: dict[Binding, tuple[Any, ...]] = {}
        self._decoded: dict[Hashable, BoundCall] = {}

    def __str__(self) -> str:
        op_def, arguments = self._op_def, []
        for position, arg in enumerate(op_def.inputs):
            mutation = f"(a{position}!)" if arg.is_ref else ""
            brackets = "[]" if op_def.is_list(arg) else ""
            arguments.append(f"Tensor{mutation}{brackets} {parameter_name(arg.name)}")
        for attr, coding in self._attrs:
            name = parameter_name(attr.name)
            is_optional = attr.has_default or attr.name in op_def.inferred_attrs
            arguments.append(
                f"{coding.type}? {name}=None" if is_optional else f"{coding.type} {name}"
            )
        if self._op.binder.reads_values:
            arguments.append("str? _constants=None")
        results = ["Tensor[]" if op_def.is_list(arg) else "Tensor" for arg in op_def.outputs]
        returns = results[0] if len(results) == 1 else f"({', '.join(results)})"
        return f"({', '.join(arguments)}) -> {returns}"

    def write(self, call: BoundCall, inputs: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        """The arguments for a call, with every attr spelt out."""
        binding = call.binding
        attrs = self._encoded.get(binding)
        if attrs is None:
            attrs = tuple(coding.encode(binding.attrs[attr.name]) for attr, coding in self._attrs)
            if binding.is_shared:
                remember(self._encoded, binding, attrs)
        if call.constants:
            values = [None if value is None else value.tolist() for value in call.constants]
            attrs = (*attrs, json.dumps(values))
        return (*binding.inputs.group(inputs), *attrs)

    def read(self, args: Sequence[Any]) -> tuple[BoundCall, list[torch.Tensor]]:
        """The reverse of `write`, for arguments that may have come from anywhere."""
        layout = self._op_def.input_layout(args)
        inputs, rest = layout.spread(args[: len(layout.args)]), args[len(layout.args) :]
        # Unlike ==, repr tells 0.0 from -0.0, and finds a NaN again.
        key = repr(rest), layout.lengths, *[tensor.dtype for tensor in inputs]
        call = self._decoded.get(key)
        if call is None:
            call = self._decode(inputs, layout.lengths, rest)
            if len(key[0]) <= MAX_KEY_BYTES:
                remember(self._decoded, key, call)
        return call, inputs

    def _decode(
        self, inputs: Sequence[torch.Tensor], lengths: tuple[int | None, ...], rest: Sequence[Any]
    ) -> BoundCall:
        with blaming(self._op.name):
            attrs = {
                attr.name: coding.decode(value)
                for (attr, coding), value in zip(self._attrs, rest, strict=False)
                if value is not None
            }
            types = tuple([own_type(tensor.dtype) for tensor in inputs])
            binding = self._op.binder.bind(types, lengths, attrs)
        constants: tuple[Any, ...] = ()
        if binding.value_inputs:
            constants = _read_constants(binding, *rest[len(self._attrs) :])
        return BoundCall(self._op, binding, self._label, constants)


def _may_go_unseen(attr: AttrDef, op_def: OpDef) -> bool:
    """Whether an inferred attr is the type of lists alone, which may be empty."""
    typed = [arg for arg in op_def.inputs if arg.type_attr == attr.name]
    return bool(typed) and all(arg.number_attr for arg in typed)


def _read_constants(binding: Binding, text: str | None = None) -> tuple[Any, ...]:
    values = json.loads(text) if text else [None] * len(binding.value_inputs)
    return tuple(
        None if value is None else np.array(value, binding.input_types[position].numpy)
        for position, value in zip(binding.value_inputs, values, strict=True)
    )
