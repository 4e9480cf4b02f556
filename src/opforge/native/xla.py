"""Loads `runtime/xla.cc`, and writes the plan by which it calls a kernel."""

from __future__ import annotations

import ctypes
import enum
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opforge.binding.binder import Binding
from opforge.data.arrays import Array
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import ABSENT
from opforge.native import toolchain
from opforge.native.calling import as_view
from opforge.native.code import Entry
from opforge.native.signature import is_inline

_WORD = struct.Struct("q")


class _Record(enum.IntEnum):
    ABSENT, OPERAND, RESULT, NUMBER, ARRAY = range(5)


class Handler:
    def __init__(self, headers: str) -> None:
        """`headers` is the folder of those that jaxlib has installed."""
        code = toolchain.object_file('#include "xla.cc"\n', ["-O2", f"-I{headers}"])
        self._library = toolchain.load(toolchain.library([code]))
        self.function = self._library.opforge_handler

    def plan(self, entry: Entry, binding: Binding) -> Array:
        """Its key follows the machine code, so that an edited kernel makes another program."""
        (key,) = _WORD.unpack_from(entry.code.digest(entry))
        self._library.opforge_add_kernel(ctypes.c_int64(key), ctypes.c_void_p(entry.address))
        records = list(_records(entry, binding))
        return np.array([key, len(records), *(word for x in records for word in x)], np.int64)


def _records(entry: Entry, binding: Binding) -> Iterator[Sequence[int]]:
    for layout, kind in ((binding.inputs, _Record.OPERAND), (binding.outputs, _Record.RESULT)):
        yield from ([_Record.ABSENT if length == ABSENT else kind] for length in layout.lengths)
    yield from (_attr_record(attr, binding.attrs[attr.name]) for attr in entry.signature.attrs)


def _attr_record(attr: AttrDef, value: Any) -> list[int]:
    if is_inline(attr):
        return [_Record.NUMBER, *_words(struct.pack("d" if attr.kind == "float" else "q", value))]
    if (view := as_view(attr, value)) is None:
        return [_Record.ABSENT]
    words = _words(view.tobytes())
    return [_Record.ARRAY, view.ndim, view.size, len(words), *words]


def _words(data: bytes) -> list[int]:
    return [word for (word,) in _WORD.iter_unpack(data + bytes(-len(data) % _WORD.size))]
