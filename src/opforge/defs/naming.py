"""What ops, attrs and args may be called, and what Python calls them."""

from __future__ import annotations

import keyword
import re

from opforge.data import dtypes
from opforge.support.messages import brief

MAX_NAME_LENGTH = 200

_OP_NAME = re.compile(r"[A-Z_]\w*(>[A-Z]\w*)*", re.ASCII)
_ATTR_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_ARG_NAME = re.compile(r"[a-z][a-z0-9_]*")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z0-9])(?=[A-Z][a-z]|V[0-9])")


def op_name_fault(name: object) -> str | None:
    return _fault(name, _OP_NAME, "an op's name is CamelCase, such as 'MaxPool' or 'Ns>MaxPool'")


def attr_name_fault(name: str) -> str | None:
    if isinstance(name, str) and name.removesuffix("_ref") in dtypes.BY_PLAIN_NAME:
        return f"an attr cannot be called {name!r}, which is the name of a type"
    return _fault(name, _ATTR_NAME, "an attr's name is a letter, then letters, digits or '_'")


def arg_name_fault(name: str) -> str | None:
    return _fault(name, _ARG_NAME, "an input's or output's name is lowercase, such as 'x_1'")


def _fault(name: object, pattern: re.Pattern[str], rule: str) -> str | None:
    if not (isinstance(name, str) and pattern.fullmatch(name)):
        return f"{rule}, not {brief(name)}"
    if len(name) > MAX_NAME_LENGTH:
        return f"a name may have at most {MAX_NAME_LENGTH} characters"
    return None


def parameter_name(name: str) -> str:
    """The keyword for an input or attr. `name` itself is taken: it names the node."""
    return name + "_" if keyword.iskeyword(name) or name == "name" else name


def field_name(name: str) -> str:
    return name + "_" if keyword.iskeyword(name) else name


def function_name(op_name: str) -> str:
    """An op's dotted path under `of.ops`.

    >>> [function_name(name) for name in ("Conv2D", "TopKV2", "Assert", "Ns>My")]
    ['conv2d', 'top_k_v2', 'assert_', 'ns.my']
    """
    return ".".join(field_name(_WORD_START.sub("_", part).lower()) for part in op_name.split(">"))
