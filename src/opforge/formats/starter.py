"""Writes a first declaration for an op that a file uses, from what its nodes show."""

from __future__ import annotations

import itertools
import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opforge.data import dtypes
from opforge.data.dtypes import DType
from opforge.defs import naming
from opforge.defs.printing import format_value
from opforge.defs.values import kind_of
from opforge.formats.arg_layout import (
    MOST_ARGS,
    Arg,
    Gaps,
    Rows,
    Types,
    divide,
    fits,
    open_list,
    optional_singles,
    singles,
)

_MOST_OPTIONAL = 16
"""Nodes with more inputs than this, and not all as many, more likely take a list."""


class Use(NamedTuple):
    """One node of the op."""

    input_types: Types
    output_types: Types
    attrs: Mapping[str, Any]
    shows_all_outputs: bool = True
    """If not, `output_types` stops at the last output that is read."""
    gaps: Collection[int] = ()
    """The positions in `input_types` that stand for absent inputs."""


def starter(
    name: str,
    uses: Sequence[Use],
    guesses: Sequence[Use] | None = None,
    output_names: Sequence[str] = (),
) -> str:
    """Python source that declares the op, or nothing if no declaration could fit its nodes.

    `guesses` are the same uses, with the types filled in on which several starters must agree.
    """
    keys = _keys(uses)
    if naming.op_name_fault(name) or any(map(naming.attr_name_fault, keys)):
        return ""
    draft = _Draft(uses, guesses or uses)
    if max(len(keys), len(draft.inputs), len(draft.outputs)) > MOST_ARGS:
        return ""
    inputs, outputs = (
        dict(zip(_names(stem, specs, draft.attrs), specs, strict=True))
        for stem, specs in (("x", draft.inputs), ("y", draft.outputs))
    )
    if 1 < len(output_names) <= len(outputs) and not any(map(naming.arg_name_fault, output_names)):
        spare = [key for key in outputs if key not in output_names]
        outputs = dict(zip([*output_names, *spare], outputs.values(), strict=False))
    handle = naming.field_name(name.replace(">", "_"))
    keywords = [naming.parameter_name(key) for key in keys if key not in draft.inferred]
    parameters = ", ".join([*inputs, *(["*", *keywords] if keywords else [])])
    lines = [
        f"{handle} = (",
        f'    of.register_op("{name}")',
        *(_call("attr", key, draft.attr_spec(key)) for key in draft.attrs),
        *(_call("input", key, str(spec)) for key, spec in inputs.items()),
        *(_call("output", key, str(spec), spec.doubt) for key, spec in outputs.items()),
        ")",
        "",
        f"@{handle}.kernel",
        f"def {naming.function_name(name).replace('.', '_')}_kernel({parameters}):",
        "    raise NotImplementedError",
    ]
    return "\n".join(lines)


def guess_outputs(uses: Sequence[Use]) -> list[Types]:
    """The `output_types` of each use, as the op's starter would have them."""
    draft = _Draft(uses, uses)
    rows = [list(use.output_types) for use in uses]
    for spec in draft.outputs:
        values = draft.values[spec.type] if isinstance(spec.type, str) else [spec.type] * len(uses)
        for row, span, value in zip(rows, spec.arg.spans, values, strict=True):
            types = value if isinstance(value, tuple) else itertools.repeat(value)
            row[span] = [seen or dtype for seen, dtype in zip(row[span], types, strict=False)]
    return list(rows)


class _Spec(NamedTuple):
    arg: Arg
    type: DType | str
    doubt: str = ""

    def __str__(self) -> str:
        element = self.type if isinstance(self.type, str) else self.type.spec_name
        is_counted = self.arg.length_attr not in (None, element)
        text = f"{self.arg.length_attr} * {element}" if is_counted else element
        return text + "?" * self.arg.is_optional


class _Draft:
    """In a column, each node has a row with the types that one spec must cover."""

    def __init__(self, uses: Sequence[Use], guesses: Sequence[Use]) -> None:
        self._from_file = _keys(uses)[: MOST_ARGS + 1]
        self.values: dict[str, list[Any]] = {}
        self.attrs: dict[str, str] = {}
        self.defaults: dict[str, Any] = {}
        for key in self._from_file:
            given = [use.attrs[key] for use in uses if key in use.attrs]
            self.values[key] = [use.attrs.get(key, given[0]) for use in uses]
            self.attrs[key] = _attr_type(given)
            if len(given) < len(uses):
                self.defaults[key] = given[0]
        self.inferred: set[object] = set()
        """The attrs that the inputs decide."""
        shown, guessed = ([use.input_types for use in some] for some in (uses, guesses))
        self.inputs = self._inputs(shown, guessed, [use.gaps for use in uses])
        self.outputs = self._outputs(uses, [use.output_types for use in guesses])

    def attr_spec(self, key: str) -> str:
        spec, args = self.attrs[key], [*self.inputs, *self.outputs]
        is_length = any(arg.length_attr == key for arg, *_ in args)
        if is_length and not all(self.values[key]):
            spec += " >= 0"  # a list has at least one tensor unless it says so
        if key in self.defaults:
            is_needed = is_length or any(arg.type == key for arg in args)
            return f"{spec} = {format_value(self.defaults[key] if is_needed else None)}"
        # Beside an input that may be empty or absent, a type that no node states needs a default.
        may_lack = any(arg.length_attr or arg.is_optional for arg, *_ in self.inputs)
        is_unstated = spec == "type" and key not in self._from_file
        return f"{spec} = float" if may_lack and is_unstated else spec

    def _inputs(self, shown: Rows, rows: Rows, gaps: Gaps) -> list[_Spec]:
        args = divide(rows, self.values, gaps)
        if args is None and (any(gaps) or all(0 < len(row) <= _MOST_OPTIONAL for row in rows)):
            args = optional_singles(rows, gaps)
        if args is None:
            key = self._invent("list(type)", [tuple(row) for row in rows])
            args = [Arg([slice(None)] * len(rows), key)]
        specs = []
        for arg in args:
            specs.append(self._input(arg, _seen(arg.column(shown)), arg.column(rows)))
            self.inferred |= {arg.length_attr, specs[-1].type}
        return specs

    def _input(self, arg: Arg, seen: Collection[DType], column: Rows) -> _Spec:
        if keys := self._type_attrs(arg, column, self.attrs if seen else self._from_file):
            return _Spec(arg, keys[0])
        if seen and len(_seen(column)) == 1:
            return _Spec(arg, next(iter(seen)))
        return _Spec(arg, self._invent("type", [row[0] if row else None for row in column]))

    def _outputs(self, uses: Sequence[Use], rows: Rows) -> list[_Spec]:
        shown = [use.output_types for use in uses]
        attrs = {key: self.values[key] for key in self._from_file}
        is_open = not all(use.shows_all_outputs for use in uses)
        if is_open:
            found = open_list(rows, attrs, {key for key in attrs if key in self.inferred})
            args = [found] if found else None
        else:
            args = divide(rows, attrs) if any(len(row) != 1 for row in rows) else None
        specs = [self._output(arg, arg.column(shown), rows) for arg in args or singles(rows)]
        if is_open and args:
            return [specs[0]._replace(doubt="a guess: the file does not show all the outputs")]
        if is_open and len(specs) == 1 and "N" in self.inferred:
            doubt = f"a guess: the file does not show if this is a list, N * {specs[0]}"
            return [specs[0]._replace(doubt=doubt)]
        return specs

    def _output(self, arg: Arg, shown: Rows, rows: Rows) -> _Spec:
        column, seen = arg.column(rows), _seen(shown)
        keys = self._type_attrs(arg, column, self.attrs if seen else self._from_file)
        doubt = "" if seen else "a guess: the file does not show this type"
        if keys:
            # An attr that no input uses can only be there for an output.
            key = min(keys, key=lambda key: key in self.inferred)
            return _Spec(arg, key, doubt or ("a guess: several attrs fit" if keys[1:] else ""))
        types = sorted(_seen(column), key=str)
        doubt = "a guess: the nodes disagree" if types[1:] else doubt
        return _Spec(arg, types[0] if types else dtypes.FLOAT32, doubt)

    def _type_attrs(self, arg: Arg, column: Rows, keys: Iterable[str]) -> list[str]:
        if arg.length_attr and self.attrs[arg.length_attr].startswith("list"):
            return [arg.length_attr]
        return [
            key
            for key in keys
            if self.attrs[key] == "type"
            and all(fits([v] * len(r), r) for v, r in zip(self.values[key], column, strict=True))
        ]

    def _invent(self, spec: str, values: list[Any]) -> str:
        key = next(key for n in itertools.count() if (key := f"T{n or ''}") not in self.attrs)
        self.attrs[key], self.values[key] = spec, values
        return key


def _keys(uses: Sequence[Use]) -> list[str]:
    return sorted({key for use in uses for key in use.attrs})


def _seen(column: Rows) -> set[DType]:
    return {dtype for row in column for dtype in row if dtype}


def _names(stem: str, specs: Sequence[_Spec], taken: Collection[str]) -> Iterable[str]:
    for index, spec in enumerate(specs):
        name = stem + ("s" if spec.arg.length_attr else "") + (str(index) if specs[1:] else "")
        while name in taken:
            name += "_"
        yield name


def _call(role: str, name: str, spec: str, comment: str = "") -> str:
    text = json.dumps(f"{name}: {spec}", ensure_ascii=False)
    return f"    .{role}({text})" + (f"  # {comment}" if comment else "")


def _attr_type(given: Sequence[Any]) -> str:
    if isinstance(given[0], tuple):
        kinds = (kind_of(value[0]) for value in given if isinstance(value, tuple) and value)
        return f"list({next(kinds, 'int')})"
    return kind_of(given[0])
