"""The functions that users write for a gradient, and the op that such a function becomes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from attrs import evolve, frozen

from opforge.binding import functions
from opforge.binding.binder import Binding
from opforge.core.call import BoundCall
from opforge.data.handles import Handle
from opforge.data.libraries import CPU, library_of
from opforge.data.shapes import Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import Layout
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.defs.patterns import BATCH
from opforge.dispatch.outputs import flatten
from opforge.errors import ValidationError
from opforge.support.location import Origin

if TYPE_CHECKING:
    from opforge.core.op import Op

GRADIENT_SUFFIX = ">Gradient"


class GradientContext(NamedTuple):
    """A gradient rule's `ctx`: the call's `inputs`, `outputs` and `attrs`.

    A list arg is a list, and an absent input is None.
    """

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

    def apply(self, ctx: GradientContext, seeds: Sequence[Any], inputs: Layout) -> list[Any]:
        """The inputs' gradients in one flat row, which has every one that is needed."""
        keywords = functions.as_keywords(ctx.attrs, self.keywords) if self.keywords else {}
        result = self.function(ctx, *seeds, **keywords)
        try:
            gradients = flatten(result, inputs, "input")
        except ValidationError as error:
            raise ValidationError(f"{self} returned {error}") from None
        for position, is_needed in enumerate(inputs.spread(ctx.needs_gradient)):
            if is_needed and gradients[position] is None:
                name, arg = inputs.slots[position]
                raise ValidationError(
                    f"{self} returned None for input {name}. If that is to count as a "
                    f"constant, declare .not_differentiable({arg.name!r})"
                )
        return gradients

    def __str__(self) -> str:
        return f"gradient {functions.name_of(self.function)} at {self.origin}"


def may_be_broadcast(layout: Layout, position: int) -> bool:
    """Whether an input may be stretched along leading axes to match the others."""
    _, arg = layout.slots[position]
    return (arg.pattern or ())[:1] == (BATCH,) and layout.batched_count > 1


def gradient_op_def(parent: OpDef) -> OpDef:
    """From the inputs, the outputs and their gradients, to a gradient for each input.

    Its last attr says which of those are needed. Saved graphs hold this form, which `pack` and
    `unpack` translate to and from.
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


def pack(gradient_op: Op, binding: Binding, needs: tuple[bool, ...]) -> BoundCall:
    """The call that takes `[*inputs, *outputs, *seeds]` of a call with this binding."""
    types = binding.input_types + 2 * binding.output_types
    lengths = binding.inputs.lengths + 2 * binding.outputs.lengths
    attrs = {**binding.attrs, gradient_op.op_def.attrs[-1].name: needs}
    return BoundCall(gradient_op, gradient_op.binder.bind(types, lengths, attrs))


def unpack(
    parent: OpDef, args: Sequence[Any], attrs: Mapping[str, Any]
) -> tuple[GradientContext, Sequence[Any], Layout]:
    """From the args and attrs of a gradient op, what `GradientRule.apply` takes."""
    *values, needs = attrs.values()
    count, end = len(parent.inputs), len(parent.inputs) + len(parent.outputs)
    inputs, outputs, layout = tuple(args[:count]), tuple(args[count:end]), parent.input_layout(args)
    own = dict(zip(parent.attrs_by_name, values, strict=True))
    ctx = GradientContext(inputs, outputs, own, tuple(layout.group(needs, absent=False)))
    return ctx, args[end:], layout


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
        self.__name__ = functions.name_of(rule.function)

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        ctx, seeds, layout = unpack(self._parent, args, attrs)
        gradients = self._rule.apply(ctx, seeds, layout)
        needs = layout.spread(ctx.needs_gradient)
        for position, array in enumerate(layout.spread(ctx.inputs)):
            shape = getattr(gradients[position], "shape", array.shape)
            if not needs[position]:
                gradients[position] = _zeros_like(array)
            elif shape != array.shape and may_be_broadcast(layout, position):
                gradients[position] = _summed_like(gradients[position], array)
        return layout.pack(gradients)


def _zeros_like(array: Any) -> Any:
    if isinstance(array, Handle):
        return array
    xp = (library_of(array) or CPU).namespace
    return np.full_like(array, "") if array.dtype == object else xp.zeros_like(array)


def _summed_like(gradient: Any, array: Any) -> Any:
    device, shape = library_of(array) or CPU, gradient.shape
    extra = len(shape) - array.ndim
    sizes = (1,) * extra + array.shape
    if extra < 0 or any(size not in (1, wide) for size, wide in zip(sizes, shape, strict=True)):
        return gradient  # the check of the kernel's outputs reports it
    axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
    xp = device.namespace
    # A sum of ones in bfloat16 would stop at 256.
    is_narrow = device.dtype_of(gradient).numpy.itemsize < 4
    total = xp.sum(gradient, axis=axes, dtype=xp.float32 if is_narrow else None)
    return xp.reshape(xp.astype(total, gradient.dtype), array.shape)
