"""Checks that an op computes the same thing in each of its dtypes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opforge.data import arrays, dtypes
from opforge.data.arrays import Array
from opforge.data.dtypes import DType, Kind
from opforge.errors import ValidationError
from opforge.testing.case import Case, Route, bind, routes_for, setting_of
from opforge.testing.comparing import disagreement, widened
from opforge.testing.report import Fault
from opforge.testing.trial import Trial

_WIDEST_FIRST: dict[Kind, tuple[str, ...]] = {
    "float": ("float64", "float32", "float16"),
    "complex": ("complex128",),
    "int": ("int64", "int32", "uint64", "uint32", "int16", "uint16"),
}


def widen(case: Case, kind: Kind, to: Kind | None = None) -> tuple[Case, Route] | None:
    """The same values, with the inputs of one kind in the widest dtype that has a kernel."""
    if case.handles:  # what they hold may suit only the dtypes that came with them
        return None
    for name in _WIDEST_FIRST[to or kind]:
        for changes in _retypings(case, kind, dtypes.BY_NAME[name]):
            setting = setting_of(case.binding) | changes
            try:
                types = bind(case.op, setting).input_types
                wide = Case.of(case.op, setting, list(map(_exactly, case.inputs, types)))
                routes = routes_for(wide)
            except (ValidationError, Fault):
                continue
            if routes:
                is_new = wide.binding.input_types != case.binding.input_types
                return (wide, routes[0]) if is_new else None
    return None


def widest(case: Case) -> tuple[Case, Route] | None:
    """Like `widen`, for real and complex floats together."""
    real = widen(case, "float")
    return widen(real[0] if real else case, "complex") or real


def _retypings(case: Case, kind: Kind, dtype: DType) -> Iterator[dict[str, DType]]:
    """Changes to the inputs' type attrs: all of those that allow it, or failing that one."""
    op_def = case.op.op_def
    decided = {arg.type_attr for _, arg in case.binding.inputs.slots}
    # That of an empty list changes with the rest, but that of an absent input may be None.
    decided |= op_def.inferred_attrs - op_def.nullable_attrs
    names = [
        attr.name
        for attr in op_def.attrs
        if attr.type == "type"
        and attr.name in decided
        and case.binding.attrs[attr.name].kind == kind
        and dtype in (attr.allowed or dtypes.ALL)
    ]
    if len(names) > 1:
        yield dict.fromkeys(names, dtype)
    yield from ({name: dtype} for name in names)


def _exactly(array: Array, dtype: DType) -> Array:
    own = arrays.dtype_of(array)
    if own is dtype:
        return array
    converted = arrays.convert_values(array, own.kind, dtype)
    if not np.array_equal(widened(converted), widened(array), equal_nan=True):
        raise ValidationError(f"the values do not fit {dtype}")
    return converted


def has_delicate_attrs(case: Case) -> bool:
    """Whether a float attr is so near an open bound that a narrow dtype rounds it onto it."""
    for attr in case.op.op_def.attrs:
        value = case.binding.attrs[attr.name]
        edges = [bound.edge for bound in attr.bounds if bound.edge != bound.limit]
        if attr.kind == "float" and set(edges) & set(value or () if attr.is_list else [value]):
            return True
    return False


def check_dtypes_agree(trial: Trial) -> None:
    case = trial.case
    if not trial.is_repeatable or has_delicate_attrs(case):
        return
    kinds: list[tuple[Kind, Kind]] = [(kind, kind) for kind in _WIDEST_FIRST]
    for kind, to in (*kinds, ("int", "float")):
        if partner := widen(case, kind, to):
            _compare(trial, *partner)


def _compare(trial: Trial, wide: Case, route: Route) -> None:
    case = trial.case
    pairs = zip(case.binding.input_types, wide.binding.input_types, strict=True)
    ours, theirs = next((a, b) for a, b in pairs if a is not b)
    # In a byte, or below zero in an unsigned type, even small values overflow on the way.
    may_overflow = ours.kind == "int" and (ours.limits.bits <= 8 or ours.limits.min == 0)
    if may_overflow and route.kernel is trial.route.kernel:
        return
    try:
        expected = route.run(wide)
    except Fault:  # the cases of that dtype report it
        return
    if ours.kind == "int" and not all(map(_could_hold, trial.expected, expected)):
        return

    def compute(near: Case) -> list[Array]:
        return route.run(wide.with_values_of(near))

    if detail := disagreement(trial.expected, expected, case, compute, rival=trial.route.run):
        other = "" if route.kernel is trial.route.kernel else f" from {route}"
        message = f"{ours} from {trial.route} disagrees with {theirs}{other}: {detail}"
        raise Fault("dtypes", message, trial.route.kernel)


def _could_hold(found: Array, expected: Array) -> bool:
    """Integers owe the wider result only if it needs neither rounding nor more bits."""
    dtype = arrays.dtype_of(found)
    if dtype.kind != "int":
        return True
    try:
        _exactly(expected, dtype)
    except ValidationError:
        return False
    return True
