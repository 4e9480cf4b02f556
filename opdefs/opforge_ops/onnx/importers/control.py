"""Branches and loops. Unlike Python's, ONNX's may give other shapes from one run to the next."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import (
    integers,
    is_size_of,
    known,
    position,
    rank,
    reshaped,
    scalar,
    shaped,
    size,
    sizes,
)
from opforge_ops.precision import cast


@importer("If")
def if_(condition: Any, *, then_branch: Any, else_branch: Any) -> Any:
    """The branch that a constant rules out may well be invalid for these shapes."""
    holds = scalar(condition)
    if known(holds) is not None:
        return then_branch() if known(holds) else else_branch()
    return of.cond(holds, then_branch, else_branch, fixed_shapes=False)


@importer("Loop")
def loop(limit: Any = None, go: Any = None, *initial: Any, body: Any, output_count: int) -> Any:
    """As in ONNX Runtime, the body can end the loop even if there is no condition to start with."""
    limit = None if limit is None else scalar(limit)

    def goes_on(index: Any, go: Any, *states: Any) -> Any:
        return go if limit is None else go & (index < limit)

    def as_declared(*flags: Any) -> list[Any]:
        """A body may take the index and the condition as vectors."""
        return [
            x[None] if s.rank == 1 else x for x, s in zip(flags, body.input_shapes, strict=False)
        ]

    def step(index: Any, go: Any, *states: Any) -> Any:
        go, *results = body(*as_declared(index, go), *states)
        return scalar(go), *results

    states, dtypes = [of.constant(True) if go is None else scalar(go), *initial], []
    if output_count > len(initial):
        first = *as_declared(integers(0), states[0]), *initial
        dtypes = body.output_dtypes(*map(_type, first))[len(states) :]
    return _repeat(goes_on, step, states, dtypes)[1:]


@importer("Scan")
def scan(
    *inputs: Any,
    body: Any,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    opset: int,
) -> Any:
    if opset < 9:
        raise NotImplementedError("the form of opset 8, with a batch axis,")
    if not 0 < num_scan_inputs <= len(inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, but it has {len(inputs)} inputs")
    initial, series = inputs[:-num_scan_inputs], inputs[-num_scan_inputs:]
    series = tuple(map(_steps_first, *_each(series, scan_input_axes, scan_input_directions)))
    length = size(series[0], 0)
    series = tuple(_of_length(x, length) for x in series)

    def step(index: Any, *states: Any) -> Any:
        return body(*states, *(ops.gather_v2(x, index, 0) for x in series))

    dtypes = body.output_dtypes(*map(_type, initial), *((x.dtype, x.shape[1:]) for x in series))
    count = len(initial)
    results = _repeat(lambda index, *_: index < length, step, initial, dtypes[count:], length)
    stacks = _each(results[count:], scan_output_axes, scan_output_directions)
    return [*results[:count], *map(_steps_along, *stacks)]


def _repeat(
    goes_on: Callable[..., Any],
    step: Callable[..., Any],
    initial: Sequence[Any],
    dtypes: Sequence[of.DType],
    length: Any = None,
) -> list[Any]:
    """The last states, and a stack for each of `dtypes`.

    Both functions take the index and the states. A step gives new ones, and an item for each stack.
    """
    count = len(initial)
    item_shapes: list[of.Shape] = []

    def body(index: Any, *values: Any) -> Any:
        results = step(index, *values[:count])
        if len(results) != len(values):
            raise ValueError(f"its body gives {len(results)} values, but must give {len(values)}")
        item_shapes[:] = [item.shape for item in results[count:]]  # the last trace is what counts
        pairs = zip(values[count:], results[count:], strict=True)
        lists = [ops.tensor_list_set_item(x, cast(index, "int32"), y, True) for x, y in pairs]
        return index + 1, *results[:count], *lists

    start = [integers(0), *initial, *(ops.tensor_list_reserve(-1, 0, dtype) for dtype in dtypes)]
    steps, *last = of.while_loop(goes_on, body, start, fixed_shapes=False)
    lengths = [steps if length is None else length] * len(dtypes)
    return [*last[:count], *map(_stacked, last[count:], dtypes, item_shapes, lengths)]


def _stacked(items: Any, dtype: of.DType, shape: of.Shape, length: Any) -> Any:
    """After no steps, a size that only an item could show is 0, as in ONNX Runtime."""
    pattern = np.array(-1 if shape.rank is None else [-1 if n is None else n for n in shape], "i4")

    def stack() -> Any:
        return ops.tensor_list_stack(items, pattern, dtype)

    if shape.is_known or known(length):
        return shaped(stack(), of.Shape([known(length)]) + shape)
    empty = np.zeros([0, *(n or 0 for n in shape.dims or ())], dtype.numpy)
    return of.cond(length > 0, stack, lambda: of.constant(empty), fixed_shapes=False)


def _type(x: of.Value) -> tuple[of.DType, of.Shape]:
    return x.dtype, x.shape


def _each(values: Sequence[Any], *options: Sequence[int]) -> list[Sequence[Any]]:
    """The values, and each list of options with its default of zeros."""
    for listed in options:
        if len(listed) not in (0, len(values)):
            raise ValueError(f"it has {len(listed)} axes or directions for {len(values)} values")
    return [values, *(listed or [0] * len(values) for listed in options)]


def _steps_first(x: Any, axis: int, is_backwards: int) -> Any:
    x = _moved(x, axis, 0)
    return ops.reverse_v2(x, [0]) if is_backwards else x


def _steps_along(x: Any, axis: int, is_backwards: int) -> Any:
    return _moved(ops.reverse_v2(x, [0]) if is_backwards else x, 0, axis)


def _moved(x: Any, source: int, target: int) -> Any:
    if source == target:
        return x
    order = list(range(rank(x)))
    order.insert(position(target, rank(x)), order.pop(position(source, rank(x))))
    return ops.transpose(x, order)


def _of_length(x: Any, length: Any) -> Any:
    """So that a series which is longer than the first is an error, and is not cut short."""
    if is_size_of(length, x, 0):
        return x
    if x.shape.rank is None:
        return ops.reshape(x, ops.concat_v2([length[None], ops.shape(x, "int64")[1:]], 0))
    return reshaped(x, [length, *sizes(x)[1:]])
