"""Records the calls that are made on some values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from opforge.binding.binder import Dims
from opforge.core import handlers, operands, results
from opforge.core.call import BoundCall, Call
from opforge.core.handlers import KEYS, Handler, KeyFunction, Prepared, handler_of, is_data
from opforge.core.reverse import Step, backpropagate, gradient_in
from opforge.data.arrays import plain, snapshot
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, Library, library_of
from opforge.data.operators import Operators, apply
from opforge.data.tensor import Tensor, unwrap, wrap
from opforge.errors import ValidationError

_levels = itertools.count()


class Tape:
    """It records inside `with`. Afterwards its tracers count as plain values."""

    def __init__(self) -> None:
        self.level = next(_levels)
        """A later tape is inside an earlier one, whose tracers it treats as plain values."""
        self.steps: list[Step] | None = None

    def __enter__(self) -> list[Step]:
        self.steps = []
        return self.steps

    def __exit__(self, *exception: object) -> None:
        self.steps = None

    def owns(self, value: object) -> bool:
        return type(value) is Tracer and value.tape is self

    def watch(self, values: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
        return [Tracer(x, self) if need else x for x, need in zip(values, needs, strict=True)]

    def primals(self, values: Sequence[Any]) -> list[Any]:
        return [x.primal if type(x) is Tracer and x.tape is self else x for x in values]


def pull_back(
    function: Callable[[list[Any]], Sequence[Any]],
    values: Sequence[Any],
    needs: Sequence[bool],
    seeds: Sequence[Any],
) -> list[Any]:
    """The gradient of each value that `needs` it, given a seed or None for each result."""
    tape = Tape()
    traced = tape.watch(values, needs)
    with tape as steps:
        pairs = zip(function(traced), seeds, strict=True)
    totals = backpropagate(steps, [(y, dy) for y, dy in pairs if tape.owns(y)], traced)
    return [gradient_in(totals, x, x.primal) if tape.owns(x) else None for x in traced]


class Tracer(Operators):
    """Stands in for a value while a function of it is being differentiated."""

    __slots__ = ("primal", "tape")

    def __init__(self, primal: Any, tape: Tape) -> None:
        self.primal, self.tape = primal, tape

    @property
    def dtype(self) -> DType:
        return handlers.dtype_of(self.primal)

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
    device = library_of(array)
    if device is None:
        return value
    copy = snapshot(plain(array)) if device is CPU else device.copy(array)
    return wrap(copy) if isinstance(value, Tensor) else copy


class _TapeHandler(Handler):
    precedence = 3

    def bind(self, call: Call) -> BoundCall:
        primals = _innermost(call.inputs).primals(call.inputs)
        return handlers.choose(primals).bind(call._replace(inputs=primals))

    def prepare(self, call: BoundCall, inputs: Sequence[Any]) -> Prepared:
        binding = call.binding
        for position in binding.ref_inputs:
            if type(inputs[position]) is Tracer:
                name = binding.inputs.names[position]
                raise ValidationError(f"input {name} is a Ref, so it cannot be differentiated")
        package, flows = results.packager(binding), binding.differentiable_inputs
        varying = binding.differentiable_outputs
        tracers = [i for i, value in enumerate(inputs) if type(value) is Tracer]
        data = [i for i, value in enumerate(inputs) if is_data(value)]

        def record(*args: Any) -> Any:
            (made, inputs), needs = call.given(args), [False] * len(flows)
            tape, primals = _innermost(inputs), inputs.copy()
            for position in tracers:
                if inputs[position].tape is tape:
                    primals[position], needs[position] = inputs[position].primal, flows[position]
            result = handlers.repeat(made, primals)
            if tape.steps is None or not (True in needs and True in varying):
                return result
            for position in data:
                primals[position] = _kept(call, position, primals[position])
            outputs = binding.outputs.unpack(result)
            traced = outputs.copy()
            for position, output in enumerate(outputs):
                if varying[position]:
                    traced[position] = Tracer(output, tape)
                else:
                    outputs[position] = private_copy(output)
            tape.steps.append(Step(made, primals, outputs, needs, inputs, traced))
            return package(traced)

        return record

    def key_function(self, cls: type) -> KeyFunction:
        return lambda tracer: (Tracer, KEYS[type(tracer.primal)](tracer.primal))

    def dtype_of(self, value: Tracer) -> DType:
        return value.dtype

    def dims_of(self, value: Tracer) -> Dims:
        return handler_of(value.primal).dims_of(value.primal)

    def placement_of(self, value: Tracer) -> Library | None:
        return handler_of(value.primal).placement_of(value.primal)


def _innermost(inputs: Sequence[Any]) -> Tape:
    tape: Any = None
    for value in inputs:
        if type(value) is Tracer and (tape is None or value.tape.level > tape.level):
            tape = value.tape
    return tape  # type: ignore[no-any-return]


def _kept(call: BoundCall, position: int, value: Any) -> Any:
    """Data as the kernel saw it."""
    if library_of(unwrap(value)):
        return private_copy(value)
    return operands.read(call.binding, position, value)[0]


HANDLER = _TapeHandler()
