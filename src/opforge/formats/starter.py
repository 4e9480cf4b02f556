"""Writes a first declaration for an op that a file uses, from what its nodes show."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from opforge.defs import naming
from opforge.defs.printing import format_value
from opforge.defs.values import kind_of
from opforge.dtypes import FLOAT32, DType

_MAX_ARGS = 64

Types: TypeAlias = Sequence[DType | None]
"""None stands for a type that the file does not show."""


class Use(NamedTuple):
    """One node of the op."""

    input_types: Types
    output_types: Types
    attrs: Mapping[str, Any]


def starter(name: str, uses: Sequence[Use]) -> str:
    """Python source that declares the op, or nothing if no declaration could fit its nodes."""
    attrs = {key: [use.attrs.get(key) for use in uses] for use in uses for key in use.attrs}
    if naming.op_name_fault(name) or any(map(naming.attr_name_fault, attrs)):
        return ""
    specs = {key: _attr_spec(values) for key, values in sorted(attrs.items())}
    input_rows, output_rows = [u.input_types for u in uses], [u.output_types for u in uses]
    inputs = _args("x", input_rows, attrs, specs, may_infer=True)
    outputs = _args("y", output_rows, attrs, specs, may_infer=False)
    if max(len(inputs), len(outputs), len(specs)) > _MAX_ARGS:
        return ""
    handle = naming.field_name(name.replace(">", "_"))
    calls = [
        f"    .{role}({f'{key}: {spec}'!r})"
        for role, group in (("attr", specs), ("input", inputs), ("output", outputs))
        for key, spec in group.items()
    ]
    inferred = {word for spec in inputs.values() for word in spec.split()}
    keywords = [naming.parameter_name(key) for key in specs if key not in inferred]
    parameters = ", ".join([*inputs, *(["*", *keywords] if keywords else [])])
    return "\n".join(
        [
            f"{handle} = (",
            f"    of.register_op({name!r})",
            *calls,
            ")",
            "",
            f"@{handle}.kernel",
            f"def {naming.function_name(name).replace('.', '_')}_kernel({parameters}):",
            "    raise NotImplementedError",
        ]
    )


def _attr_spec(values: Sequence[Any]) -> str:
    """`values` has None for each node that leaves the attr out, so that it needs a default."""
    given = [value for value in values if value is not None]
    if isinstance(given[0], tuple):
        spec = f"list({next((kind_of(value[0]) for value in given if value), 'int')})"
    else:
        spec = kind_of(given[0])
    return spec if len(given) == len(values) else f"{spec} = {format_value(given[0])}"


def _args(
    stem: str,
    rows: Sequence[Types],
    attrs: Mapping[str, Sequence[Any]],
    specs: dict[str, str],
    may_infer: bool,
) -> dict[str, str]:
    """A spec for each arg. Any attr that these need besides the file's is added to `specs`."""

    def type_spec(column: Sequence[Types]) -> str:
        """`column` has for each node the types that one spec must cover."""
        for key, values in attrs.items():
            pairs = zip(values, column, strict=True)
            if specs[key].startswith("type") and all(set(ts) <= {v, None} for v, ts in pairs):
                return key
        seen = [dtype for types in column for dtype in types if dtype]
        if len(set(seen)) > 1 and may_infer:
            specs[key := _unused("T", specs)] = "type"
            return key
        return (seen[0] if seen else FLOAT32).spec_name

    counts = list(map(len, rows))
    for key, values in attrs.items():
        if specs[key] == "list(type)" and all(map(_fits, values, rows)):
            return {_unused(f"{stem}s", specs): key}
        # A lone int that happens to equal the count is more likely a plain attr.
        if specs[key] == "int" and values == counts and (key == "N" or len(set(counts)) > 1):
            return {_unused(f"{stem}s", specs): f"{key} * {type_spec(rows)}"}
    count = min(max(counts), _MAX_ARGS + 1)
    return {
        _unused(stem if count == 1 else f"{stem}{i}", specs): type_spec(
            [r[i : i + 1] for r in rows]
        )
        for i in range(count)
    }


def _fits(declared: Sequence[DType], types: Types) -> bool:
    return len(declared) == len(types) and all(
        seen in (dtype, None) for dtype, seen in zip(declared, types, strict=True)
    )


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
