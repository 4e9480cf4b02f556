"""Records the calls that are made on some values."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from opforge.autodiff.rules import differentiable_inputs
from opforge.binding.binder import Binding
from opforge.core import handlers as frontends
from opforge.core.call import Call, Operand, Outcome
from opforge.core.handlers import Frontend, frontend_of, register_frontend
from opforge.core.op import Op
from opforge.data.arrays import Array, plain, snapshot
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, device_of
from opforge.data.operators import Operators, apply
from opforge.data.shapes import Shape
from opforge.data.tensor import Tensor, unwrap, wrap
from opforge.errors import ValidationError

_levels = itertools.count()


class Record(NamedTuple):
    op: Op
    binding: Binding
    inputs: Sequence[Any]
    outputs: Sequence[Any]


class Tape:
    def __init__(self) -> None:
        self.level = next(_levels)
        """A later tape is inside an earlier one, whose tracers it treats as plain values."""
        self.records: list[Record] | None = []
        """None once the tape is closed."""

    def owns(self, value: object) -> bool:
        return isinstance(value, Tracer) and value.tape is self

    def primal(self, value: Any) -> Any:
        return value.primal if self.owns(value) else value

    def close(self) -> list[Record]:
        records, self.records = self.records, None
        return records or []


class Tracer(Operators):
    """Stands in for a value while a function of it is being differentiated."""

    __slots__ = ("primal", "tape")

    def __init__(self, primal: Any, tape: Tape) -> None:
        self.primal, self.tape = primal, tape

    @property
    def dtype(self) -> DType:
        return frontends.dtype_of(self.primal)

    @property
    def shape(self) -> Any:
        return self.primal.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return len(self.primal)

    def __iter__(self) -> Any:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.primal)

    def _would_lose_gradient(self, *args: object, **keywords: object) -> NoReturn:
        raise ValidationError(
            "a value that is being differentiated can be given only to ops; anything else would "
            "lose its gradient. To use it as a constant, pass it through of.ops.stop_gradient"
        )

    __array__ = __float__ = __int__ = _would_lose_gradient

    def __eq__(self, other: object) -> Any:
        return apply("eq", self, other)

    def __ne__(self, other: object) -> Any:
        return apply("ne", self, other)

    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a value that is being differentiated has no {name!r}. Use an op from of.ops"
        )

    def __repr__(self) -> str:
        return f"Tracer({self.primal!r})"


def private_copy(value: Any) -> Any:
    """The value as it is now, since the function may change it before the reverse walk."""
    array = unwrap(value)
    device = device_of(array)
    if device is None:
        return value
    copy = snapshot(plain(array)) if device is CPU else device.copy(array)
    return wrap(copy) if isinstance(value, Tensor) else copy


class _TapeFrontend(Frontend):
    precedence = 2

    def claims(self, cls: type) -> bool:
        return cls is Tracer

    def run(self, call: Call) -> Outcome:
        tapes = [value.tape for value in call.inputs if isinstance(value, Tracer)]
        tape = max(tapes, key=lambda tape: tape.level)
        for (name, arg), value in zip(call.layout.slots(), call.inputs, strict=True):
            if arg.is_ref and isinstance(value, Tracer):
                raise ValidationError(f"input {name} is a Ref, so it cannot be differentiated")
        outcome = frontends.run(call._replace(inputs=list(map(tape.primal, call.inputs))))
        binding = outcome.binding
        flows = zip(call.inputs, differentiable_inputs(binding), strict=True)
        if tape.records is None or not any(tape.owns(value) and flow for value, flow in flows):
            return outcome
        outputs = [
            Tracer(output, tape) if dtype.kind in ("float", "complex") else output
            for output, dtype in zip(outcome.outputs, binding.output_types, strict=True)
        ]
        inputs = list(map(_as_recorded, call.inputs, binding.input_types))
        tape.records.append(Record(call.op, binding, inputs, list(map(private_copy, outputs))))
        return outcome._replace(outputs=outputs)

    def dtype_of(self, value: Tracer) -> DType:
        return value.dtype

    def shape_of(self, value: Tracer) -> Shape:
        return frontends.shape_of(value.primal)

    def constant_value(self, value: Tracer) -> Array | None:
        return None  # a rule that used it would not be differentiable again


def _as_recorded(value: Any, dtype: DType) -> Any:
    """A literal becomes the array that the kernel saw."""
    if frontend_of(value) or device_of(unwrap(value)):
        return private_copy(value)
    return Operand.of(value).to_array(dtype)


register_frontend(_TapeFrontend())
