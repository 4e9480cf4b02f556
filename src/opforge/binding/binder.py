"""Binding, and the caches that make it cheap to repeat."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opforge.binding import inference
from opforge.binding.inference import InputType
from opforge.binding.matching import match_patterns
from opforge.binding.rules import Rule
from opforge.data.arrays import Array
from opforge.data.shapes import NamedSize, Shape
from opforge.defs.attr_def import AttrDef
from opforge.defs.layout import Lengths
from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef, Resolved
from opforge.defs.patterns import names_in
from opforge.defs.values import fingerprint, has_symbols
from opforge.errors import ValidationError
from opforge.support.caching import remember

MAX_KEY_BYTES = 1024
"""A larger array is not made part of a cache key, where it would stay alive."""

_INEXACT = "float", "complex"
_SCALAR = Shape(())

Dims: TypeAlias = tuple[NamedSize, ...] | None


class Binding:
    """An op with all of its attrs decided and checked."""

    __slots__ = (
        "_resolved",
        "_rules",
        "_shapes",
        "attrs",
        "differentiable_inputs",
        "differentiable_outputs",
        "has_handles",
        "host_inputs",
        "input_types",
        "inputs",
        "is_complex",
        "is_shared",
        "is_symbolic",
        "op_def",
        "output_types",
        "outputs",
        "ref_inputs",
        "value_inputs",
    )

    def __init__(
        self, op_def: OpDef, resolved: Resolved, rules: Sequence[Rule], is_shared: bool
    ) -> None:
        self.op_def, self._resolved, self._rules = op_def, resolved, rules
        self.attrs, self.input_types, self.output_types, self.inputs, self.outputs = resolved
        self.is_shared = is_shared
        """Whether equal calls get this same object, so that it is worth keeping as a key."""
        self.is_symbolic = not is_shared and any(map(has_symbols, self.attrs.values()))
        """Whether a compiler holds an attr as a symbol. Each real run is then bound anew."""
        args = [arg for _, arg in self.inputs.slots]
        wanted = {name for rule in rules for name in rule.value_inputs}
        self.value_inputs = tuple(i for i, arg in enumerate(args) if arg.name in wanted)
        """The positions of the inputs whose values the output shapes depend on."""
        self.ref_inputs = tuple(i for i, arg in enumerate(args) if arg.is_ref)
        self.host_inputs = tuple(i for i in self.value_inputs if i not in self.ref_inputs)
        """The positions of the inputs that are ndarrays on every device: axes and sizes."""
        self.differentiable_inputs = tuple(
            dtype.kind in _INEXACT and arg.name not in op_def.not_differentiable
            for arg, dtype in zip(args, self.input_types, strict=True)
        )
        self.differentiable_outputs = tuple(dtype.kind in _INEXACT for dtype in self.output_types)
        kinds = {dtype.kind for dtype in self.input_types + self.output_types}
        self.is_complex, self.has_handles = "complex" in kinds, "opaque" in kinds
        self._shapes: dict[Hashable, tuple[Shape, ...]] = {}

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


class Binder:
    """Binds the calls of one op."""

    def __init__(self, op_def: OpDef, rules: Sequence[Rule]) -> None:
        self.op_def = op_def
        self.attr_checks = [rule for rule in rules if rule.is_attr_check]
        # Checks come first, so that a shape function may rely on them.
        self._shape_rules = sorted(
            (rule for rule in rules if not rule.is_attr_check),
            key=lambda rule: not rule.source.is_check,
        )
        self.reads_values = any(rule.value_inputs for rule in rules)
        """Whether a rule asks for the value of an input."""
        self.varying = _varying_attrs(op_def, rules)
        """The numbers that binding only checks against their bounds, such as a learning rate."""
        self._bindings: dict[Hashable, Binding] = {}

    def bind(
        self,
        types: tuple[InputType, ...],
        lengths: Lengths,
        attrs: Mapping[str, Any],
    ) -> Binding:
        """`types` has an item for each tensor, and `lengths` for each arg, as in a Layout."""
        key: Hashable = types, lengths
        if attrs:
            try:
                key = key, tuple(attrs), fingerprint(tuple(attrs.values()), MAX_KEY_BYTES)
            except (TypeError, RecursionError):
                key = None
        binding = self._bindings.get(key)
        if binding is None:
            resolved = inference.resolve(self.op_def, types, lengths, attrs)
            binding = Binding(self.op_def, resolved, self._shape_rules, is_shared=key is not None)
            for check in () if binding.is_symbolic else self.attr_checks:
                check.check_attrs(resolved.attrs)
            if binding.is_shared:
                binding = remember(self._bindings, key, binding)
        return binding


def _varying_attrs(op_def: OpDef, rules: Sequence[Rule]) -> list[AttrDef]:
    patterns = [arg.pattern or () for arg in (*op_def.inputs, *op_def.outputs)]
    sizes = {name for pattern in patterns for name in names_in(*pattern)}
    in_rules = {keyword for rule in rules for keyword in rule.keywords}
    return [
        attr
        for attr in op_def.attrs
        if attr.type in ("int", "float") and attr.name in op_def.free_attrs
        if attr.name not in sizes and parameter_name(attr.name) not in in_rules
    ]
