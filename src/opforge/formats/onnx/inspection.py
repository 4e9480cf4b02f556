"""What a model holds, and which of its ops this process lacks."""

from __future__ import annotations

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto

from opforge.core.registry import Registry
from opforge.data.dtypes import DType
from opforge.errors import FormatError
from opforge.formats.missing import MissingOp
from opforge.formats.onnx import attributes, custom, definitions, importing, tensors
from opforge.formats.onnx.converters import IMPORTERS, load_converters
from opforge.formats.onnx.model import Body, Model, Step
from opforge.formats.onnx.value_types import ValueTypes, shown_dtypes
from opforge.formats.starter import Use, starter
from opforge.formats.summary import Summary, Terminal
from opforge.support.messages import listing

_DTypeIn = Callable[[Body, str], DType | None]

_MAX_USES = 100
"""How many nodes of a missing op its suggested declaration is made to fit, and how many forms."""


def summarize(path: Path, registry: Registry) -> Summary:
    load_converters()
    model = Model.read(path)
    opset = f", opset {model.opsets['']}" if "" in model.opsets else ""
    return Summary(
        f"ONNX, IR version {model.ir_version}{opset}",
        [_terminal(model, name, name in model.initializers) for name in model.inputs],
        [_terminal(model, name) for name in model.outputs],
        Counter(step.title for _, step in model.walk(model.steps)),
        missing_ops(model, model.steps, registry),
        ValueTypes(model, registry).dtype_of,
        lambda: _data_files(model, path.parent),
    )


def missing_ops(model: Model, steps: Sequence[Step], registry: Registry) -> list[MissingOp]:
    """Those of some steps, and of the bodies inside them."""
    survey, uses = _Survey(registry), defaultdict(list)
    for body, step in model.walk(steps):
        if survey.lacks(body, step):
            uses[step.title].append((body, step))
    shown = functools.cache(shown_dtypes)

    def dtype_in(body: Body, name: str) -> DType | None:
        return shown(body.owner_of(name)).get(name)

    return [
        _missing(uses[title], survey.lacks(*uses[title][0]), dtype_in) for title in sorted(uses)
    ]


def _data_files(model: Model, folder: Path) -> list[Path]:
    steps = [step for _, step in model.walk(model.steps)]
    bodies = [model, *(body for step in steps for body in step.bodies.values())]
    protos = [proto for body in bodies for proto in body.initializers.values()]
    protos += [proto for step in steps for proto in attributes.tensors_in(step.proto.attribute)]
    names = {x.value for proto in protos for x in proto.external_data if x.key == "location"}
    return [folder / name for name in names if isinstance(name, str)]


class _Survey:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._types: dict[Body, ValueTypes] = {}
        self._found: dict[Hashable, set[str]] = {}

    def lacks(self, body: Body, step: Step) -> set[str]:
        """The ops that keep a node from loading: its own, or those that ONNX defines it by."""
        if (step.domain, step.op_type) in IMPORTERS or importing.op_for(step, self._registry):
            return set()
        key = step.title, step.opset, _form(step)
        if key not in self._found:
            self._found[key] = self._in_definition(body, step)
        return self._found[key]

    def _in_definition(self, body: Body, step: Step) -> set[str]:
        try:
            importing.check_against_schema(step)
            types = [self._types_in(body).proto_of(name) if name else None for name in step.inputs]
            model = definitions.definition_of(step, types)
        except FormatError:  # loading knows more of the inputs, and reports what is still wrong
            return set() if definitions.is_defined(step) else {step.title}
        if model is None:
            return {step.title}
        return {title for inner in model.walk(model.steps) for title in self.lacks(*inner)}

    def _types_in(self, body: Body) -> ValueTypes:
        if body not in self._types:
            outer = self._types_in(body.outer) if body.outer else None
            self._types[body] = ValueTypes(body, self._registry, outer)
        return self._types[body]


def _missing(uses: Sequence[tuple[Body, Step]], lacking: set[str], dtype_in: _DTypeIn) -> MissingOp:
    first, names = uses[0][1], [step.name for _, step in uses]
    if not first.domain and definitions.schema_of(first):
        parts = listing(sorted(lacking - {first.title}))
        wanted = f"a converter, or one for {parts}" if parts else "a converter"
        remark = f"It is ONNX's own, and needs {wanted}: see opforge.formats.onnx.importer"
        return MissingOp(first.title, names, remark=remark)
    module = custom.metadata(first.proto, custom.MODULE)
    later = {_form(step): (body, step) for body, step in uses[_MAX_USES:]}
    chosen = [*uses[:_MAX_USES], *[*later.values()][:_MAX_USES]]
    shown = [_use(body, step, dtype_in) for body, step in chosen]
    return MissingOp(first.title, names, module, starter(first.op_type, shown))


def _form(step: Step) -> Hashable:
    """Which inputs, outputs and attributes a node has."""
    names = frozenset(attribute.name for attribute in step.proto.attribute)
    return tuple(map(bool, step.inputs)), len(step.outputs), names


def _use(body: Body, step: Step, dtype_in: _DTypeIn) -> Use:
    values: dict[str, Any] = {}
    for attribute in step.proto.attribute:
        if attribute.type == AttributeProto.TENSOR:  # only its kind matters, so it is not read
            values[attribute.name] = np.zeros(())
        elif not attribute.tensors:
            with contextlib.suppress(FormatError):
                value = attributes.read(attribute)
                values[attribute.name] = tuple(value) if isinstance(value, list) else value
    return Use(
        [dtype_in(body, name) for name in step.inputs],
        [dtype_in(body, name) for name in step.outputs],
        {name: value for name, value in values.items() if not name.startswith(attributes.EXACT)},
        gaps=[position for position, name in enumerate(step.inputs) if not name],
    )


def _terminal(model: Model, name: str, is_optional: bool = False) -> Terminal:
    try:
        dtype, shape = tensors.read_type(model.types[name])
    except FormatError as error:
        return Terminal(name, str(error))
    return Terminal(name, f"{dtype}{shape}" + " (optional)" * is_optional)
