"""An op's declaration as a PyTorch schema, and a call as arguments that fit it."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from opforge.binding.binder import MAX_KEY_BYTES, Binding
from opforge.binding.signature import inferred_attrs, positional_attrs
from opforge.bridges.torch import functions
from opforge.bridges.torch.tensors import own_type, require_dense, torch_type
from opforge.core.call import BoundCall, Call
from opforge.core.op import Op
from opforge.data.shapes import Shape
from opforge.defs.attr_def import AttrDef
from opforge.defs.dicts import value_from_dict, value_to_dict
from opforge.defs.layout import Layout, Lengths
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.defs.values import has_symbols
from opforge.errors import ValidationError, blaming
from opforge.support.caching import remember

_UNKNOWN_RANK = [-2]
_NUMBERS = {"int": "SymInt", "float": "float", "bool": "bool"}


class _Coding(NamedTuple):
    """How the values of an attr pass through PyTorch's dispatcher."""

    type: str
    encode: Callable[[Any], Any] = lambda value: value
    decode: Callable[[Any], Any] = lambda value: value


def _encode_shape(shape: Shape) -> list[int]:
    return _UNKNOWN_RANK if shape.rank is None else [-1 if n is None else n for n in shape]


def _decode_shape(dims: list[Any]) -> list[Any] | None:
    return None if not has_symbols(tuple(dims)) and dims == _UNKNOWN_RANK else dims


_CODINGS = {
    **{kind: _Coding(name) for kind, name in _NUMBERS.items()},
    **{f"list({kind})": _Coding(f"{name}[]", list) for kind, name in _NUMBERS.items()},
    "string": _Coding("str"),
    "list(string)": _Coding("str[]", list),
    "type": _Coding("ScalarType", torch_type, own_type),
    "shape": _Coding("SymInt[]", _encode_shape, _decode_shape),
    **dict.fromkeys(("func", "list(func)"), _Coding("str", functions.encode, functions.decode)),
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

    An optional list is a `Tensor?[]`, which is `[None]` when it is absent. The dispatcher does not
    look inside a `Tensor[]?`, so autograd could miss the call.
    """

    def __init__(self, op: Op, label: str) -> None:
        self._op, self._label = op, label
        op_def = self._op_def = op.op_def
        attrs = positional_attrs(op_def)
        attrs += [attr for attr in inferred_attrs(op_def) if _may_go_unseen(attr, op_def)]
        self._attrs = [(attr, _CODINGS.get(attr.type, _AS_JSON)) for attr in attrs]
        self._encoded: dict[Binding, tuple[Any, ...]] = {}
        self._decoded: dict[Hashable, BoundCall] = {}

    @property
    def attrs(self) -> list[tuple[AttrDef, bool]]:
        """Those that it has, each with whether its argument may be None."""
        inferred = self._op_def.inferred_attrs
        return [(attr, attr.has_default or attr.name in inferred) for attr, _ in self._attrs]

    def __str__(self) -> str:
        op_def = self._op_def
        arguments: list[tuple[str, bool]] = []  # each with whether it may be left out
        for position, arg in enumerate(op_def.inputs):
            mutation, mark = f"(a{position}!)" * arg.is_ref, "?" * arg.is_optional
            is_list = op_def.is_list(arg)
            text = f"Tensor{mutation}{mark}{'[]' * is_list} {parameter_name(arg.name)}"
            arguments.append((text, arg.is_optional and not is_list))
        for (attr, is_optional), (_, coding) in zip(self.attrs, self._attrs, strict=True):
            text = f"{coding.type}{'?' * is_optional} {parameter_name(attr.name)}"
            arguments.append((text, is_optional))
        if self._op.binder.reads_values:
            arguments.append(("str? _constants", True))
        required = max((i for i, (_, may) in enumerate(arguments) if not may), default=-1)
        texts = [text + "=None" * (i > required) for i, (text, _) in enumerate(arguments)]
        results = [
            "Tensor[]" if op_def.is_list(arg) else "Tensor" + "?" * arg.is_optional
            for arg in op_def.results
        ]
        returns = results[0] if len(results) == 1 else f"({', '.join(results)})"
        return f"({', '.join(texts)}) -> {returns}"

    def write(self, call: BoundCall, inputs: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        """The arguments for a call, with every attr spelt out."""
        binding = call.binding
        attrs = self._encoded.get(binding)
        if attrs is None:
            pairs = [(binding.attrs[attr.name], coding) for attr, coding in self._attrs]
            attrs = tuple([None if x is None else coding.encode(x) for x, coding in pairs])
            if binding.is_shared:
                remember(self._encoded, binding, attrs)
        if call.constants:
            values = [None if value is None else value.tolist() for value in call.constants]
            attrs = (*attrs, json.dumps(values))
        return (*self._groups(binding.inputs, inputs, absent_list=[None]), *attrs)

    def result(self, call: BoundCall, outputs: Sequence[Any]) -> Any:
        """What a kernel of PyTorch's returns for this flat row."""
        layout = call.binding.outputs
        if not layout.absent:
            return layout.pack(outputs)
        groups = self._groups(layout, outputs, absent_list=[])
        return groups[0] if len(groups) == 1 else tuple(groups)

    def read(self, args: Sequence[Any]) -> tuple[BoundCall, list[torch.Tensor]]:
        """The reverse of `write`, for arguments that may have come from anywhere."""
        layout, inputs, rest = self._split(args)
        # Unlike ==, repr tells 0.0 from -0.0, and finds a NaN again.
        key = repr(rest), layout.lengths, *[tensor.dtype for tensor in inputs]
        call = self._decoded.get(key)
        if call is None:
            call = self._decode(inputs, layout.lengths, rest)
            if len(key[0]) <= MAX_KEY_BYTES and not call.binding.is_symbolic:
                remember(self._decoded, key, call)
        require_dense(call, inputs)
        return call, inputs

    def admits(self, args: Sequence[Any]) -> bool:
        try:
            self.read(args)
        except ValidationError:
            return False
        return True

    def unbound(self, args: Sequence[Any]) -> Call:
        layout, inputs, rest = self._split(args)
        return Call(self._op, inputs, layout.lengths, self._attrs_in(rest), label=self._label)

    def _split(self, args: Sequence[Any]) -> tuple[Layout, list[torch.Tensor], Sequence[Any]]:
        op_def, count = self._op_def, len(self._op_def.inputs)
        groups, rest = args[:count], args[count:]
        if not op_def.flat_inputs:
            given = itertools.zip_longest(op_def.inputs, groups)
            groups = [_without_gap(x) if arg.is_optional else x for arg, x in given]
        layout = op_def.input_layout(groups)
        return layout, layout.spread(groups), rest

    def _attrs_in(self, rest: Sequence[Any]) -> dict[str, Any]:
        pairs = zip(self._attrs, rest, strict=False)
        return {attr.name: coding.decode(x) for (attr, coding), x in pairs if x is not None}

    def _groups(self, layout: Layout, flat: Sequence[Any], absent_list: Any) -> list[Any]:
        groups = layout.group(flat)
        for position, arg in enumerate(layout.args) if layout.absent else ():
            if groups[position] is None and self._op_def.is_list(arg):
                groups[position] = absent_list
        return groups

    def _decode(
        self, inputs: Sequence[torch.Tensor], lengths: Lengths, rest: Sequence[Any]
    ) -> BoundCall:
        with blaming(self._op.name):
            types = tuple([own_type(tensor.dtype) for tensor in inputs])
            binding = self._op.binder.bind(types, lengths, self._attrs_in(rest))
        constants: tuple[Any, ...] = ()
        if binding.value_inputs:
            constants = _read_constants(binding, *rest[len(self._attrs) :])
        return BoundCall(self._op, binding, self._label, constants)


def _without_gap(group: Any) -> Any:
    return None if isinstance(group, list) and len(group) == 1 and group[0] is None else group


def _may_go_unseen(attr: AttrDef, op_def: OpDef) -> bool:
    """Whether all the inputs that show an inferred attr may be absent, or empty lists."""
    showing = [arg for arg in op_def.inputs if attr.name in arg.attr_names]
    return all(x.is_optional or (x.number_attr and x.type_attr == attr.name) for x in showing)


def _read_constants(binding: Binding, text: str | None = None) -> tuple[Any, ...]:
    values = json.loads(text) if text else [None] * len(binding.value_inputs)
    return tuple(
        None if value is None else np.array(value, binding.input_types[position].numpy)
        for position, value in zip(binding.value_inputs, values, strict=True)
    )
