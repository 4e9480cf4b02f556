"""How an op looks as a Python function."""

from __future__ import annotations

from inspect import Parameter, Signature
from textwrap import indent
from typing import Any

from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef


class _Missing:
    def __repr__(self) -> str:
        return "<required>"

    def __reduce__(self) -> str:
        return "MISSING"


MISSING: Any = _Missing()
"""An argument that was not given. Python wants a default for all that follows an optional input."""


def positional_attrs(op_def: OpDef) -> list[AttrDef]:
    """The attrs that follow the inputs: first the required ones, then those with defaults."""
    given = [attr for attr in op_def.attrs if attr.name not in op_def.inferred_attrs]
    return sorted(given, key=lambda attr: attr.has_default)


def inferred_attrs(op_def: OpDef) -> list[AttrDef]:
    return [attr for attr in op_def.attrs if attr.name in op_def.inferred_attrs]


def signature_of(op_def: OpDef) -> Signature:
    anywhere, by_keyword = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    defaults = {arg.name: None if arg.is_optional else MISSING for arg in op_def.inputs}
    defaults |= {a.name: a.default if a.has_default else MISSING for a in positional_attrs(op_def)}
    parameters, follows_default = [], False
    for name, default in defaults.items():
        follows_default |= default is not MISSING
        shown = default if follows_default else Parameter.empty
        parameters.append(Parameter(parameter_name(name), anywhere, default=shown))
    keywords = [parameter_name(attr.name) for attr in inferred_attrs(op_def)]
    parameters += [Parameter(name, by_keyword, default=None) for name in (*keywords, "name")]
    return Signature(parameters)


def docstring_of(op_def: OpDef) -> str:
    paragraphs = [f"{op_def.name}{signature_of(op_def)}", op_def.doc]
    if op_def.deprecation:
        paragraphs.append(f"Deprecated. {op_def.deprecation.explanation}".strip())
    attrs = [*map(_entry, positional_attrs(op_def))]
    attrs += [_entry(attr, " (inferred)") for attr in inferred_attrs(op_def)]
    inputs, outputs = [*map(_entry, op_def.inputs)], [*map(_entry, op_def.outputs)]
    for title, entries in (("Inputs", inputs), ("Attrs", attrs), ("Outputs", outputs)):
        if entries:
            paragraphs.append("\n    ".join([f"{title}:", *entries]))
    return "\n\n".join(filter(None, paragraphs))


def _entry(record: ArgDef | AttrDef, remark: str = "") -> str:
    return f"{record}{remark}\n{indent(record.doc, 8 * ' ')}".rstrip()
