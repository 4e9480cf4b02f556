"""Makes cases from the calls that a user gives as samples."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from opforge.binding.signature import MISSING, inferred_attrs, positional_attrs, signature_of
from opforge.core import eager
from opforge.core.call import Call
from opforge.core.calling import Caller
from opforge.core.op import Op, Sample
from opforge.core.operands import Operand
from opforge.data.handles import Handle
from opforge.data.libraries import library_of
from opforge.data.tensor import unwrap
from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.errors import ValidationError
from opforge.support.messages import brief
from opforge.testing import omissions
from opforge.testing.accidents import Recorder
from opforge.testing.attr_values import (
    declared_types,
    edge_settings,
    probe_settings,
    type_settings,
    unique,
    usual_values,
)
from opforge.testing.case import Case, bind, setting_of
from opforge.testing.completing import Original, convert, with_omission


def read_samples(op_def: OpDef, samples: Any) -> list[Sample]:
    """`samples` is a collection of samples, or one alone where that cannot be mistaken."""
    if isinstance(samples, Mapping | Sample) or _is_array(samples):
        samples = [samples]
    if isinstance(samples, str | bytes) or not isinstance(samples, Iterable):
        raise ValidationError(f"samples is a list of calls' arguments, not {brief(samples)}")
    items = list(samples)
    if len(items) == len(op_def.inputs) > 1 and all(x is None or _is_array(x) for x in items):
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
    return isinstance(value, np.generic | Handle) or library_of(unwrap(value)) is not None


def cases_from(
    op: Op, samples: list[Sample], source: str, seed: int, record: Recorder
) -> Iterator[Case]:
    """Each sample as it is, in each dtype that it fits, and with the attrs that none sets varied.

    It then gains and loses optional arguments, in ways that no sample shows. `source` is an
    expression for the list of samples.
    """
    op_def = op.op_def
    calls = []
    for index, sample in enumerate(samples):
        try:
            call = _as_call(op, sample)
            calls.append((call, _as_given(call, f"{source}[{index}]")))
        except ValidationError as error:
            problem = Exception.__str__(error)
            raise ValidationError(f"sample {index} is not a valid call: {problem}") from None
    taken = {name for call, _ in calls for name in _set_by(call)} | op_def.inferred_attrs
    free = [a for a in op_def.attrs if a.kind != "type" and a.name not in taken]
    for call, given in calls:
        yield from _varied(given, _set_by(call), free)
    shown = [frozenset(omissions.omitted_in(given.case.binding)) for _, given in calls]
    for call, given in calls:
        change = functools.partial(with_omission, given, seed=seed, record=record)
        for changed in omissions.search(omissions.optional_names(op_def), change, shown):
            omitted = omissions.omitted_in(changed.case.binding)
            unset = omissions.leaving_out(op_def, omitted)
            attrs = [attr for attr in free if attr.name not in unset]
            yield from _varied(changed, _set_by(call), attrs)


def _set_by(call: Call) -> list[str]:
    return [name for name, value in call.attrs.items() if value is not None]


def _varied(original: Original, fixed: list[str], free: list[AttrDef]) -> Iterator[Case]:
    """In each dtype but for the type attrs that are `fixed`, then with other values for `free`."""
    given, op = original.case, original.case.op
    own = setting_of(given.binding)
    unset = omissions.leaving_out(op.op_def, omissions.omitted_in(given.binding))
    # What a Handle holds may suit only the dtypes that came with it.
    types = [] if given.handles else type_settings(op, [*fixed, *unset])
    typed = _variants(original, [own | _fitted(setting, own) for setting in ({}, *types)])
    yield from typed
    # Floats, where the sample fits them, also have the gradient checked.
    base = setting_of(next((x for x in typed if x.eps and not x.is_half_precision), given).binding)
    yield from _variants(original, [base | edge for edge in edge_settings(op, free)])[1:]
    # Another int, such as an axis, may well not suit a sample's values.
    for probe in probe_settings(op, [attr for attr in free if attr.kind == "float"]):
        for case in _variants(original, [base | probe]):
            yield case._replace(guessed=(*case.guessed, *probe))


def _as_call(op: Op, sample: Sample) -> Call:
    op_def = op.op_def
    keywords = {parameter_name(str(key)): value for key, value in sample.keywords.items()}
    if "name" not in op_def.attrs_by_name and "name" in sample.keywords:
        del keywords["name_"]
    try:
        given = signature_of(op_def).bind_partial(*sample.args, **keywords).arguments
    except TypeError as error:
        raise ValidationError(str(error)) from None
    inputs = [
        given.get(parameter_name(x.name), None if x.is_optional else MISSING) for x in op_def.inputs
    ]
    attrs = [given.get(parameter_name(attr.name), MISSING) for attr in positional_attrs(op_def)]
    attrs += [given.get(parameter_name(attr.name)) for attr in inferred_attrs(op_def)]
    return Caller(op).make_call(inputs, attrs, None)


def _as_given(call: Call, sample: str) -> Original:
    """A required attr that the sample leaves out gets a usual value."""
    op_def = call.op.op_def
    missing = {
        attr.name: value
        for attr in positional_attrs(op_def)
        if not attr.has_default and attr.name not in call.attrs
        for value in (declared_types(attr) if attr.kind == "type" else usual_values(attr))[:1]
    }
    call = call._replace(attrs={**call.attrs, **missing})
    binding, operands = eager.HANDLER.bind(call).binding, list(map(Operand.of, call.inputs))
    case = Case.of(call.op, setting_of(binding), list(map(convert, operands, binding.input_types)))
    return Original(case._replace(sample=sample), operands)


def _fitted(setting: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Lists of types get the lengths that they have in the sample."""
    return {
        name: value[:1] * len(attrs[name]) if isinstance(value, tuple) else value
        for name, value in setting.items()
    }


def _variants(original: Original, settings: list[dict[str, Any]]) -> list[Case]:
    (given, operands), cases = original, []
    for setting in unique(settings):
        try:
            binding = bind(given.op, setting)
            if binding.inputs.count == len(operands):
                inputs = tuple(map(convert, operands, binding.input_types))
                binding.shapes_from(inputs)
                cases.append(given._replace(binding=binding, inputs=inputs))
        except ValidationError:
            continue
    return cases
