"""A reference page for a set of ops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from opforge.binding.signature import inferred_attrs, positional_attrs, signature_of
from opforge.core.op import Op
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import function_name
from opforge.defs.op_def import OpDef
from opforge.defs.printing import format_value
from opforge.publishing import markdown
from opforge.publishing.derivatives import derivative_facts, is_constant
from opforge.publishing.markdown import code

_COLUMNS = "Role", "Name", "Type", "Default", "Description"
_PROPERTIES = {
    "is_stateful": "stateful",
    "is_commutative": "commutative",
    "is_aggregate": "aggregate",
    "is_batched": "batched",
    "allows_uninitialized_input": "allows uninitialized input",
    "is_distributed_communication": "distributed communication",
}


def reference_page(module_name: str, ops: Sequence[Op]) -> str:
    """It leaves out kernels and file names, so that it is the same on every machine."""
    index = [
        (f"[{markdown.text(op.name)}](#{anchor})", _summary(op.op_def))
        for op, anchor in zip(ops, _anchors(ops), strict=True)
    ]
    blocks = [
        f"# Ops of {markdown.text(module_name)}",
        "Generated from the declarations by `opforge docs`.",
        markdown.table(("Op", "Summary"), index),
        *(block for op in ops for block in _section(op)),
    ]
    return "\n\n".join(blocks) + "\n"


def _anchors(ops: Sequence[Op]) -> Iterator[str]:
    """As GitHub derives them from headings."""
    seen: Counter[str] = Counter()
    for op in ops:
        anchor = op.name.lower().replace(">", "")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def _summary(op_def: OpDef) -> str:
    return markdown.text(op_def.summary.partition(">>>")[0])


def _section(op: Op) -> Iterator[str]:
    op_def = op.op_def
    yield f"## {markdown.text(op.name)}"
    yield markdown.code_block(f"{function_name(op.name)}{signature_of(op_def)}", "python")
    if op_def.deprecation:
        yield f"**Deprecated.** {markdown.text(op_def.deprecation.explanation)}".rstrip()
    yield from markdown.document(op_def.doc)
    if rows := list(_parts(op_def)):
        width = len(_COLUMNS) if any(row[-1] for row in rows) else -1
        yield markdown.table(_COLUMNS[:width], [row[:width] for row in rows])
    if properties := list(_properties(op)):
        yield f"Properties: {', '.join(properties)}."
    if facts := list(derivative_facts(op, code)):
        yield f"Derivatives: {'; '.join(facts)}."


def _parts(op_def: OpDef) -> Iterator[tuple[str, ...]]:
    for arg in op_def.inputs:
        yield _row("input", arg, "None" if arg.is_optional else "")
    for attr in (*positional_attrs(op_def), *inferred_attrs(op_def)):
        role = "attr, inferred" if attr.name in op_def.inferred_attrs else "attr"
        yield _row(role, attr, format_value(attr.default) if attr.has_default else "")
    for arg in op_def.outputs:
        yield _row("output", arg, "")
    for arg in op_def.residuals:
        yield _row("residual", arg, "")


def _row(role: str, part: ArgDef | AttrDef, default: str) -> tuple[str, ...]:
    role += ", optional" if part.is_optional else ""
    name, constraint = code(part.name), code(part.constraint)
    return role, name, constraint, default and code(default), markdown.text(part.doc)


def _properties(op: Op) -> Iterator[str]:
    yield from (words for flag, words in _PROPERTIES.items() if getattr(op.op_def, flag))
    constants = op.op_def.not_differentiable
    if is_constant(op.op_def):
        yield "not differentiable"
    elif op.derivative.exists:
        exceptions = f" (except in {', '.join(map(code, constants))})" if constants else ""
        yield f"differentiable{exceptions}"
