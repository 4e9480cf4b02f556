"""What a loop's parameters stand for, and their types in numba. It needs numba."""

from __future__ import annotations

import inspect
from types import FunctionType
from typing import Any

import numba
from numba import types

from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import parameter_name
from opforge.native.code import Entry, Ranks

BYTES = types.Array(types.uint8, 1, "C", readonly=True)
_ATTR_TYPES = {
    "int": types.int64,
    "float": types.float64,
    "bool": types.boolean,
    "string": types.unicode_type,
    "list(int)": types.Array(types.int64, 1, "C", readonly=True),
    "list(float)": types.Array(types.float64, 1, "C", readonly=True),
}


class Parameters:
    """For one choice of dtypes and ranks."""

    def __init__(self, loop: FunctionType, entry: Entry, ranks: Ranks) -> None:
        self.name, self.signature, self.ranks = loop.__name__, entry.signature, ranks
        self.dtypes = entry.types
        self.types: list[Any] = []
        self.words: list[int | None] = []
        """For each, the word of the call that holds it. None where its type says it all."""

        signature = self.signature
        for tensor, rank in zip(signature.tensors, ranks, strict=True):
            element = numba.from_dtype(signature.dtype_of(tensor.arg, entry.types).numpy)
            if rank is None:
                self._add(types.none)
            else:
                self._add(types.Array(element, rank, "C", not tensor.is_written), tensor.word)
        attrs = {parameter_name(attr.name): attr for attr in signature.declared.attrs}
        for parameter in list(inspect.signature(loop, follow_wrapped=False).parameters.values())[
            len(ranks) :
        ]:
            if parameter.name in attrs and parameter.kind is not parameter.POSITIONAL_ONLY:
                self._add_attr(attrs[parameter.name])
            else:
                self._add(types.Omitted(parameter.default))

    def _add(self, kind: Any, word: int | None = None) -> None:
        self.types.append(kind)
        self.words.append(word)

    def _add_attr(self, attr: AttrDef) -> None:
        signature = self.signature
        if attr.kind == "type":
            dtype = self.dtypes[signature.type_attrs.index(attr)]
            self._add(types.NumberClass(numba.from_dtype(dtype.numpy)))
        else:
            kind = _ATTR_TYPES[attr.type]
            word = signature.first_attr_word + signature.attrs.index(attr)
            self._add(types.Optional(kind) if attr.is_optional else kind, word)

    def __str__(self) -> str:
        tensors = zip(self.signature.tensors, self.types, strict=False)
        parts = [f"{tensor.arg.name}: {kind}" for tensor, kind in tensors]
        attrs = [parameter_name(attr.name) for attr in self.signature.attrs]
        return f"def {self.name}({', '.join(parts + ['*'] * bool(attrs) + attrs)})"
