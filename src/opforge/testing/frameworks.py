"""The part of `check_op` that compares an op's values and gradients across frameworks."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from opforge.core import handlers, kinds
from opforge.core.call import Call
from opforge.data.arrays import Array
from opforge.data.libraries import CPU
from opforge.errors import DispatchError, ReleaseError, ValidationError, require
from opforge.support.messages import shorten
from opforge.testing.point import Point
from opforge.testing.report import Fault
from opforge.testing.trial import Trial

CHECK = "frameworks"

Function: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
Weights: TypeAlias = dict[int, Array]
"""By position, the gradients of the outputs that have one."""
Results: TypeAlias = tuple[Sequence[Any], Sequence[Any]]
"""The outputs, and the gradients of the inputs at some positions."""


def check_frameworks(trial: Trial) -> None:
    """Importing a framework takes seconds, so one that is not in use is left out unless asked."""
    names = list(filter(sys.modules.get, _FRAMEWORKS))
    if trial.all_frameworks:
        names = list(filter(importlib.util.find_spec, _FRAMEWORKS))
        if not names:
            trial.note("none of PyTorch, JAX and TensorFlow is installed")
    if names and trial.case.binding.has_handles:
        trial.note("calls with Handles were not compared across frameworks, which refuse them")
        return
    is_plain = trial.route.device is CPU and trial.route.is_chosen
    if names and is_plain and trial.is_repeatable and not trial.case.binding.ref_inputs:
        point, expected = _gradients(trial)
        for framework in filter(functools.partial(_is_supported, trial), names):
            with _with_64_bits(framework, trial):
                _compare(trial, framework, point, expected)


def _is_supported(trial: Trial, framework: str) -> bool:
    """Another package may have imported a release that opforge cannot use."""
    require(framework, framework)
    try:
        handlers.load(_FRAMEWORKS[framework][0])
    except ReleaseError as error:
        trial.note(f"calls were not compared in {framework}: {error}")
        return False
    return True


def _gradients(trial: Trial) -> tuple[Point | None, list[Array]]:
    point = Point(trial.case, trial.route, trial.seed)
    if not point.positions or all(weight is None for weight in point.weights):
        return None, []
    try:
        return point, point.gradients()
    except (DispatchError, Fault):  # another check reports that
        return None, []


def _compare(trial: Trial, framework: str, point: Point | None, expected: list[Array]) -> None:
    case, (kind, evaluate) = trial.case, _FRAMEWORKS[framework]
    handler: Any = handlers.load(kind)
    binding, label = case.binding, trial.route.kernel.options.label
    try:
        for dtype in (*binding.input_types, *binding.output_types):
            handler.check_type(dtype)
    except ValidationError:
        return

    def function(inputs: Sequence[Any]) -> Sequence[Any]:
        call = Call(case.op, inputs, binding.inputs.lengths, binding.attrs, None, label)
        return handlers.run(call, handler)[: binding.visible.count]

    weights = {i: w for i, w in enumerate(point.weights if point else ()) if w is not None}
    try:
        results = evaluate(function, case.inputs, point.positions if point else [], weights)
    except Exception as error:  # a rule is the user's code, and a framework may wrap what it raises
        detail = f"{type(error).__name__}: {shorten(str(error), 600)}"
        raise Fault(CHECK, f"a call works on arrays, but in {framework}: {detail}") from error
    outputs, gradients = ([np.asarray(x) for x in row] for row in results)
    trial.expect(outputs, CHECK, f"{framework} disagrees with a call on arrays")
    if point:
        point.expect(gradients, expected, f"{framework} disagrees with of.grad", CHECK)


def _with_64_bits(framework: str, trial: Trial) -> AbstractContextManager[Any]:
    binding = trial.case.binding
    names = [dtype.name for dtype in (*binding.input_types, *binding.output_types)]
    if framework != "jax" or _WIDE.isdisjoint(names):
        return nullcontext()
    return require("opforge.bridges.jax.private", "jax").enable_x64()  # type: ignore[no-any-return]


def _in_torch(
    function: Function, inputs: Sequence[Array], positions: list[int], weights: Weights
) -> Results:
    torch, tensors = require("torch", "torch"), require("opforge.bridges.torch.tensors", "torch")

    def convert(array: Array) -> Any:
        return tensors.from_array(array.copy())

    given = list(map(convert, inputs))
    sources = [given[position].requires_grad_() for position in positions]
    with torch.enable_grad():
        outputs = function(given)
    # A kernel that PyTorch follows may leave an input unused, or an output constant.
    varying = [i for i in weights if outputs[i].requires_grad]
    ys, seeds = [outputs[i] for i in varying], [convert(weights[i]) for i in varying]
    gradients = torch.autograd.grad(ys, sources, seeds, materialize_grads=True) if sources else []
    return list(map(tensors.to_array, outputs)), list(map(tensors.to_array, gradients))


def _in_jax(
    function: Function, inputs: Sequence[Array], positions: list[int], weights: Weights
) -> Results:
    jax = require("jax", "jax")
    given = list(map(jax.device_put, inputs))

    def weighted(sources: list[Any]) -> Any:
        replaced = dict(zip(positions, sources, strict=True))
        outputs = function([replaced.get(i, array) for i, array in enumerate(given)])
        return [outputs[i] for i in weights], outputs

    _, pull_back, outputs = jax.vjp(weighted, [given[i] for i in positions], has_aux=True)
    # JAX's complex gradients are the conjugates of everyone else's, going in and coming out.
    (gradients,) = pull_back([jax.device_put(_conjugate(x)) for x in weights.values()])
    return outputs, list(map(_conjugate, gradients))


def _conjugate(array: Any) -> Any:
    return array.conj() if array.dtype.kind == "c" else array


def _in_tensorflow(
    function: Function, inputs: Sequence[Array], positions: list[int], weights: Weights
) -> Results:
    tf = require("tensorflow", "tensorflow")
    given = [tf.constant(x, tf.string if x.dtype.hasobject else None) for x in inputs]
    sources = [given[position] for position in positions]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        outputs = function(given)
    seeds = list(map(tf.constant, weights.values()))
    gradients = (
        tape.gradient([outputs[i] for i in weights], sources, seeds, "zero") if seeds else []
    )
    read = handlers.constant_value
    return list(map(read, outputs)), list(map(read, gradients))


_WIDE = frozenset({"float64", "int64", "uint64", "complex128"})
_FRAMEWORKS = {
    "torch": (kinds.TORCH, _in_torch),
    "jax": (kinds.JAX, _in_jax),
    "tensorflow": (kinds.TENSORFLOW, _in_tensorflow),
}
