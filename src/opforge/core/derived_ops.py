"""The ops that run an op's gradient kernels and jvp kernels: `X>Gradient` and `X>Jvp`.

Each takes the inputs, outputs and residuals of a call, and then the derivatives that it is *given*:
the outputs' gradients, or the inputs' tangents. It gives the others. Its last attr says which
inputs take part. It may go on with a flag for each tensor that the op takes, which marks the mere
zeros given for outputs that nothing used. A value that the op does not save is passed as its
outline. Saved graphs and PyTorch's programs hold this form, so it can gain no attr.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from attrs import evolve, frozen

from opforge.binding.binder import Binder, Binding
from opforge.binding.inference import Untyped
from opforge.core import unsaved
from opforge.core.call import BoundCall
from opforge.core.handlers import filled, handler_of, repeat
from opforge.core.tape import Row
from opforge.core.unsaved import Unsaved
from opforge.data import tickets
from opforge.data.handles import Handle
from opforge.data.libraries import library_of
from opforge.data.shapes import Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.dispatch.dialects import Dialect, Interpreter
from opforge.support import trees
from opforge.support.caching import remember
from opforge.support.codegen import Function

if TYPE_CHECKING:
    from opforge.core.op import Op


_ANY_TYPE = Untyped(None)  # the attrs give every type


class Mode(enum.Enum):
    """Its value ends the name of the derived op."""

    REVERSE = ">Gradient"
    FORWARD = ">Jvp"

    @staticmethod
    def of(name: str) -> Mode | None:
        return next((mode for mode in Mode if name.endswith(mode.value)), None)

    def given_and_found(self, inputs: Any, outputs: Any) -> tuple[Any, Any]:
        return (outputs, inputs) if self is Mode.REVERSE else (inputs, outputs)


def derived_def(parent: OpDef, mode: Mode) -> OpDef:
    taken = {*parent.attrs_by_name, *(arg.name for arg in (*parent.inputs, *parent.results))}
    taken |= set(map(parameter_name, taken))

    def unused(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    def plain(args: Sequence[ArgDef], rename: Callable[[str], str]) -> tuple[ArgDef, ...]:
        return tuple(evolve(a, name=rename(a.name), is_ref=False, pattern=None) for a in args)

    given, found = mode.given_and_found(parent.inputs, parent.outputs)
    needs = AttrDef(unused("needs_gradient"), "bool", is_list=True)
    values = plain(parent.inputs, str) + plain(parent.results, lambda x: unused(f"output_{x}"))
    originals = zip(values, (*parent.inputs, *parent.results), strict=True)
    return OpDef(
        parent.name + mode.value,
        attrs=(*parent.attrs, needs),
        inputs=values + plain(given, lambda name: unused(f"d_{name}")),
        outputs=plain(found, lambda name: unused(f"d_{name}")),
        doc=f"The {'gradient' if mode is Mode.REVERSE else 'jvp'} of {parent.name}.",
        is_stateful=parent.is_stateful,
        not_differentiable=tuple(
            x.name for x, y in originals if not unsaved.is_saved(parent, y.name)
        ),
    )


def pack(derived: Op, binding: Binding, needs: Row, unused: Row = ()) -> BoundCall:
    """The call that takes `[*inputs, *outputs, *given]` of a call with this binding."""
    mode = Mode.of(derived.name)
    assert mode
    given, _ = mode.given_and_found(binding.inputs, binding.visible)
    given_types, _ = mode.given_and_found(binding.input_types, binding.output_types)
    types = binding.input_types + binding.output_types + given_types[: given.count]
    lengths = binding.inputs.lengths + binding.outputs.lengths + given.lengths
    marks = [*[False] * (len(types) - given.count), *unused] if any(unused) else []
    attrs = {**binding.attrs, derived.op_def.attrs[-1].name: (*needs, *marks)}
    return BoundCall(derived, derived.binder.bind(types, lengths, attrs))


def run(
    derived: Op,
    binding: Binding,
    inputs: Row,
    outputs: Row,
    given: Row,
    needs: Row,
    unused: Sequence[bool] = (),
) -> list[Any]:
    """Call a derived op, on rows from `unsaved.kept`."""
    flags = tuple(needs), tuple(unused) if any(unused) else ()
    packed = binding.memo.get((derived, flags))
    if packed is None:
        packed = pack(derived, binding, *flags)
        if not binding.is_symbolic:
            remember(binding.memo, (derived, flags), packed)
    elif binding.numbers:
        packed = packed.with_numbers([binding.attrs[name] for name in derived.binder.numbers])
    is_forward = derived.name.endswith(Mode.FORWARD.value)
    values = [*inputs, *outputs, *filled(given, inputs if is_forward else outputs)]
    if binding.op_def.saves is not None:
        values = unsaved.as_outlines(values)
    return packed.binding.outputs.unpack(repeat(packed, values))


def fused(op: Op, mode: Mode) -> Op:
    """A derived op whose kernel applies the rules made of ops that `op` has at the time."""
    if (fused, mode) not in op.memo:
        derived = op._derive(op.origin, mode)
        kernel = DerivedKernel(op.binder, mode, lambda x: op.derivative.compute_fused(mode, x))
        derived.kernel(kernel)
        derived.kernel(kernel, library="torch", device="cuda")  # so that the tensors stay there
        op.memo.setdefault((fused, mode), derived)
    return op.memo[fused, mode]  # type: ignore[no-any-return]


def has_live_residuals(binding: Binding) -> bool:
    """Such a residual depends on the inputs in a way that no rule tells.

    So a rule that reads one is fused. Differentiated op by op, it would take it for a constant.
    """
    op_def = binding.op_def
    if not op_def.residuals:
        return False
    return bool(op_def.ticketed) or any(binding.differentiable_outputs[binding.visible.count :])


class Unpacked(NamedTuple):
    """A call of a derived op, in terms of its parent's call. Outlines are Unsaved again."""

    binding: Binding
    inputs: Row
    outputs: Row
    given: Row
    needs: Row


def unpack(parent: Binder, mode: Mode, args: Sequence[Any], attrs: Mapping[str, Any]) -> Unpacked:
    """The reverse of `pack`. A given value that is marked as unused becomes None."""
    op_def, (*values, flags) = parent.op_def, attrs.values()
    layout, own = op_def.input_layout(args), dict(zip(op_def.attrs_by_name, values, strict=True))
    binding = parent.bind((_ANY_TYPE,) * layout.count, layout.lengths, own)
    count, end = len(op_def.inputs), len(op_def.inputs) + len(op_def.results)
    rows = layout.spread(args[:count]), binding.outputs.spread(args[count:end])
    given = mode.given_and_found(layout, binding.visible)[0].spread(args[end:])
    needs, unused = flags[: layout.count], flags[layout.count + sum(map(len, rows)) :]
    if unused:
        given = [None if is_unused else x for x, is_unused in zip(given, unused, strict=True)]
    return Unpacked(binding, *unsaved.from_outlines(binding, *rows), given, needs)


@frozen
class DerivedShapes:
    """The shape function of a derived op: each derivative is shaped like its value."""

    parent: OpDef
    mode: Mode

    def __call__(self, *shapes: Any) -> Any:
        parent, count = self.parent, len(self.parent.inputs)
        _, args = self.mode.given_and_found(parent.inputs, parent.outputs)
        _, values = self.mode.given_and_found(shapes[:count], shapes[count:])
        found = [
            shape if unsaved.is_saved(parent, arg.name) else trees.map_leaves(_not_outlined, shape)
            for arg, shape in zip(args, values, strict=False)
        ]
        return found[0] if len(found) == 1 else found


def _not_outlined(shape: Shape | None) -> Shape | None:
    if shape is not None and shape.rank and shape[-1] not in (0, None):
        raise ValueError(f"it got a value of shape {shape} that the op no longer saves")
    return None if shape is None else shape[:-1]


class DerivedKernel(Interpreter):
    """A kernel of a derived op, from a function that gives its derivatives, with None for zeros."""

    def __init__(self, parent: Binder, mode: Mode, compute: Callable[[Unpacked], Row]) -> None:
        self._binder, self._mode, self._compute = parent, mode, compute
        self.__name__ = "derivative"

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        return self._run(self._compute, *args, **attrs)

    def speaking(self, dialect: Dialect) -> Function:
        return self

    def _run(self, compute: Callable[[Unpacked], Row], /, *args: Any, **attrs: Any) -> Any:
        binding, inputs, outputs, _, _ = unpacked = unpack(self._binder, self._mode, args, attrs)
        _, layout = self._mode.given_and_found(binding.inputs, binding.visible)
        _, values = self._mode.given_and_found(inputs, outputs)
        pairs = zip(compute(unpacked), values, strict=False)
        return layout.pack([_zeros_like(x) if dx is None else dx for dx, x in pairs])


def redeemed(binding: Binding, outputs: Row) -> Row:
    """With the Handle in the place of each ticket."""
    if not binding.op_def.ticketed:
        return outputs
    groups = binding.outputs.group(outputs)
    for position in binding.op_def.ticketed:
        groups[position] = trees.map_leaves(tickets.redeem, groups[position])
    return binding.outputs.spread(groups)


def _zeros_like(value: Any) -> Any:
    array = value.blank(0) if type(value) is Unsaved else value
    if isinstance(array, Handle):
        return array
    if (library := library_of(array)) is None:
        return handler_of(array).zeros_like(array)
    return np.full_like(array, "") if array.dtype == object else library.namespace.zeros_like(array)
