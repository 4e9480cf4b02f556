"""Reads the values that are one token: numbers, bools, types and strings."""

from __future__ import annotations

import math
import re

from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.defs.values import to_text
from opforge.spec.faults import SpecFault
from opforge.spec.syntax import Syntax
from opforge.support.messages import brief

_BOOLS = {
    **dict.fromkeys(("true", "True", "t", "1"), True),
    **dict.fromkeys(("false", "False", "f", "0"), False),
}
_FLOAT_SUFFIX = re.compile(r"(?<=[0-9.])[fF]$")
_SIMPLE_ESCAPES = dict(zip("abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_PIECE = re.compile(
    r"\\(?:(?P<octal>[0-7]{1,3})|x(?P<hex>[0-9a-fA-F]+)"
    r"|(?P<unicode>u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|(?P<simple>.))|(?P<plain>[^\\]+)",
    re.DOTALL,
)


def read_int(syntax: Syntax) -> int:
    syntax.expect("an int", "NUMBER", "DIGITS")
    try:
        return int(syntax.text, 0)
    except ValueError:
        is_octal = re.fullmatch(r"[+-]?0[0-9]+", syntax.text)
        hint = ": a leading zero could mean octal" if is_octal else ""
        raise syntax.fault(f"{brief(syntax.text)} is not an int{hint}") from None


def read_float(syntax: Syntax) -> float:
    syntax.expect("a float", "NUMBER", "NAME")
    try:
        value = float(_FLOAT_SUFFIX.sub("", syntax.text))
    except ValueError:
        raise syntax.fault(f"{brief(syntax.text)} is not a float") from None
    if math.isinf(value) and "inf" not in syntax.text.lower():
        raise syntax.fault(f"{brief(syntax.text)} is too large for a float")
    return math.nan if math.isnan(value) else value  # -nan would not print back


def read_bool(syntax: Syntax) -> bool:
    if syntax.text not in _BOOLS:
        raise syntax.fault("expected true or false")
    return _BOOLS[syntax.text]


def read_type(syntax: Syntax, *more_names: str) -> DType:
    syntax.expect("a type, such as float or DT_FLOAT", "NAME")
    if syntax.text not in dtypes.BY_NAME:
        raise syntax.fault(dtypes.unknown_type(syntax.text, *more_names))
    return dtypes.BY_NAME[syntax.text]


def read_string(syntax: Syntax) -> str:
    """Escapes are C's, and like C's they stand for bytes. Adjacent strings are joined."""
    syntax.expect("a quoted string", "STRING", "strings")
    return to_text(b"".join(map(_read_bytes, syntax.children or [syntax])))


def _read_bytes(syntax: Syntax) -> bytes:
    data = bytearray()
    for piece in _PIECE.finditer(syntax.text, 1, len(syntax.text) - 1):
        try:
            if piece["plain"]:
                data += piece["plain"].encode()
            elif piece["unicode"]:
                data += chr(int(piece["unicode"][1:], 16)).encode()
            elif piece["simple"]:
                data.append(_SIMPLE_ESCAPES[piece["simple"]])
            else:
                data.append(int(piece["hex"], 16) if piece["hex"] else int(piece["octal"], 8))
        except (KeyError, OverflowError, ValueError):
            problem = f"{brief(piece[0])} is not valid in a string"
            start, end = piece.span()
            raise SpecFault(problem, syntax.start + start, syntax.start + end) from None
    return bytes(data)
