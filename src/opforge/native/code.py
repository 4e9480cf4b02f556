"""A compiled kernel: its code, and the entry that this has for each choice of dtypes."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from opforge.data.dtypes import DType
from opforge.defs.attr_def import AttrDef
from opforge.native.signature import ELEMENTS, Signature
from opforge.support.caching import cached_property

Ranks: TypeAlias = tuple[int | None, ...]
"""Of tensors. None stands for one that is absent."""


class Code(ABC):
    """A function in some language."""

    library: str
    __name__: str
    link_flags: Sequence[str] = ()
    is_typed_by_rank = False
    """Whether it is compiled sooner, and for more ranks, if it is told those of the call."""

    @property
    @abstractmethod
    def unit(self) -> Hashable:
        """Entries of equal units go into one object file. Its repr is the same in any process."""

    @abstractmethod
    def obstacle(self, types: Sequence[DType]) -> str:
        """Why it cannot be compiled here for these values of the type attrs, or nothing."""

    @abstractmethod
    def compile(self, entries: Sequence[Entry]) -> bytes:
        """An object file, with each entry of this unit as an `opforge_entry` under its symbol."""

    @abstractmethod
    def load(self, entry: Entry) -> int:
        """The entry's address in this process, for good."""

    def stands_alone(self, entry: Entry) -> bool:
        """If not, the entry has an address but no object file."""
        return True

    def digest(self, entry: Entry) -> bytes:
        """It differs whenever the code at that address does."""
        return hashlib.sha256(entry.symbol.encode() + entry.object_file).digest()


class Compiled:
    """The implementation of a kernel: code that is held to an op's signature."""

    def __init__(self, code: Code, signature: Signature, choices: Mapping[str, Any]) -> None:
        """`choices` has the values of each attr that the kernel is registered for."""
        self.code, self.signature, self._choices = code, signature, choices
        self.__name__ = code.__name__
        self._entries: dict[Hashable, Entry] = {}

    def registered_types(self, attr: AttrDef) -> list[DType]:
        return [
            x for x in self._choices.get(attr.name) or attr.allowed or ELEMENTS if x in ELEMENTS
        ]

    def obstacle(self, attrs: Mapping[str, Any]) -> str:
        """Why it cannot serve a call, or nothing."""
        types = self._types(attrs)
        lacking = [dtype for dtype in types if dtype not in ELEMENTS]
        return f"compiled code has no {lacking[0]}" if lacking else self.code.obstacle(types)

    def entry(self, attrs: Mapping[str, Any], ranks: Ranks = ()) -> Entry:
        """A caller that knows the `ranks` of all its inputs and results should give them."""
        key = self._types(attrs), ranks if self.code.is_typed_by_rank else ()
        return self._entries.setdefault(key, Entry(self.code, self.signature, *key))

    def _types(self, attrs: Mapping[str, Any]) -> tuple[DType, ...]:
        """Any type serves for an input that is absent."""
        return tuple(
            attrs[attr.name] or next(iter(self.registered_types(attr)), None)  # type: ignore[misc]
            for attr in self.signature.type_attrs
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.code, self.signature, self._choices)


class Entry:
    """It is compiled when it is first asked for its object file or its address."""

    def __init__(
        self, code: Code, signature: Signature, types: tuple[DType, ...], ranks: Ranks = ()
    ) -> None:
        self.code, self.signature, self.types, self.ranks = code, signature, types, ranks

    @cached_property
    def symbol(self) -> str:
        facts = self.code.unit, self.code.__name__, self.signature.op_def.name, self.types
        return f"opforge_{hashlib.sha256(ascii((facts, self.ranks)).encode()).hexdigest()[:24]}"

    @cached_property
    def object_file(self) -> bytes:
        return self.code.compile([self])

    @cached_property
    def stands_alone(self) -> bool:
        return self.code.stands_alone(self)

    @cached_property
    def address(self) -> int:
        return self.code.load(self)
