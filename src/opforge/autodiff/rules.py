"""The gradient of one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opforge.binding.binder import Binding
from opforge.core import handlers as frontends
from opforge.core.call import Call
from opforge.core.gradient_rules import GradientContext, GradientRule, broadcast_inputs
from opforge.core.handlers import dtype_of, shape_of
from opforge.core.op import Op
from opforge.core.registry import is_standard
from opforge.data import operators
from opforge.data.libraries import device_of
from opforge.data.shapes import Shape
from opforge.data.tensor import Tensor, wrap
from opforge.errors import DispatchError, OpForgeError, ValidationError
from opforge.graph.building import name_scope
from opforge.graph.node import Value
from opforge.graph.placing import beside

_walks: dict[str, Callable[..., list[Any]]] = {}


def for_decompositions(walk: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Supply the gradient of a decomposition. It needs the reverse walk, which needs this file."""
    _walks["decomposition"] = walk
    return walk


def differentiable_inputs(binding: Binding) -> list[bool]:
    """For each input, whether a gradient can flow to it."""
    constants = binding.op_def.not_differentiable
    return [
        dtype.kind in ("float", "complex") and arg.name not in constants
        for (_, arg), dtype in zip(binding.inputs.slots(), binding.input_types, strict=True)
    ]


def require_gradient(op: Op, binding: Binding) -> None:
    """Raise if a call cannot be differentiated."""
    error: OpForgeError
    if any(dtype.kind == "complex" for dtype in (*binding.input_types, *binding.output_types)):
        error = ValidationError("gradients through complex values are not supported")
    elif binding.ref_inputs:
        error = ValidationError("an op that writes to a Ref input cannot be differentiated")
    elif op.gradient_rule or op.gradient_op or op.decomposed:
        return
    elif op.parent:
        error = DispatchError(
            f"has no gradient. To differentiate {op.parent.name} twice, "
            "write its gradient with ops and register it with @op.gradient"
        )
    else:
        error = DispatchError(
            "has no gradient. Register one with @op.gradient or @op.gradient_kernel, "
            "or declare the op .not_differentiable()"
        )
    raise error.blame(op.name)


def input_gradients(
    op: Op,
    binding: Binding,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    output_gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    """The gradient of each input that `needs` it, and None for the rest.

    Every sequence is flat, and holds values of any kind that ops take. None among the
    `output_gradients` stands for zeros.
    """
    require_gradient(op, binding)
    arguments = op, binding, inputs, outputs, output_gradients, needs
    return beside(outputs[0], _input_gradients, *arguments)


def _input_gradients(
    op: Op,
    binding: Binding,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    output_gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    gradients = [
        operators.apply("zeros_like", output) if gradient is None else gradient
        for output, gradient in zip(outputs, output_gradients, strict=True)
    ]
    if op.gradient_rule:
        found = _from_rule(op.gradient_rule, binding, inputs, outputs, gradients, needs)
        if is_standard(op):  # these are tested with unknown sizes, and need not pay for it
            return found
        return [checked_when_run(*pair, op.name) for pair in zip(found, inputs, strict=True)]
    if not op.gradient_op:
        return _walks["decomposition"](op.decomposed, binding, inputs, gradients, needs)
    derived = op.gradient_op
    attrs = {**binding.attrs, derived.op_def.attrs[-1].name: tuple(needs)}
    lengths = binding.inputs.lengths + 2 * binding.outputs.lengths
    try:
        results = frontends.run(Call(derived, [*inputs, *outputs, *gradients], lengths, attrs))
    except OpForgeError as error:
        raise error.blame(derived.name)  # noqa: B904 (it keeps its cause)
    return [result if need else None for result, need in zip(results.outputs, needs, strict=True)]


def _from_rule(
    rule: GradientRule,
    binding: Binding,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Any]:
    layout = binding.inputs
    ctx = GradientContext(
        tuple(layout.group(_read_only(inputs))),
        tuple(binding.outputs.group(_read_only(outputs))),
        binding.attrs,
        tuple(layout.group(needs)),
    )
    try:
        results = rule.apply(ctx, binding.outputs.group(_read_only(gradients)), layout)
        stretched = broadcast_inputs(layout)
        return [
            _fit(results[i], inputs[i], stretched[i], rule, name) if needs[i] else None
            for i, (name, _) in enumerate(layout.slots())
        ]
    except Exception as error:
        if isinstance(error, OpForgeError) and error.op is None:
            raise error.blame(binding.op_def.name)  # noqa: B904 (it keeps its cause)
        error.add_note(f"This happened in {binding.op_def.name}'s {rule}")
        raise


def _read_only(values: Sequence[Any]) -> list[Any]:
    """Other rules get the same arrays, so `dy *= 2` must not change them."""

    def protect(value: Any) -> Any:
        if isinstance(value, Tensor):
            return wrap(protect(value.data))
        device = device_of(value)
        return device.read_only(value) if device else value

    return list(map(protect, values))


def checked_when_run(gradient: Any, value: Any, name: str) -> Any:
    """Where a graph does not know the sizes yet, have it compare them once it does."""
    if not isinstance(gradient, Value) or (gradient.shape.is_known and shape_of(value).is_known):
        return gradient
    with name_scope(f"{name}_gradient_shape"):
        return operators.apply("shaped_like", gradient, value)


def _fit(gradient: Any, value: Any, may_be_broadcast: bool, rule: GradientRule, name: str) -> Any:
    dtype, shape, found = dtype_of(value), shape_of(value), shape_of(gradient)
    if dtype_of(gradient) is dtype:
        if (
            may_be_broadcast
            and not (shape.is_known and shape == found)
            and _stretches(shape, found)
        ):
            gradient = operators.apply("sum_like", gradient, value)
        if shape_of(gradient).is_compatible_with(shape):
            return gradient
    raise ValidationError(
        f"{rule} returned {dtype_of(gradient)}{found} for input {name}, which is {dtype}{shape}"
    )


def _stretches(shape: Shape, to: Shape) -> bool:
    try:
        return shape.broadcast(to).is_compatible_with(to)
    except ValidationError:
        return False
