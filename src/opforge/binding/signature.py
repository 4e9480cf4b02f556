"""How an op looks as a Python function."""

from __future__ import annotations

from inspect import Parameter, Signature

from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef


def positional_attrs(op_def: OpDef) -> list[AttrDef]:
    """The attrs that follow the inputs: first the required ones, then those with defaults."""
    given = [attr for attr in op_def.attrs if attr.name not in op_def.inferred_attrs]
    return sorted(given, key=lambda attr: attr.has_default)


def inferred_attrs(op_def: OpDef) -> list[AttrDef]:
    return [attr for attr in op_def.attrs if attr.name in op_def.inferred_attrs]


def signature_of(op_def: OpDef) -> Signature:
    anywhere, by_keyword = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    parameters = [Parameter(parameter_name(arg.name), anywhere) for arg in op_def.inputs]
    for attr in positional_attrs(op_def):
        default = attr.default if attr.has_default else Parameter.empty
        parameters.append(Parameter(parameter_name(attr.name), anywhere, default=default))
    keywords = [parameter_name(attr.name) for attr in inferred_attrs(op_def)]
    parameters += [Parameter(name, by_keyword, default=None) for name in (*keywords, "name")]
    return Signature(parameters)


def docstring_of(op_def: OpDef) -> str:
    paragraphs = [f"{op_def.name}{signature_of(op_def)}", op_def.doc]
    if op_def.deprecation:
        paragraphs.append(f"Deprecated. {op_def.deprecation.explanation}".strip())
    attrs = [*map(str, positional_attrs(op_def))]
    attrs += [f"{attr} (inferred)" for attr in inferred_attrs(op_def)]
    for title, specs in (("Inputs", op_def.inputs), ("Attrs", attrs), ("Outputs", op_def.outputs)):
        if specs:
            paragraphs.append("\n    ".join([f"{title}:", *map(str, specs)]))
    return "\n\n".join(filter(None, paragraphs))
