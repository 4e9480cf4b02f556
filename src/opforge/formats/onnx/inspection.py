"""What a model holds, and which of its ops this process lacks."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto

from opforge.core.registry import Registry
from opforge.data.dtypes import DType
from opforge.errors import FormatError
from opforge.formats.missing import MissingOp
from opforge.formats.onnx import attributes, custom, importing, tensors
from opforge.formats.onnx.converters import load_converters
from opforge.formats.onnx.model import Model, Step
from opforge.formats.onnx.value_types import ValueTypes
from opforge.formats.starter import Use, starter
from opforge.formats.summary import Summary, Terminal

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
        Counter(step.title for step in model.steps),
        missing_ops(model, model.steps, registry),
        ValueTypes(model, registry).dtype_of,
    )


def missing_ops(model: Model, steps: Sequence[Step], registry: Registry) -> list[MissingOp]:
    uses = defaultdict(list)
    for step in steps:
        if not importing.is_known(step, registry):
            uses[step.title].append(step)
    return [_missing(model, uses[title]) for title in sorted(uses)]


def _missing(model: Model, steps: Sequence[Step]) -> MissingOp:
    first, names = steps[0], [step.name for step in steps]
    if not first.domain:
        remark = "It is ONNX's own, and needs a converter: see opforge.formats.onnx.importer"
        return MissingOp(first.title, names, remark=remark)
    module = custom.metadata(first.proto, custom.MODULE)
    later = {_form(step): step for step in steps[_MAX_USES:]}
    uses = [_use(model, step) for step in [*steps[:_MAX_USES], *[*later.values()][:_MAX_USES]]]
    return MissingOp(first.title, names, module, starter(first.op_type, uses))


def _form(step: Step) -> Hashable:
    """Which inputs, outputs and attributes a node has."""
    names = frozenset(attribute.name for attribute in step.proto.attribute)
    return tuple(map(bool, step.inputs)), len(step.outputs), names


def _use(model: Model, step: Step) -> Use:
    values: dict[str, Any] = {}
    for attribute in step.proto.attribute:
        if attribute.type == AttributeProto.TENSOR:  # only its kind matters, so it is not read
            values[attribute.name] = np.zeros(())
        elif not attribute.tensors:
            with contextlib.suppress(FormatError):
                value = attributes.read(attribute)
                values[attribute.name] = tuple(value) if isinstance(value, list) else value
    return Use(
        [_dtype(model, name) for name in step.inputs],
        [_dtype(model, name) for name in step.outputs],
        {name: value for name, value in values.items() if not name.startswith(attributes.EXACT)},
        gaps=[position for position, name in enumerate(step.inputs) if not name],
    )


def _dtype(model: Model, name: str) -> DType | None:
    with contextlib.suppress(FormatError, KeyError):
        if name in model.initializers:
            return tensors.read_dtype(model.initializers[name].data_type)
        return tensors.read_type(model.types[name])[0]
    return None


def _terminal(model: Model, name: str, is_optional: bool = False) -> Terminal:
    try:
        dtype, shape = tensors.read_type(model.types[name])
    except FormatError as error:
        return Terminal(name, str(error))
    return Terminal(name, f"{dtype}{shape}" + " (optional)" * is_optional)
