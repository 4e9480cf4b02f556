"""What a compiled kernel takes, and which word of a call holds each of those. See `abi.h`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from attrs import frozen

from opforge.data.dtypes import BY_NAME, DType
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.errors import RegistrationError

ELEMENTS = {
    BY_NAME[name]: element
    for name, element in {
        "float32": "float",
        "float64": "double",
        "float16": "opforge::half",
        "bfloat16": "opforge::bfloat16",
        "complex64": "std::complex<float>",
        "complex128": "std::complex<double>",
        "bool": "bool",
        **{f"{u}int{bits}": f"{u}int{bits}_t" for u in ("", "u") for bits in (8, 16, 32, 64)},
    }.items()
}
"""The dtypes that compiled code takes, as C++ names them."""

_PLAIN_ATTRS = ("int", "float", "bool", "string", "list(int)", "list(float)")


class Parameter(NamedTuple):
    arg: ArgDef
    word: int
    is_written: bool


class Origins(NamedTuple):
    """How the args of a derived op stand for those of its parent. See `core.derived_ops`."""

    parent: OpDef
    is_forward: bool
    saved: tuple[bool, ...]
    """For each of the parent's inputs and results. The others are passed as outlines."""

    @property
    def given_and_found(self) -> tuple[range, range]:
        """The positions of the values whose derivatives the op takes, and gives."""
        count = len(self.parent.inputs)
        inputs, outputs = range(count), range(count, count + len(self.parent.outputs))
        return (inputs, outputs) if self.is_forward else (outputs, inputs)


@frozen
class Signature:
    op_def: OpDef
    """Of the op that the kernel belongs to, which may be a derived one."""
    tensors: tuple[Parameter, ...]
    cleared: tuple[Parameter, ...]
    """The results that the kernel does not see, and that its entry sets to zero."""
    origins: Origins | None

    @staticmethod
    def of(op_def: OpDef, origins: Origins | None = None) -> Signature:
        _require_compilable(origins.parent if origins else op_def)
        args, count = (*op_def.inputs, *op_def.results), len(op_def.inputs)
        every = [Parameter(arg, i, i >= count or arg.is_ref) for i, arg in enumerate(args)]
        if origins is None:
            return Signature(op_def, tuple(every), (), None)
        parent, (given, found) = origins.parent, origins.given_and_found
        originals = (*parent.inputs, *parent.results)
        varies = [parent.may_vary(originals[position]) for position in found]
        pairs = list(zip(every, [*origins.saved, *[True] * len(given), *varies], strict=True))
        cleared = [x for x, is_seen in pairs if x.is_written and not is_seen]
        return Signature(op_def, tuple(x for x, seen in pairs if seen), tuple(cleared), origins)

    @property
    def declared(self) -> OpDef:
        """The op as its author wrote it."""
        return self.origins.parent if self.origins else self.op_def

    @property
    def type_attrs(self) -> list[AttrDef]:
        return [attr for attr in self.declared.attrs if attr.kind == "type"]

    @property
    def attrs(self) -> list[AttrDef]:
        """The others, whose words follow those of the tensors."""
        return [attr for attr in self.declared.attrs if attr.kind != "type"]

    @property
    def first_attr_word(self) -> int:
        return len(self.op_def.inputs) + len(self.op_def.results)

    def dtype_of(self, arg: ArgDef, types: Sequence[DType]) -> DType:
        """`types` follows `type_attrs`."""
        if isinstance(arg.type, DType):
            return arg.type
        return types[[attr.name for attr in self.type_attrs].index(arg.type)]


def is_inline(attr: AttrDef) -> bool:
    """Whether its word holds its value, and not a view."""
    return attr.type in ("int", "float", "bool") and not attr.is_optional


def _require_compilable(op_def: OpDef) -> None:
    for arg in (*op_def.inputs, *op_def.outputs, *op_def.residuals):
        if op_def.is_list(arg):
            raise RegistrationError(f"a compiled kernel takes no list of tensors, as '{arg}' is")
        if isinstance(arg.type, DType) and arg.type not in ELEMENTS:
            raise RegistrationError(f"a compiled kernel takes no {arg.type}, as '{arg}' is")
        if arg.is_ref and arg not in op_def.inputs:
            raise RegistrationError(f"a compiled kernel gives no Ref, as '{arg}' is")
    for attr in op_def.attrs:
        if attr.type not in ("type", *_PLAIN_ATTRS):
            raise RegistrationError(
                f"a compiled kernel takes no attr of type {attr.type}, as {attr.name} is"
            )
    if op_def.data_sizes:
        raise RegistrationError(
            "a compiled kernel fills outputs that exist already, "
            f"so their size {op_def.data_sizes[0]} cannot depend on the data"
        )
