"""The functions that users write for a derivative, and the checks on what they return."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from attrs import frozen

from opforge.binding import functions
from opforge.binding.binder import Binding
from opforge.core.handlers import constant_value, dtype_of, handler_of, is_data, shape_of
from opforge.core.tape import Row
from opforge.core.unsaved import Unsaved
from opforge.data import operators
from opforge.data.arrays import read_only
from opforge.data.libraries import library_of
from opforge.data.shapes import Shape
from opforge.data.tensor import Tensor, wrap
from opforge.defs.arg_def import ArgDef
from opforge.defs.layout import Layout
from opforge.defs.op_def import OpDef
from opforge.defs.patterns import BATCH
from opforge.dispatch.dialects import PLAIN, Dialect
from opforge.dispatch.outputs import flatten
from opforge.errors import OpForgeError, ValidationError
from opforge.plugins import is_standard
from opforge.support.location import Origin
from opforge.support.records import Record


class _Fields(NamedTuple):
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    attrs: Mapping[str, Any]
    needs_gradient: tuple[Any, ...]


class GradientContext(_Fields):
    """A derivative rule's `ctx`: the call's `inputs`, `outputs`, `residuals` and `attrs`.

    A list arg is a list, and an absent input is None. `needs_gradient` says for each input whether
    its gradient will be used, or in forward mode whether it has a tangent.
    """

    residuals: tuple[Any, ...] = ()  # no field, since a rule may unpack the other four

    @classmethod
    def _of(cls, binding: Binding, inputs: Row, results: Row, needs: Row) -> Self:
        layout, count = binding.inputs, len(binding.visible.args)
        if not layout.is_flat:
            inputs, needs = layout.group(inputs), layout.group(needs, absent=False)
        groups = tuple(binding.outputs.group(results))
        ctx = tuple.__new__(cls, (tuple(inputs), groups[:count], binding.attrs, tuple(needs)))
        if count < len(groups):
            ctx.residuals = groups[count:]
        return ctx


@frozen(eq=False, getstate_setstate=False)
class GradientRule(Record):
    """From `ctx` and the outputs' gradients to the inputs', or in forward mode the other way."""

    function: Callable[..., Any]
    keywords: tuple[str, ...]
    origin: Origin
    may_omit: Collection[str] = ()
    """The inputs for which None means a gradient of zeros, and is no mistake."""
    must_omit: Collection[str] = ()
    """Those whose gradients could go nowhere, so that any but zeros is a mistake."""

    @staticmethod
    def of(
        op_def: OpDef,
        function: Callable[..., Any],
        origin: Origin,
        given: Sequence[ArgDef],
        takes_xp: bool = False,
    ) -> GradientRule:
        positionals = ["ctx", *(f"d_{arg.name}" for arg in given)]
        offered = functions.attr_keywords(op_def) + ["xp"] * takes_xp
        return GradientRule(
            function, functions.keywords_taken(function, positionals, offered), origin
        )

    def call(self, ctx: GradientContext, given: Sequence[Any], dialect: Dialect = PLAIN) -> Any:
        keywords = dialect.keywords(ctx.attrs, self.keywords) if self.keywords else {}
        return self.function(ctx, *given, **keywords)

    def checked(self, result: Any, layout: Layout, wanted: Row, role: str) -> list[Any]:
        """What it returned for the args of `layout`, in a flat row with all that are `wanted`."""
        try:
            found = flatten(result, layout, role)
        except ValidationError as error:
            raise ValidationError(f"{self} returned {error}") from None
        for (name, arg), x in zip(layout.slots, found, strict=True) if self.must_omit else ():
            if arg.name in self.must_omit and not _is_plainly_zero(x):
                raise ValidationError(
                    f"{self} returned a gradient for {name}, which would be lost: it is a "
                    "residual, or a value that the op does not save. Return None for it, count all "
                    "terms in the gradients of the op's inputs, and name those in its .saves(...)"
                )
        for position, is_wanted in enumerate(wanted):
            if is_wanted and found[position] is None:
                name, arg = layout.slots[position]
                if arg.name in self.may_omit:
                    continue
                raise ValidationError(
                    f"{self} returned None for {role} {name}. If that is to count as a "
                    f"constant, declare .not_differentiable({arg.name!r})"
                )
        return found

    def apply(
        self, binding: Binding, inputs: Row, outputs: Row, seeds: Row, needs: Row
    ) -> list[Any]:
        """For a rule made of ops: the checked gradient of each input that `needs` it."""
        name = binding.op_def.name
        ctx = GradientContext._of(binding, _protected(inputs), _protected(outputs), needs)
        try:
            given = binding.visible.group(_protected(seeds))
            found = self.checked(self.call(ctx, given), binding.inputs, needs, "input")
            for position, value in enumerate(inputs):
                gradient = found[position]
                if not needs[position]:
                    found[position] = None
                elif gradient is not None and not _plainly_fits(gradient, value):
                    found[position] = _fitted(gradient, value, self, binding, position)
            return found
        except Exception as error:
            if isinstance(error, OpForgeError) and error.op is None:
                error.blame(name)
            else:
                error.add_note(f"This happened in {name}'s {self}")
            raise

    def __str__(self) -> str:
        return f"gradient {functions.name_of(self.function)} at {self.origin}"


def may_be_broadcast(layout: Layout, position: int) -> bool:
    """Whether an input may be stretched along leading axes to match the others."""
    _, arg = layout.slots[position]
    return (arg.pattern or ())[:1] == (BATCH,) and layout.batched_count > 1


def _is_plainly_zero(gradient: Any) -> bool:
    if gradient is None or shape_of(gradient).size == 0:
        return True
    return is_data(gradient) and (array := constant_value(gradient)) is not None and not array.any()


def _protected(values: Row) -> list[Any]:
    """Other rules get the same arrays, so `dy *= 2` must not change them."""
    views = list(values)
    for position, value in enumerate(views):
        if type(value) is not Unsaved:
            views[position] = read_only(value) if type(value) is np.ndarray else _read_only(value)
    return views


def _read_only(value: Any) -> Any:
    if isinstance(value, Tensor):
        return wrap(_read_only(value.data))
    library = library_of(value)
    return library.read_only(value) if library else value


def _plainly_fits(gradient: Any, value: Any) -> bool:
    if type(gradient) is not np.ndarray or type(value) not in (np.ndarray, Unsaved):
        return False
    dtype = value.dtype.numpy if type(value) is Unsaved else value.dtype
    return gradient.dtype is dtype and gradient.shape == value.shape


def _fitted(gradient: Any, value: Any, rule: GradientRule, binding: Binding, position: int) -> Any:
    if type(gradient) is Unsaved:
        gradient.refuse()
    layout: Layout = binding.inputs
    dtype, shape, found = dtype_of(value), shape_of(value), shape_of(gradient)
    if dtype_of(gradient) is dtype:
        may_differ = not (shape.is_known and shape == found)
        if may_differ and may_be_broadcast(layout, position):
            gradient = summed_like(gradient, value)
        if shape_of(gradient).is_compatible_with(shape):
            if is_standard(rule.origin):  # these are tested with unknown sizes, and need not pay
                return gradient
            return handler_of(gradient).checked_gradient(gradient, value, binding.op_def.name)
    name = layout.names[position]
    raise ValidationError(
        f"{rule} returned {dtype_of(gradient)}{found} for input {name}, which is {dtype}{shape}"
    )


def summed_like(gradient: Any, value: Any) -> Any:
    """Or the gradient as it is, if `value` does not stretch to its shape."""
    wide: Shape = shape_of(gradient)
    try:
        stretches = shape_of(value).broadcast(wide).is_compatible_with(wide)
    except ValidationError:
        stretches = False
    return operators.apply("sum_like", gradient, value) if stretches else gradient
