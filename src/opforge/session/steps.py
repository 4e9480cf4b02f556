"""How a Session runs one node, reading and writing a list of slots."""

from __future__ import annotations

import functools
from collections.abc import Callable
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
from attrs import frozen

from opforge.binding.binder import MAX_KEY_BYTES
from opforge.data.libraries import CPU
from opforge.data.shapes import Shape
from opforge.dispatch.launcher import Launcher
from opforge.errors import ValidationError
from opforge.graph.node import Node
from opforge.support.caching import remember
from opforge.support.codegen import define

Runner: TypeAlias = Callable[["Step", list[Any]], None]


@frozen(eq=False)
class Step:
    node: Node
    launcher: Launcher
    run: Runner
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    """Slots for read-only views of the outputs."""
    results: tuple[tuple[int, int], ...]
    """For each output that is fetched, its index and a slot for the array itself."""
    freed: tuple[int, ...]
    """The slots that no later step reads."""


def run_in_full(step: Step, slots: list[Any]) -> None:
    outputs = step.launcher.run([slots[slot] for slot in step.inputs])
    for slot, array in zip(step.outputs, outputs, strict=True):
        slots[slot] = step.launcher.output_device.read_only(array)
    for index, slot in step.results:
        slots[slot] = outputs[index]


def run_isolated(step: Step, slots: list[Any]) -> None:
    """Where any kernel writes to an input, values are writable and none is a view of another."""
    launcher, inputs = step.launcher, [slots[slot] for slot in step.inputs]
    for position in launcher.binding.ref_inputs:
        if launcher.device is CPU and not inputs[position].flags.writeable:
            name, _ = launcher.binding.inputs.slots()[position]
            raise ValidationError(f"input {name} is a Ref, but its feed is read-only")
    for slot, array in zip(
        step.outputs, launcher.run_isolated(inputs, keep_refs=True), strict=True
    ):
        slots[slot] = array


def quickest(launcher: Launcher) -> Runner:
    """`run_in_full` for steps with no results, unrolled if the op is simple enough."""
    binding = launcher.binding
    if (
        launcher.plain_dtype is None
        or len(binding.input_types) > _MAX_UNROLLED
        or any(binding.input_types[i].kind in ("string", "opaque") for i in binding.value_inputs)
    ):
        return run_in_full
    expected: dict[Any, Shape] = {}
    runner: Runner = _unroller(binding.inputs.lengths, binding.value_inputs)(
        function=launcher.function,
        dtype=launcher.plain_dtype,
        expected=expected,
        infer=lambda key, inputs: remember(expected, key, binding.shapes_from(inputs)[0]),
    )
    return runner


_MAX_UNROLLED = 16
_UNROLLED = """
def unroll(function, dtype, expected, infer):
    latest = [None] * {key_length}, None

    def run(step, slots):
        nonlocal latest
        [{slots}] = step.inputs
        {reads}
        {guards}
        key, shape = latest  # comparing with it is quicker than hashing
        if {key_differs} shape is None:
            key = ({key})
            shape = expected.get(key)
            if shape is None:
                shape = infer(key, [{flat}])
            latest = key, shape
        try:
            result = function({arrays})
        except Exception as error:
            raise step.launcher.failure(error) from error
        if not (
            type(result) is ndarray
            and result.dtype is dtype
            and (result.shape == shape._dims or shape._dims is None)
        ):
            [result] = step.launcher.check(result, [shape])
        view = slots[step.outputs[0]] = result.view()
        view.setflags(False)
    return run
"""


@functools.lru_cache(maxsize=64)
def _unroller(lengths: tuple[int | None, ...], value_inputs: tuple[int, ...]) -> Callable[..., Any]:
    arity = sum(1 if length is None else length for length in lengths)
    names = (f"x{position}" for position in range(arity))
    args = [next(names) if n is None else f"[{', '.join(islice(names, n))}]" for n in lengths]

    def each(template: str) -> str:
        return "".join(template.format(i=position) for position in range(arity))

    key = [f"x{i}.shape" for i in range(arity)] + [f"x{i}.tobytes()" for i in value_inputs]
    source = _UNROLLED.format(
        slots=each("slot{i}, "),
        reads=each("x{i} = slots[slot{i}]; "),
        guards="\n        ".join(
            f"if x{i}.nbytes > {MAX_KEY_BYTES}: return run_in_full(step, slots)"
            for i in value_inputs
        ),
        key="".join(f"{part}, " for part in key),
        key_length=len(key),
        key_differs="".join(f"{part} != key[{i}] or " for i, part in enumerate(key)),
        flat=each("x{i}, "),
        arrays=", ".join(args),
    )
    return define("unroll", source, {"ndarray": np.ndarray, "run_in_full": run_in_full})
