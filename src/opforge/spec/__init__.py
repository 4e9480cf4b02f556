"""The spec language: from text such as `T: {int32, float}` to the records in `opforge.defs`."""

from __future__ import annotations

import functools

from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.spec import args, attrs, syntax
from opforge.spec.faults import SpecFault

__all__ = ["SpecFault", "parse_arg", "parse_attr"]


def parse_attr(text: str) -> AttrDef:
    syntax.check_size(text)
    # A short spec can expand to a large tensor, which the cache should not keep alive.
    return _parse_attr.__wrapped__(text) if "tensor_shape" in text else _parse_attr(text)


def parse_arg(text: str) -> ArgDef:
    syntax.check_size(text)
    return _parse_arg(text)


@functools.lru_cache(maxsize=4096)
def _parse_attr(text: str) -> AttrDef:
    return attrs.read_attr(syntax.parse(text, "attr"))


@functools.lru_cache(maxsize=4096)
def _parse_arg(text: str) -> ArgDef:
    return args.read_arg(syntax.parse(text, "arg"))
