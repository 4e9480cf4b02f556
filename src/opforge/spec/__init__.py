"""The spec language: from text such as `T: {int32, float}` to the records in `opforge.defs`."""

from __future__ import annotations

import functools

from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.spec import args, attrs, syntax
from opforge.spec.faults import SpecFault
from opforge.spec.misspellings import respelt

__all__ = ["SpecFault", "correction", "parse", "parse_arg", "parse_attr"]


def parse(role: str, text: str) -> AttrDef | ArgDef:
    """The spec of an "attr", an "input", an "output" or a "residual"."""
    record = parse_attr(text) if role == "attr" else parse_arg(text)
    if role in ("output", "residual") and record.is_optional:
        raise SpecFault.at_word("only an input can be optional", text, "?")
    return record


def correction(role: str, text: str) -> str | None:
    """A valid spec, if the faulty one spells something as other languages do."""
    meant = respelt(text, is_attr=role == "attr")
    try:
        return None if meant == text else str(parse(role, meant))
    except SpecFault:
        return None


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
