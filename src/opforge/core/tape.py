"""Records the calls that are made on some values."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from opforge.binding.binder import Dims
from opforge.core import handlers, operands, results
from opforge.core.call import BoundCall, Call
from opforge.core.handlers import KEYS, Blank, Handler, KeyFunction, Prepared, handler_of, is_data
from opforge.core.reverse import Step, backpropagate
from opforge.core.unsaved import Unsaved, kept
from opforge.data.arrays import plain, snapshot
from opforge.data.dtypes import DType
from opforge.data.libraries import CPU, Library, library_of
from opforge.data.operators import Operators, apply
from opforge.data.tensor import Tensor, unwrap, wrap
from opforge.dispatch.selection import Demand
from opforge.errors import ValidationError

Row: TypeAlias = Sequence[Any]
"""Flat, with values of any kind that ops take."""
OnRows: TypeAlias = Callable[[list[Any]], Row]

next_level = itertools.count().__next__
"""Tapes and traces are numbered as they begin."""


class Tape:
    """It records inside `with`. Afterwards its tracers count as plain values."""

    def __init__(self) -> None:
        self.level = next_level()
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
        pairs = zip(values, needs, strict=True)
        return [Tracer(x, self) if need and type(x) is not Unsaved else x for x, need in pairs]

    def primals(self, values: Sequence[Any]) -> list[Any]:
        return [x.primal if type(x) is Tracer and x.tape is self else x for x in values]

    def record(
        self,
        call: BoundCall,
        inputs: list[Any],
        primals: list[Any],
        needs: list[bool],
        outputs: Any,
    ) -> list[Any]:
        """The outputs as the caller gets them. `primals` are the `inputs` without this tape."""
        binding, traced, keys = call.binding, outputs.copy(), [None] * len(outputs)
        primals, outputs = kept(binding, primals, outputs)
        sources = [None] * len(inputs)
        # The function may still change the data that it has in its hands.
        for position, value in enumerate(primals):
            if type(given := inputs[position]) is Tracer:
                sources[position] = given.key
            elif value is given and is_data(value):
                primals[position] = private_copy(value)
        for position, varies in enumerate(binding.differentiable_outputs):
            if varies:
                tracer = traced[position] = Tracer(traced[position], self)
                keys[position] = tracer.key
            elif position < binding.visible.count:
                outputs[position] = private_copy(outputs[position])
        assert self.steps is not None
        self.steps.append(Step(call, primals, outputs, needs, sources, keys))
        return traced  # type: ignore[no-any-return]


class ForwardTape(Tape):
    """It keeps no steps. Each of its tracers has its tangent for a key."""

    def record(
        self,
        call: BoundCall,
        inputs: list[Any],
        primals: list[Any],
        needs: list[bool],
        outputs: Any,
    ) -> list[Any]:
        tangents = [x.key if need else None for x, need in zip(inputs, needs, strict=True)]
        return self.pair(outputs, call.op.derivative.jvp(call, primals, outputs, tangents))

    def pair(self, values: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        pairs = zip(values, tangents, strict=True)
        return [x if dx is None or type(x) is Unsaved else Tracer(x, self, dx) for x, dx in pairs]


def pull_back(function: OnRows, values: Row, needs: Row, seeds: Row) -> tuple[Row, Row]:
    """The results, and the gradients of the values that `needs` marks.

    Each result has a seed or None. A value that no result depends on gets None.
    """
    tape = Tape()
    traced = tape.watch(values, needs)
    with tape as steps:
        results = function(traced)
    pairs = [(y.key, dy) for y, dy in zip(results, seeds, strict=True) if tape.owns(y)]
    totals = backpropagate(steps, pairs, [x.key for x in traced if tape.owns(x)])
    return tape.primals(results), [totals.get(id(x.key)) if tape.owns(x) else None for x in traced]


def push_forward(function: OnRows, values: Row, tangents: Row) -> tuple[Row, Row]:
    """The results, and their tangents. None stands for a tangent of zeros."""
    tape = ForwardTape()
    with tape:
        results = function(tape.pair(values, tangents))
    return tape.primals(results), [y.key if tape.owns(y) else None for y in results]


class Tracer(Operators):
    """Stands in for a value while a function of it is being differentiated."""

    __slots__ = ("key", "primal", "tape")

    def __init__(self, primal: Any, tape: Tape, key: Any = None) -> None:
        self.primal, self.tape = primal, tape
        self.key: Any = object() if key is None else key
        """What the tape knows it by. The tracer itself would keep its data alive."""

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
        literals = [i for i, x in enumerate(inputs) if is_data(x) and not library_of(unwrap(x))]

        def record(*args: Any) -> Any:
            (made, inputs), needs = call.given(args), [False] * len(flows)
            tape, primals = _innermost(inputs), inputs.copy()
            for position in tracers:
                if inputs[position].tape is tape:
                    primals[position], needs[position] = inputs[position].primal, flows[position]
            result = handlers.repeat(made, primals)
            if tape.steps is None or True not in needs:
                return result
            if binding.has_handles:
                call.op.derivative.require_no_handles(binding)
            if True not in varying:
                return result
            for position in literals:  # as the kernel saw them
                primals[position] = operands.read(binding, position, primals[position])[0]
            return package(
                tape.record(made, inputs, primals, needs, binding.outputs.unpack(result))
            )

        return record

    def foresee(self, call: BoundCall, inputs: Sequence[Any]) -> tuple[Demand, str]:
        primals = _innermost(inputs).primals(inputs)
        return handlers.choose(primals).foresee(call, primals)

    def key_function(self, cls: type) -> KeyFunction:
        return lambda tracer: (Tracer, KEYS[type(tracer.primal)](tracer.primal))

    def dtype_of(self, value: Tracer) -> DType:
        return value.dtype

    def dims_of(self, value: Tracer) -> Dims:
        return handler_of(value.primal).dims_of(value.primal)

    def blank(self, value: Tracer) -> Blank:
        return handler_of(value.primal).blank(value.primal)

    def zeros_like(self, value: Tracer) -> Any:
        return handler_of(value.primal).zeros_like(value.primal)

    def placement_of(self, value: Tracer) -> Library | None:
        return handler_of(value.primal).placement_of(value.primal)


def _innermost(inputs: Sequence[Any]) -> Tape:
    tape: Any = None
    for value in inputs:
        if type(value) is Tracer and (tape is None or value.tape.level > tape.level):
            tape = value.tape
    return tape  # type: ignore[no-any-return]


HANDLER = _TapeHandler()
