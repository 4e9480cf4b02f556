"""Branches and loops: Python's own where the condition is known, and otherwise a node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from opforge.core.handlers import dtype_of, handler_of, is_data, shape_of
from opforge.core.operands import Operand
from opforge.data import operators
from opforge.data.dtypes import DType
from opforge.data.tensor import Tensor, unwrap
from opforge.errors import ValidationError
from opforge.functions.tracing import Spec, Traced
from opforge.graph.building import control_dependencies
from opforge.graph.node import Value
from opforge.support import trees
from opforge.support.messages import brief, plural
from opforge.support.scope import active_scope


def cond(
    pred: Any,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    *operands: Any,
    fixed_shapes: bool = True,
) -> Any:
    """`if_true(*operands)` or `if_false(*operands)`. Only the branch that is taken runs.

    In a graph, both are traced and may use its values. Their results must agree in structure,
    in dtypes and, with `fixed_shapes`, in shapes. If they have none, this gives the node.

    >>> cond(False, lambda x: x + 1, lambda x: x - 1, 5)
    Tensor(4, dtype=int32)
    """
    values = list(map(_as_value, operands))
    if (holds := _truth(pred, "pred", values)) is not None:
        return (if_true if holds else if_false)(*values)
    specs = list(map(Spec.of, values))
    branches = Traced(if_true, specs, "if_true"), Traced(if_false, specs, "if_false")
    _check_branches(*branches, fixed_shapes)
    captured, has_results = _captured(branches), bool(branches[0].outputs)
    for branch in () if has_results else branches:
        branch.add_output(True)  # through which the node can be found
    with control_dependencies(_awaited(branches)):
        functions = [branch.frozen(captured) for branch in branches]
        rest = iter(operators.apply("cond", _as_flag(pred, "pred"), values + captured, *functions))
    if not has_results:
        return getattr(next(rest), "node", None)
    return trees.map_leaves(lambda leaf: leaf and next(rest), branches[0].form)


def while_loop(
    condition: Callable[..., Any],
    body: Callable[..., Any],
    values: Sequence[Any],
    *,
    fixed_shapes: bool = True,
) -> tuple[Any, ...]:
    """Repeat `values = body(*values)` for as long as `condition(*values)`, and give the last.

    In a graph, both are traced and may use its values. A step must keep each value's dtype and,
    with `fixed_shapes`, the sizes that are known.

    >>> while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, x * 2), (0, 1.0))
    (Tensor(3, dtype=int32), Tensor(8., dtype=float32))
    """
    if not isinstance(values, list | tuple) or any(isinstance(x, Mapping) for x in values):
        raise ValidationError(f"values is a flat tuple of the loop's values, not {brief(values)}")

    def step(*row: Any) -> list[Any]:
        return _next_row(body(*row), row)

    row = list(map(_as_value, values))
    while not _is_for_graph(row):
        holds = _truth(condition(*row), "the condition", row)
        if holds is None:
            break
        if not holds:
            return _as_results(row)
        row = step(*row)
    traced_body = _settled(step, list(map(Spec.of, row)), fixed_shapes)
    specs = list(map(Spec.of, traced_body.inputs))
    test = Traced(lambda *row: _as_flag(condition(*row), "the condition"), specs, "condition")
    captured = _captured([test, traced_body])
    with control_dependencies(_awaited([test, traced_body])):
        functions = test.frozen(captured), traced_body.frozen(captured, passes_them_on=True)
        return tuple(operators.apply("while", row + captured, *functions)[: len(row)])


def _as_value(value: Any, dtype: DType | None = None) -> Any:
    """A literal becomes a Tensor, so that a function's operators on it are ops."""
    is_literal = is_data(value) and not hasattr(value, "shape") and not Operand.of(value).device
    return Tensor(value, dtype) if is_literal else value


def _is_for_graph(values: Iterable[Any]) -> bool:
    return bool(active_scope.get()) or any(isinstance(value, Value) for value in values)


def _truth(flag: Any, role: str, operands: Iterable[Any]) -> bool | None:
    """None where it is left to a node."""
    _check_flag(flag, role)
    return None if _is_for_graph([flag, *operands]) else handler_of(flag).truth(flag)


def _check_flag(flag: Any, role: str) -> None:
    is_tensor = flag is not None and not isinstance(flag, tuple | dict)
    if not (is_tensor and dtype_of(flag).kind == "bool" and not shape_of(flag).rank):
        found = Spec.of(flag) if is_tensor else brief(flag)
        raise ValidationError(f"{role} must be a bool scalar, not {found}")


def _as_flag(flag: Any, role: str) -> Any:
    """The ops would take any other tensor for true, so an unknown rank is checked at each run."""
    _check_flag(flag, role)
    return flag if shape_of(flag).rank == 0 else operators.apply("scalar", flag)


def _check_branches(if_true: Traced, if_false: Traced, fixed_shapes: bool) -> None:
    if if_true.form != if_false.form:
        first, second = (repr(x.form).replace("Ellipsis", "value") for x in (if_true, if_false))
        raise ValidationError(f"if_true returns {first}, but if_false returns {second}")
    for position, (x, y) in enumerate(zip(if_true.outputs, if_false.outputs, strict=True)):
        if x.dtype is not y.dtype or (fixed_shapes and not x.shape.is_compatible_with(y.shape)):
            remedy = ". To let shapes differ, pass fixed_shapes=False" * (x.dtype is y.dtype)
            raise ValidationError(
                f"result {position} is {Spec.of(x)} from if_true, "
                f"but {Spec.of(y)} from if_false{remedy}"
            )


def _next_row(result: Any, values: Sequence[Any]) -> list[Any]:
    """What a loop's body has made of its `values`, checked."""
    is_row = isinstance(result, tuple | list)
    row = list(result) if is_row else [] if result is None else [result]
    if len(row) != len(values):
        raise ValidationError(
            f"the body returns {plural(len(row), 'value')}, but the loop has {len(values)}"
        )
    for position, dtype in enumerate(map(dtype_of, values)):
        value = row[position] = _as_value(row[position], dtype)
        if dtype_of(value) is not dtype:
            raise ValidationError(
                f"loop value {position} is {dtype}, but the body returns {dtype_of(value)}"
            )
    return row


def _as_results(row: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(row if all(map(is_data, row)) else map(unwrap, row))  # JAX takes no Tensor


def _settled(step: Callable[..., Any], specs: list[Spec], fixed_shapes: bool) -> Traced:
    """Traced for shapes that hold at every step. Each retry forgets a size, so it ends."""
    while True:
        traced, loosened = Traced(step, specs, "body"), []
        for position, (before, after) in enumerate(zip(specs, traced.outputs, strict=True)):
            if fixed_shapes and not before.shape.is_compatible_with(after.shape):
                raise ValidationError(
                    f"loop value {position} is {before}, but the body returns {Spec.of(after)}. "
                    "To let its shape change, pass fixed_shapes=False"
                )
            loosened.append(Spec(before.dtype, before.shape.either(after.shape)))
        if all(map(_has_same_sizes, specs, loosened)):
            return traced
        specs = loosened


def _has_same_sizes(a: Spec, b: Spec) -> bool:
    return a.shape.named_dims == b.shape.named_dims


def _captured(parts: Iterable[Traced]) -> list[Any]:
    return list({key: x for part in parts for key, x in part.trace.captured.items()}.values())


def _awaited(parts: Iterable[Traced]) -> list[Any]:
    return [node for part in parts for node in part.trace.awaited]


OWN_STEPS = _as_value, _is_for_graph, _truth, _next_row, _as_results
"""All that runs between the user's functions, where the condition is known."""
