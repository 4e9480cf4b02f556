"""Makes cases from the calls that a user gives as samples."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from opforge.binding.signature import MISSING, inferred_attrs, positional_attrs, signature_of
from opforge.core import eager
from opforge.core.call import Call
from opforge.core.calling import Caller
from opforge.core.op import Op, Sample
from opforge.core.operands import Operand
from opforge.data import literals
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import library_of
from opforge.data.tensor import unwrap
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.errors import ValidationError
from opforge.support.messages import brief
from opforge.testing.attr_values import (
    declared_types,
    edge_settings,
    probe_settings,
    type_settings,
    unique,
    usual_values,
)
from opforge.testing.case import Case


def read_samples(op_def: OpDef, samples: Any) -> list[Sample]:
    """`samples` is a collection of samples, or one alone where that cannot be mistaken."""
    if isinstance(samples, Mapping | Sample) or _is_array(samples):
        samples = [samples]
    if isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
        raise ValidationError(f"samples is a list of calls' arguments, not {brief(samples)}")
    items = list(samples)
    if len(items) == len(op_def.inputs) > 1 and all(map(_is_array, items)):
        items = [tuple(items)]
    return [_read_sample(op_def, item) for item in items]


def _read_sample(op_def: OpDef, item: Any) -> Sample:
    if isinstance(item, Sample):
        return item
    if isinstance(item, Mapping):
        return Sample((), item)
    keywords: Mapping[str, Any] = {}
    if isinstance(item, tuple | list) and item and isinstance(item[-1], Mapping):
        *args, keywords = item
        item = args[0] if len(args) == 1 and isinstance(args[0], tuple) else tuple(args)
    if not isinstance(item, tuple | list):
        return Sample((item,), keywords)
    if len(op_def.inputs) == 1 and item:
        if op_def.is_list(op_def.inputs[0]):
            is_the_input = isinstance(item, list) or _is_array(item[0])
        else:
            is_the_input = isinstance(item, list) and not _is_array(item[0])
        if is_the_input:
            return Sample((item,), keywords)
    return Sample(tuple(item), keywords)


def _is_array(value: object) -> bool:
    return isinstance(value, np.generic) or library_of(unwrap(value)) is not None


def cases_from(op: Op, samples: list[Sample], source: str) -> Iterator[Case]:
    """Each sample as it is, in each dtype that it fits, and with the attrs that none sets varied.

    `source` is an expression for the list of samples.
    """
    op_def = op.op_def
    calls = []
    for index, sample in enumerate(samples):
        try:
            call = _as_call(op, sample)
            calls.append((call, _as_given(call)))
        except ValidationError as error:
            problem = Exception.__str__(error)
            raise ValidationError(f"sample {index} is not a valid call: {problem}") from None
    set_somewhere = {name for call, _ in calls for name in call.attrs} | op_def.inferred_attrs
    free = [a for a in op_def.attrs if a.kind != "type" and a.name not in set_somewhere]
    edges = edge_settings(op, free)
    # Another int, such as an axis, may well not suit a sample's values.
    probes = probe_settings(op, [attr for attr in free if attr.kind == "float"])
    for index, (call, given) in enumerate(calls):
        operands = list(map(Operand.of, call.inputs))
        attrs = dict(given.binding.attrs)
        types = [_fitted(setting, attrs) for setting in type_settings(op, call.attrs)]
        typed = _variants(op, operands, [attrs | setting for setting in ({}, *types)])
        # Floats, where the sample fits them, also have the gradient checked.
        base = next(
            (case for case in typed if case.eps and not case.is_half_precision), given
        ).binding.attrs
        varied = _variants(op, operands, [{**base, **edge} for edge in edges])[1:]
        for probe in probes:
            (name,) = probe
            probed = _variants(op, operands, [{**base, **probe}])
            varied += [case._replace(guessed=name) for case in probed]
        yield from (case._replace(sample=f"{source}[{index}]") for case in (*typed, *varied))


def _as_call(op: Op, sample: Sample) -> Call:
    op_def = op.op_def
    keywords = {parameter_name(str(key)): value for key, value in sample.keywords.items()}
    if "name" not in op_def.attrs_by_name and "name" in sample.keywords:
        del keywords["name_"]
    try:
        given = signature_of(op_def).bind_partial(*sample.args, **keywords).arguments
    except TypeError as error:
        raise ValidationError(str(error)) from None
    inputs = [given.get(parameter_name(arg.name), MISSING) for arg in op_def.inputs]
    attrs = [given.get(parameter_name(attr.name), MISSING) for attr in positional_attrs(op_def)]
    attrs += [given.get(parameter_name(attr.name)) for attr in inferred_attrs(op_def)]
    return Caller(op).make_call(inputs, attrs, None)


def _as_given(call: Call) -> Case:
    """A required attr that the sample leaves out gets a usual value."""
    op_def = call.op.op_def
    missing = {
        attr.name: value
        for attr in positional_attrs(op_def)
        if not attr.has_default and attr.name not in call.attrs
        for value in (declared_types(attr) if attr.kind == "type" else usual_values(attr))[:1]
    }
    call = call._replace(attrs={**call.attrs, **missing})
    binding, operands = eager.HANDLER.bind(call).binding, map(Operand.of, call.inputs)
    return Case.of(call.op, binding.attrs, list(map(_convert, operands, binding.input_types)))


def _fitted(setting: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Lists of types get the lengths that they have in the sample."""
    return {
        name: value[:1] * len(attrs[name]) if isinstance(value, tuple) else value
        for name, value in setting.items()
    }


def _variants(op: Op, operands: list[Operand], settings: list[dict[str, Any]]) -> list[Case]:
    cases = []
    for attrs in unique(settings):
        try:
            types = op.op_def.resolve(attrs).input_types
            if len(types) == len(operands):
                cases.append(Case.of(op, attrs, list(map(_convert, operands, types))))
        except ValidationError:
            continue
    return cases


def _convert(operand: Operand, dtype: DType) -> Array:
    if operand.device is None:
        array: Array = operand.to_array(dtype)
        return array
    if (operand.type.kind == "bool") != (dtype.kind == "bool"):
        raise ValidationError("bools and numbers do not stand in for each other")
    return literals.to_array(operand.device.to_numpy(operand.data), dtype)
