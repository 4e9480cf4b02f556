"""The two tables of converters, which plugins and users fill."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from opforge.binding import functions
from opforge.core.op import Op
from opforge.errors import RegistrationError, check_replaceable
from opforge.plugins import is_standard, load_plugins
from opforge.support.location import Origin, user_origin
from opforge.support.messages import brief

F = TypeVar("F", bound=Callable[..., Any])


class Importer(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    origin: Origin


class Exporter(NamedTuple):
    function: Callable[..., Any]
    keywords: tuple[str, ...]
    origin: Origin


IMPORTERS: dict[tuple[str, str], Importer] = {}
"""By domain and op type."""
EXPORTERS: dict[Op, Exporter] = {}


def importer(op_type: str, *, domain: str = "", replace: bool = False) -> Callable[[F], F]:
    """Register a function that computes an ONNX node with ops.

    It takes the node's inputs, with None for one that is left out, and by keyword the attributes
    that it names. It may also name `opset` and `output_count`. It returns a value, or a sequence
    of them, and raises NotImplementedError with the name of a form that it does not support.
    """
    if not (isinstance(op_type, str) and isinstance(domain, str)):
        raise RegistrationError(f"importer takes the name of an ONNX op, not {brief(op_type)}")
    origin, key = user_origin(), (plain_domain(domain), op_type)

    def register(function: F) -> F:
        converter = Importer(function, inspect.signature(function), origin)
        _enter(IMPORTERS, key, converter, f"an ONNX importer for {op_type}", replace)
        return function

    return register


def exporter(op: Op, *, replace: bool = False) -> Callable[[F], F]:
    """Register a function that writes a node of `op` as ONNX nodes.

    It has the form of a kernel, with a Writer before the inputs, which are graph values. It may
    also name `outputs`, for the node's own values. It returns what the Writer gave it, and raises
    NotImplementedError with the name of a form that it does not support.
    """
    if not isinstance(op, Op):
        raise RegistrationError(f"exporter takes an op, not {brief(op)}")
    origin, op_def = user_origin(), op.op_def

    def register(function: F) -> F:
        positionals = ["onnx", *(arg.name for arg in op_def.inputs)]
        attrs = functions.attr_keywords(op_def)
        keywords = functions.keywords_taken(function, positionals, attrs, ["outputs"])
        converter = Exporter(function, keywords, origin)
        _enter(EXPORTERS, op, converter, f"an ONNX exporter for {op.name}", replace)
        return function

    return register


def plain_domain(domain: str) -> str:
    """ONNX's own domain has two spellings."""
    return "" if domain == "ai.onnx" else domain


def load_converters() -> None:
    """Import the modules that packages list under the entry point `opforge.onnx`."""
    load_plugins()
    load_plugins("onnx")


def _enter(table: dict[Any, Any], key: Any, converter: Any, what: str, replace: bool) -> None:
    # Anyone may shadow a standard converter, so that a later release cannot break them.
    if not is_standard(converter.origin):
        load_converters()
    if key in table and not is_standard(table[key].origin):
        check_replaceable(what, table[key].origin, converter.origin, replace)
    table[key] = converter
