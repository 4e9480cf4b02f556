"""Binding, and the caches that make it cheap to repeat."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from opforge.binding import inference
from opforge.binding.inference import InputType
from opforge.binding.matching import match_patterns
from opforge.binding.numbers import number_readers
from opforge.binding.rules import Rule
from opforge.binding.signature import MISSING
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.shapes import NamedSize, Shape
from opforge.data.symbols import is_symbol
from opforge.defs.layout import Layout, Lengths
from opforge.defs.op_def import OpDef, Resolved
from opforge.defs.values import fingerprint, has_symbols
from opforge.errors import ValidationError
from opforge.support import trees
from opforge.support.caching import remember

MAX_KEY_BYTES = 1024
"""A larger array is not made part of a cache key, where it would stay alive."""

_INEXACT = "float", "complex"
_SCALAR = Shape(())

Dims: TypeAlias = tuple[NamedSize, ...] | None


class Binding:
    """An op with all of its attrs decided and checked."""

    def __init__(
        self,
        op_def: OpDef,
        resolved: Resolved,
        rules: Sequence[Rule],
        numbers: Iterable[str],
        has_key: bool,
    ) -> None:
        self.op_def, self._resolved, self._rules = op_def, resolved, rules
        self.attrs, self.input_types, self.output_types, self.inputs, self.outputs = resolved
        self.numbers = tuple([self.attrs[name] for name in numbers])
        """The values of the op's numbers. See `opforge.binding.numbers`."""
        self.family = object()
        """The same for the bindings that differ in nothing else."""
        self.is_symbolic = any(map(has_symbols, self.attrs.values()))
        """Whether a compiler holds an attr as a symbol. Each real run is then bound anew."""
        self.is_shared = has_key and not self.is_symbolic
        """Whether equal calls get this same object, so that it is worth keeping as a key."""
        args = [arg for _, arg in self.inputs.slots]
        wanted = {name for rule in rules for name in rule.value_inputs}
        self.value_inputs = tuple(i for i, arg in enumerate(args) if arg.name in wanted)
        """The positions of the inputs whose values the output shapes depend on."""
        self.has_shape_rules = bool(rules)
        self.ref_inputs = tuple(i for i, arg in enumerate(args) if arg.is_ref)
        self.host_inputs = tuple(i for i in self.value_inputs if i not in self.ref_inputs)
        """The positions of the inputs that are ndarrays on every device: axes and sizes."""
        self.differentiable_inputs = _differentiable(op_def, self.inputs, self.input_types)
        self.differentiable_outputs = _differentiable(op_def, self.outputs, self.output_types)
        self.has_handles = any(t.kind == "opaque" for t in self.input_types + self.output_types)
        self.visible = self.outputs.first(len(op_def.outputs))
        """The outputs that callers see. In `outputs`, the residuals follow them."""
        self.memo: dict[Hashable, Any] = {}
        """What other layers have worked out for the whole family."""
        self._shapes: dict[Hashable, tuple[Shape, ...]] = {}

    @cached_property
    def functions(self) -> tuple[Any, ...]:
        """The traced functions among the attrs."""
        attrs = [attr for attr in self.op_def.attrs if attr.kind == "func"]
        values = trees.leaves([self.attrs[attr.name] for attr in attrs])
        return tuple([value for value in values if value and value.is_traced])

    @cached_property
    def has_effects(self) -> bool:
        """Whether a call must not be dropped, merged or reordered."""
        return self.op_def.has_effects or any(f.is_stateful for f in self.functions)

    def sibling(self, numbers: dict[str, Any], is_symbolic: bool) -> Binding:
        """It shares all else, shape inference too, since no pattern or rule reads a number."""
        other = object.__new__(Binding)
        vars(other).update(vars(self))
        other.attrs, other.numbers = (
            MappingProxyType({**self.attrs, **numbers}),
            (*numbers.values(),),
        )
        if is_symbolic:
            other.is_symbolic, other.is_shared = True, False
        return other

    def output_shapes(
        self,
        dims: tuple[Dims, ...],
        values: Sequence[Array | None] = (),
        data_sizes: tuple[NamedSize, ...] = (),
    ) -> tuple[Shape, ...]:
        """Check the inputs' shapes and infer the outputs'.

        `values` follows `value_inputs`. `data_sizes` follows that of the OpDef, if they are known.
        """
        try:
            is_plain = not (values or data_sizes)
            key = dims if is_plain else (dims, fingerprint(values, MAX_KEY_BYTES), data_sizes)
            shapes = self._shapes.get(key)
        except TypeError:  # a large value, or one of PyTorch's symbols
            return self._infer(dims, values, data_sizes)
        if shapes is None:
            shapes = remember(self._shapes, key, self._infer(dims, values, data_sizes))
        return shapes

    def shapes_from(
        self, arrays: Sequence[Any], data_sizes: tuple[NamedSize, ...] = ()
    ) -> tuple[Shape, ...]:
        """`output_shapes` for real arrays. Values are not fetched from another device."""
        values = [arrays[i] if type(arrays[i]) is np.ndarray else None for i in self.value_inputs]
        return self.output_shapes(tuple([tuple(x.shape) for x in arrays]), values, data_sizes)

    def _infer(
        self, dims: tuple[Dims, ...], values: Sequence[Array | None], sizes: Sequence[NamedSize]
    ) -> tuple[Shape, ...]:
        inputs = list(map(Shape, dims))
        by_position = dict(zip(self.value_inputs, values or [None] * len(dims), strict=False))
        data_sizes = dict(zip(self.op_def.data_sizes, sizes, strict=False))
        shapes = match_patterns(self._resolved, inputs, data_sizes)
        for rule in self._rules:
            for position, shape in enumerate(rule.apply(self._resolved, inputs, by_position)):
                if not shape.is_compatible_with(shapes[position]):
                    raise ValidationError(
                        f"{rule.source} gives output {self.outputs.names[position]} "
                        f"the shape {shape}, but its pattern gives {shapes[position]}"
                    )
                shapes[position] = shapes[position].merge(shape)
        pairs = zip(shapes, self.output_types, strict=True)
        return tuple([_SCALAR if x.rank is None and t.kind == "opaque" else x for x, t in pairs])


def _differentiable(op_def: OpDef, layout: Layout, types: Sequence[DType]) -> tuple[bool, ...]:
    pairs = zip(layout.slots, types, strict=True)
    return tuple(
        t.kind in _INEXACT and x.name not in op_def.not_differentiable for (_, x), t in pairs
    )


class Binder:
    """Binds the calls of one op."""

    def __init__(self, op_def: OpDef, rules: Sequence[Rule]) -> None:
        self.op_def, self.rules = op_def, tuple(rules)
        self.attr_checks = [rule for rule in rules if rule.is_attr_check]
        # Checks come first, so that a shape function may rely on them.
        self._shape_rules = sorted(
            (rule for rule in rules if not rule.is_attr_check),
            key=lambda rule: not rule.source.is_check,
        )
        self.reads_values = any(rule.value_inputs for rule in rules)
        """Whether a rule asks for the value of an input."""
        self.numbers = number_readers(op_def, rules)
        self._bindings: dict[Hashable, Binding] = {}
        self._siblings: dict[Hashable, Binding] = {}

    def bind(
        self, types: tuple[InputType, ...], lengths: Lengths, attrs: Mapping[str, Any]
    ) -> Binding:
        """`types` has an item for each tensor, and `lengths` for each arg, as in a Layout."""
        key: Hashable = types, lengths
        if others := {name: attrs[name] for name in attrs if name not in self.numbers}:
            try:
                key = key, tuple(others), fingerprint(tuple(others.values()), MAX_KEY_BYTES)
            except (TypeError, RecursionError):
                key = None
        binding = self._bindings.get(key)
        if binding is None:
            resolved = inference.resolve(self.op_def, types, lengths, attrs)
            binding = Binding(self.op_def, resolved, self._shape_rules, self.numbers, bool(key))
            for check in () if binding.is_symbolic else self.attr_checks:
                check.check_attrs(resolved.attrs)
            if binding.is_shared:
                binding = remember(self._bindings, key, binding)
        if not self.numbers:
            return binding
        return self.with_numbers(binding, [attrs.get(name, MISSING) for name in self.numbers])

    def with_numbers(self, binding: Binding, values: Sequence[Any]) -> Binding:
        """The binding of the same call, but with these values for the op's numbers."""
        numbers, is_symbolic = {}, False
        for (name, read), value in zip(self.numbers.items(), values, strict=True):
            if is_symbol(value) and self.op_def.attr(name).kind == "int":
                numbers[name], is_symbolic = value, True
            else:
                numbers[name] = read(value)
        if is_symbolic or not binding.is_shared:
            return binding.sibling(numbers, is_symbolic)
        key = binding.family, *[x.hex() if type(x) is float else x for x in numbers.values()]
        return self._siblings.get(key) or remember(
            self._siblings, key, binding.sibling(numbers, False)
        )
