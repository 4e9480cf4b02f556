"""What an op knows about its gradient, and the op that a gradient kernel becomes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from attrs import evolve, frozen

from opforge.binding import functions
from opforge.data.libraries import CPU, device_of
from opforge.data.shapes import Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import Layout, OpDef
from opforge.defs.patterns import BATCH
from opforge.dispatch.outputs import flatten
from opforge.errors import ValidationError
from opforge.support.location import Origin

GRADIENT_SUFFIX = ">Gradient"


class GradientContext(NamedTuple):
    """The call that is being differentiated. A list arg has a list in its place."""

    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    attrs: Mapping[str, Any]
    needs_gradient: tuple[Any, ...]
    """For each input, whether its gradient will be used. None may be returned if not."""


@frozen(eq=False)
class GradientRule:
    """A function from `ctx` and the outputs' gradients to the inputs' gradients."""

    function: Callable[..., Any]
    keywords: tuple[str, ...]
    origin: Origin

    @staticmethod
    def of(op_def: OpDef, function: Callable[..., Any], origin: Origin) -> GradientRule:
        positionals = ["ctx", *(f"d_{arg.name}" for arg in op_def.outputs)]
        keywords = functions.keywords_taken(function, positionals, functions.attr_keywords(op_def))
        return GradientRule(function, keywords, origin)

    def apply(self, ctx: GradientContext, gradients: Sequence[Any], inputs: Layout) -> list[Any]:
        """The inputs' gradients in one flat row."""
        result = self.function(ctx, *gradients, **functions.as_keywords(ctx.attrs, self.keywords))
        return self.spread(result, ctx, inputs)

    def spread(self, result: Any, ctx: GradientContext, inputs: Layout) -> list[Any]:
        """What the function returned, in one flat row that has every gradient that is needed."""
        try:
            flat = flatten(result, inputs, "input")
        except ValidationError as error:
            raise ValidationError(f"{self} returned {error}") from None
        needs = flatten(
            ctx.needs_gradient if len(inputs.args) > 1 else ctx.needs_gradient[0], inputs
        )
        for (name, arg), gradient, is_needed in zip(inputs.slots(), flat, needs, strict=True):
            if is_needed and gradient is None:
                raise ValidationError(
                    f"{self} returned None for input {name}. If that is to count as a "
                    f"constant, declare .not_differentiable({arg.name!r})"
                )
        return flat

    def __str__(self) -> str:
        return f"gradient {functions.name_of(self.function)} at {self.origin}"


def broadcast_inputs(layout: Layout) -> list[bool]:
    """For each input, whether it may be stretched along leading axes to match the others."""
    patterns = [arg.pattern or () for _, arg in layout.slots()]
    has_others = sum(BATCH in pattern for pattern in patterns) > 1
    return [has_others and pattern[:1] == (BATCH,) for pattern in patterns]


def gradient_op_def(parent: OpDef) -> OpDef:
    """From the inputs, the outputs and their gradients, to a gradient for each input.

    Its last attr says which of those are needed.
    """
    taken = {*parent.attrs_by_name, *(arg.name for arg in (*parent.inputs, *parent.outputs))}
    taken |= set(map(parameter_name, taken))

    def unused(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def plain(args: Sequence[ArgDef], rename: Callable[[str], str]) -> tuple[ArgDef, ...]:
        return tuple(evolve(a, name=rename(a.name), is_ref=False, pattern=None) for a in args)

    return OpDef(
        parent.name + GRADIENT_SUFFIX,
        attrs=(*parent.attrs, AttrDef(unused("needs_gradient"), "bool", is_list=True)),
        inputs=(
            *plain(parent.inputs, str),
            *plain(parent.outputs, lambda name: unused(f"output_{name}")),
            *plain(parent.outputs, lambda name: unused(f"d_{name}")),
        ),
        outputs=plain(parent.inputs, lambda name: unused(f"d_{name}")),
        doc=f"The gradient of {parent.name}.",
        is_stateful=parent.is_stateful,
    )


@frozen
class GradientShapes:
    """The shape function of a gradient op: each gradient is shaped like its input."""

    input_count: int

    def __call__(self, *shapes: Shape | list[Shape]) -> Any:
        return shapes[0] if self.input_count == 1 else shapes[: self.input_count]


class GradientKernel:
    """Makes a rule on arrays into a kernel of the gradient op."""

    def __init__(self, parent: OpDef, rule: GradientRule) -> None:
        self._parent, self._rule = parent, rule
        self._has_lists = any(map(parent.is_list, parent.inputs))
        self.__name__ = functions.name_of(rule.function)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        parent, rule = self._parent, self._rule
        *values, needs = keywords.values()
        count, end = len(parent.inputs), len(parent.inputs) + len(parent.outputs)
        inputs, attrs = args[:count], dict(zip(parent.attrs_by_name, values, strict=True))
        grouped_needs = tuple(self._layout(inputs).group(needs)) if self._has_lists else needs
        ctx = GradientContext(inputs, args[count:end], attrs, grouped_needs)
        result = rule.function(ctx, *args[end:], **{key: keywords[key] for key in rule.keywords})
        if not self._has_lists and all(needs) and _is_shaped_like(result, inputs):
            return result
        layout = self._layout(inputs)
        gradients = rule.spread(result, ctx, layout)
        arrays = [x for group in inputs for x in (group if type(group) is list else [group])]
        flat = list(map(_fit, gradients, arrays, needs, broadcast_inputs(layout)))
        grouped = layout.group(flat)
        return grouped[0] if count == 1 else tuple(grouped)

    def _layout(self, inputs: Sequence[Any]) -> Layout:
        lengths = tuple(len(x) if type(x) is list else None for x in inputs)
        return Layout(self._parent.inputs, lengths)


def _is_shaped_like(result: Any, inputs: Sequence[Any]) -> bool:
    gradients = result if type(result) is tuple else (result,)
    return [getattr(dx, "shape", None) for dx in gradients] == [x.shape for x in inputs]


def _fit(gradient: Any, array: Any, is_needed: bool, may_be_broadcast: bool) -> Any:
    device = device_of(array) or CPU
    if not is_needed:
        return (
            np.full_like(array, "") if array.dtype == object else device.namespace.zeros_like(array)
        )
    shape = getattr(gradient, "shape", array.shape)
    extra = len(shape) - array.ndim
    if not may_be_broadcast or shape == array.shape or extra < 0:
        return gradient
    sizes = (1,) * extra + array.shape
    if any(size not in (1, stretched) for size, stretched in zip(sizes, shape, strict=True)):
        return gradient  # the check of the kernel's outputs reports it
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    xp = device.namespace
    # A sum of ones in bfloat16 would stop at 256.
    is_narrow = device.dtype_of(gradient).numpy.itemsize < 4
    total = xp.sum(gradient, axis=axes, dtype=xp.float32 if is_narrow else None)
    return xp.reshape(xp.astype(total, gradient.dtype), array.shape)
