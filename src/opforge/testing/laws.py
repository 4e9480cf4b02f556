"""Checks what a declaration claims: `.batched()`, `.commutative()` and `.aggregate()`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opforge.data.arrays import Array
from opforge.defs.layout import ABSENT
from opforge.defs.patterns import ANY_SIZE, Pattern, names_in
from opforge.errors import ValidationError
from opforge.testing.case import Case
from opforge.testing.comparing import disagreement
from opforge.testing.inputs import batch_axes, batch_of
from opforge.testing.report import Fault
from opforge.testing.trial import Trial

_MAX_POSITIONS = 6


def check_batched(trial: Trial) -> None:
    """Each position along `...`, computed alone, must give its part of the whole result."""
    case, binding = trial.case, trial.case.binding
    if not (binding.op_def.is_batched and trial.is_repeatable):
        return
    patterns = [arg.pattern or () for _, arg in binding.inputs.slots]
    batch = batch_of(binding, case.inputs)
    count = int(np.prod(batch))
    if count < 2:
        return
    for offset in trial.random().permutation(count)[:_MAX_POSITIONS]:
        position = [int(index) for index in np.unravel_index(offset, batch)]
        inputs = [_part(x, p, position) for x, p in zip(case.inputs, patterns, strict=True)]
        _check_position(trial, case.with_inputs(inputs), position)


def _check_position(trial: Trial, alone: Case, position: list[int]) -> None:
    claim = f"the op is declared .batched(), but position {position} along '...'"
    try:
        results = trial.route.run(alone)
    except ValidationError:  # the declaration asks for more than one position
        return
    except Fault as fault:
        raise Fault("batched", f"{claim} fails alone: {fault}") from fault
    patterns = [arg.pattern or () for _, arg in alone.binding.visible.slots]
    parts = [_part(trial.expected[i], pattern, position) for i, pattern in enumerate(patterns)]
    # A size that depends on the data may depend on all of it.
    data_sizes = set(alone.op.op_def.data_sizes)
    kept = [
        i
        for i, pattern in enumerate(patterns)
        if (ANY_SIZE not in pattern and data_sizes.isdisjoint(names_in(*pattern)))
        or results[i].shape == parts[i].shape
    ]

    def compute(case: Case) -> list[Array]:
        outputs = trial.route.run(case)
        return [outputs[i] for i in kept]

    together, apart = [parts[i] for i in kept], [results[i] for i in kept]
    names = [alone.result_names[i] for i in kept]
    if detail := disagreement(together, apart, alone, compute, names=names):
        raise Fault("batched", f"{claim} gives another result in the batch than alone: {detail}")


def _part(array: Array, pattern: Pattern, position: Sequence[int]) -> Array:
    """The part at one position of the batch, with every axis kept."""
    key: list[Any] = [slice(None)] * array.ndim
    axes = range(array.ndim)[batch_axes(array, pattern)]
    for axis, index in zip(reversed(axes), reversed(position), strict=False):
        if array.shape[axis] > 1:
            key[axis] = slice(index, index + 1)
    return array[(*key, ...)]


def check_commutative(trial: Trial) -> None:
    """Exchanges the first two inputs, and the first and last of a list."""
    case, binding = trial.case, trial.case.binding
    if not (binding.op_def.is_commutative or binding.op_def.is_aggregate) or len(case.inputs) < 2:
        return
    flag = "commutative" if binding.op_def.is_commutative else "aggregate"
    length = binding.inputs.lengths[0]
    if ABSENT in binding.inputs.lengths[: 2 if length is None else 1]:
        return  # another input has its place in the row
    for other in {1} if length is None else {1, length - 1} & set(range(1, length)):
        if binding.input_types[0] is not binding.input_types[other]:
            continue
        inputs = list(case.inputs)
        inputs[0], inputs[other] = inputs[other], inputs[0]
        pair = f"{case.input_names[0]} and {case.input_names[other]}"
        claim = f"the op is declared .{flag}(), but exchanging {pair}"
        try:
            found = trial.route.run(case.with_inputs(inputs))
        except (Fault, ValidationError) as error:
            raise Fault(flag, f"{claim} fails: {error}") from error
        outputs = binding.visible.count
        trial.expect(
            found[:outputs] + trial.expected[outputs:], flag, f"{claim} changes the result"
        )
