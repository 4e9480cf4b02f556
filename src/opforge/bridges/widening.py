"""In mixed precision, the dtypes to which the inputs of a call are widened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from opforge.binding.inference import InputType
from opforge.core.call import Call
from opforge.data.dtypes import BY_NAME, DType, as_dtype
from opforge.defs.layout import Layout

_FLOATS = [BY_NAME[name] for name in ("float16", "bfloat16", "float32", "float64")]


class Policy(NamedTuple):
    """The mixed precision of a library that runs on top of any framework, as Keras does."""

    applies_to: Callable[[Any], bool]
    """Whether it is in force now, for this input."""
    cast: Callable[[Any, DType], Any]


POLICIES: set[Policy] = set()


def policy_for(inputs: Sequence[Any]) -> Policy | None:
    return next((policy for policy in POLICIES if any(map(policy.applies_to, inputs))), None)


def widened(
    call: Call, types: Sequence[InputType], applies_to: Callable[[Any], bool]
) -> list[InputType]:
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
            if applies_to(call.inputs[position]) and not args[position].is_ref:
                types[position] = target or types[position]
    return types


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
