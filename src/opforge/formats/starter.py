"""Writes a first declaration for an op that a file uses, from what its nodes show."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from opforge.defs import naming
from opforge.defs.printing import format_value
from opforge.defs.values import kind_of
from opforge.dtypes import DType

_MOST = 64
"""An op with more attrs, inputs or outputs than this gets no starter."""
_GUESS = "float?"

Types: TypeAlias = Sequence[DType | None]
"""None stands for a type that the file does not show."""


class Use(NamedTuple):
    """One node of the op."""

    input_types: Types
    output_types: Types
    attrs: Mapping[str, Any]


def starter(name: str, uses: Sequence[Use]) -> str:
    """Python source that declares the op, or nothing if no declaration could fit its nodes."""
    keys = sorted({key for use in uses for key in use.attrs})
    if naming.op_name_fault(name) or any(map(naming.attr_name_fault, keys)) or len(keys) > _MOST:
        return ""
    draft = _Draft({key: [use.attrs.get(key) for use in uses] for key in keys})
    inputs = draft.args("x", [use.input_types for use in uses], draft.input_type)
    outputs = draft.args("y", [use.output_types for use in uses], draft.output_type)
    if max(len(inputs), len(outputs)) > _MOST:
        return ""
    handle = naming.field_name(name.replace(">", "_"))
    inferred = {word for spec in inputs.values() for word in spec.split()}
    keywords = [naming.parameter_name(key) for key in keys if key not in inferred]
    parameters = ", ".join([*inputs, *(["*", *keywords] if keywords else [])])
    groups = {"attr": draft.specs, "input": inputs, "output": outputs}
    lines = [
        f"{handle} = (",
        f'    of.register_op("{name}")',
        *(_call(role, key, spec) for role, group in groups.items() for key, spec in group.items()),
        ")",
        "",
        f"@{handle}.kernel",
        f"def {naming.function_name(name).replace('.', '_')}_kernel({parameters}):",
        "    raise NotImplementedError",
    ]
    return "\n".join(lines)


class _Draft:
    """In a column, each node has a row with the types that one spec must cover."""

    def __init__(self, attrs: dict[str, list[Any]]) -> None:
        self._values = attrs
        """For each attr its value in each node, or None where that leaves it out."""
        self._from_file = set(attrs)
        self.specs = {key: _attr_spec(values) for key, values in attrs.items()}

    def args(
        self, stem: str, rows: Sequence[Types], type_of: Callable[[Sequence[Types]], str]
    ) -> dict[str, str]:
        counts = list(map(len, rows))
        for key, values in self._values.items():
            if self.specs[key] == "list(type)" and all(map(_fits, values, rows)):
                return {_unused(f"{stem}s", self.specs): key}
            # An int that happens to equal a count that never varies is likely a plain attr.
            may_be_count = self.specs[key] == "int" and (key == "N" or len(set(counts)) > 1)
            if may_be_count and all(map(_is_count, values, counts)):
                return {_unused(f"{stem}s", self.specs): f"{key} * {type_of(rows)}"}
        count = min(max(counts), _MOST + 1)
        names = [stem] if count == 1 else [f"{stem}{index}" for index in range(count)]
        return {
            _unused(name, self.specs): type_of([row[index : index + 1] for row in rows])
            for index, name in enumerate(names)
        }

    def input_type(self, column: Sequence[Types]) -> str:
        if spec := self._shown_type(column):
            return spec
        key = next(key for n in itertools.count() if (key := f"T{n or ''}") not in self.specs)
        self.specs[key] = "type"
        self._values[key] = [row[0] if row else None for row in column]
        return key

    def output_type(self, column: Sequence[Types]) -> str:
        return self._shown_type(column) or _GUESS

    def _shown_type(self, column: Sequence[Types]) -> str | None:
        seen = {dtype for row in column for dtype in row if dtype}
        for key, values in self._values.items():
            is_candidate = self.specs[key].startswith("type") and (seen or key in self._from_file)
            pairs = zip(values, column, strict=True)
            if is_candidate and all(_fits((value,) * len(row), row) for value, row in pairs):
                return key
        return seen.pop().spec_name if len(seen) == 1 else None


def _call(role: str, name: str, spec: str) -> str:
    comment = "  # the file does not show this type" if spec.endswith(_GUESS) else ""
    text = f"{name}: {spec.removesuffix('?')}"
    return f"    .{role}({json.dumps(text, ensure_ascii=False)}){comment}"


def _attr_spec(values: Sequence[Any]) -> str:
    given = [value for value in values if value is not None]
    if isinstance(given[0], tuple):
        kinds = (kind_of(value[0]) for value in given if isinstance(value, tuple) and value)
        spec = f"list({next(kinds, 'int')})"
    else:
        spec = kind_of(given[0])
    return spec if len(given) == len(values) else f"{spec} = {format_value(given[0])}"


def _is_count(value: object, count: int) -> bool:
    return type(value) is int and value == count


def _fits(declared: object, types: Types) -> bool:
    if not isinstance(declared, tuple) or len(declared) != len(types):
        return False
    return all(seen is None or seen is dtype for dtype, seen in zip(declared, types, strict=True))


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
