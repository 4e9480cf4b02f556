"""Where a framework casts the inputs of its own ops, those of a declared op are cast too."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opforge.binding.binder import Binding
from opforge.binding.inference import InputType
from opforge.core.call import Call
from opforge.data.dtypes import BY_NAME, DType, as_dtype
from opforge.defs.layout import Layout

_FLOATS = [BY_NAME[name] for name in ("float16", "bfloat16", "float32", "float64")]


class Policy(ABC):
    """One such rule. It is asked about a call whose dtypes do not fit."""

    restores_results = False
    """Whether a result goes back to the dtype of the inputs that it shares a type with."""

    @abstractmethod
    def applies_to(self, value: Any) -> bool:
        """Whether it is in force now, for this input."""

    @abstractmethod
    def cast(self, tensor: Any, dtype: DType) -> Any | None:
        """None if it makes no such cast."""

    def types(self, call: Call, types: Sequence[InputType]) -> list[InputType]:
        """Floats that share a type get the narrowest that the op allows and that holds them all."""
        op_def, types = call.op.op_def, list(types)
        args = [arg for _, arg in Layout(op_def.inputs, call.lengths).slots]
        sharing = defaultdict(list)
        for position, arg in enumerate(args):
            if any(types[position] is dtype for dtype in _FLOATS):
                sharing[arg.type].append(position)
        for declared, positions in sharing.items():
            target = _holding([types[i] for i in positions], _allowed(call, declared))
            for position in positions if target else ():
                if self.applies_to(call.inputs[position]) and not args[position].is_ref:
                    types[position] = target or types[position]
        return types


POLICIES: list[Policy] = []
"""Those of the libraries that run on top of any framework, as Keras does."""


def restored_types(binding: Binding, given: Mapping[int, DType]) -> dict[int, DType]:
    """For each output whose type was that of inputs which all had another, that other one.

    `given` has the dtype that each tensor had, by its position among the inputs.
    """
    sharing = defaultdict(set)
    for position, dtype in given.items():
        sharing[binding.inputs.slots[position][1].type].add(dtype)
    outputs = enumerate(zip(binding.visible.slots, binding.output_types, strict=False))
    return {
        position: next(iter(before))
        for position, ((_, arg), dtype) in outputs
        if len(before := sharing[arg.type]) == 1 and dtype not in before
    }


def _allowed(call: Call, declared: DType | str) -> Iterable[DType]:
    if not isinstance(declared, str):
        return [declared]
    attr, given = call.op.op_def.attr(declared), call.attrs.get(declared)
    if attr.is_list:
        return []
    return attr.allowed or _FLOATS if given is None else [as_dtype(given)]


def _holding(types: Sequence[Any], allowed: Iterable[DType]) -> DType | None:
    def holds_all(wide: DType) -> bool:  # neither of the two 16-bit types holds the other
        return all(wide is x or wide.numpy.itemsize > x.numpy.itemsize for x in types)

    return next((dtype for dtype in _FLOATS if dtype in allowed and holds_all(dtype)), None)
