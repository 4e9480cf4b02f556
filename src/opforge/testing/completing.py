"""Changes which optional inputs and attrs a sample has."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from opforge.binding.binder import Binding
from opforge.binding.matching import sizes_shown
from opforge.core.operands import Operand
from opforge.data import literals
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.handles import Handle
from opforge.errors import ValidationError
from opforge.testing.accidents import Recorder, as_fault, tripped_on_none
from opforge.testing.attr_values import likely_values
from opforge.testing.case import Case, bind
from opforge.testing.handles import boxed
from opforge.testing.inputs import Guess, Recipe, batch_of, make_input, make_shapes
from opforge.testing.omissions import Omission, leaving_out, omitted_in

_MAX_VALUES = 6
"""How many values are tried for an attr, until the op accepts one."""


class Original(NamedTuple):
    """A valid call, with its inputs as they were written, since literals fit many dtypes."""

    case: Case
    operands: list[Operand]


def convert(operand: Operand, dtype: DType) -> Array:
    if operand.device is None:
        value = operand.to_array(dtype)
        return boxed(value) if isinstance(value, Handle) else value
    if (operand.type.kind == "bool") != (dtype.kind == "bool"):
        raise ValidationError("bools and numbers do not stand in for each other")
    return literals.to_array(operand.device.to_numpy(operand.data), dtype)


def with_omission(
    original: Original, omitted: Omission, seed: int, record: Recorder
) -> Original | None:
    """The same call without these arguments, and with made-up values for others that it lacks.

    None if the op refuses that.
    """
    given = original.case
    added = tuple(name for name in omitted_in(given.binding) if name not in omitted)
    sizes = _sizes_in(given)
    for setting, batch in itertools.product(_settings(given, omitted, sizes), _batches(given)):
        case = None
        try:
            binding = bind(given.op, setting)
            operands = _operands(original, binding, Recipe(batch, sizes, "small"), seed)
            inputs = tuple(map(convert, operands, binding.input_types))
            case = given._replace(binding=binding, inputs=inputs, guessed=added)
            binding.shapes_from(inputs)
        except ValidationError as error:
            if tripped_on_none(error):
                record(as_fault(error, is_direct=case is not None), case or given)
                return None
        else:
            return Original(case, operands)
    return None


def _sizes_in(case: Case) -> dict[str, int]:
    args = [arg for _, arg in case.binding.inputs.slots]
    shown = sizes_shown(args, [array.shape for array in case.inputs])
    return {dim: size for dim, size in shown.items() if isinstance(dim, str)}


def _settings(case: Case, omitted: Omission, sizes: Mapping[str, int]) -> Iterator[dict[str, Any]]:
    op_def, attrs = case.op.op_def, case.binding.attrs
    unset = leaving_out(op_def, omitted)
    options = {
        attr.name: [sizes[attr.name]] if attr.name in sizes else likely_values(case.op, attr)
        for attr in op_def.attrs
        if attrs[attr.name] is None and attr.name not in unset
    }
    for values in itertools.islice(itertools.product(*options.values()), _MAX_VALUES):
        yield {**attrs, **dict(zip(options, values, strict=True)), **unset}


def _batches(case: Case) -> list[tuple[int, ...]]:
    """An input with no pattern is likely to be shaped like another, or like its last axes."""
    tails = [x.shape[start:] for x in case.inputs for start in range(x.ndim + 1)]
    has_batch = case.binding.inputs.batched_count > 0
    return list(dict.fromkeys([batch_of(case.binding, case.inputs)] * has_batch + tails + [()]))


def _operands(original: Original, binding: Binding, recipe: Recipe, seed: int) -> list[Operand]:
    given = dict(zip(original.case.input_names, original.operands, strict=True))
    random, shapes = np.random.default_rng(seed), make_shapes(binding, recipe, Guess())
    return [
        given.get(name) or Operand.of(make_input(binding, i, shapes[i], recipe.values, random))
        for i, name in enumerate(binding.inputs.names)
    ]
