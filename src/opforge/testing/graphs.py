"""Checks that an op does in a graph what it does eagerly, whatever is known of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from opforge.core.call import Call
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.data.libraries import Library
from opforge.data.shapes import Shape, ShapeLike
from opforge.errors import OpForgeError, ValidationError
from opforge.graph.building import constant, placeholder
from opforge.graph.graph import Graph
from opforge.graph.node import Node, Value
from opforge.session.session import Session
from opforge.testing.case import Case, Route
from opforge.testing.handles import from_device, is_boxed, to_device
from opforge.testing.report import Fault
from opforge.testing.trial import Trial

CONSTANTS, KNOWN_SHAPES, UNKNOWN_SIZES = "constants", "known shapes", "unknown sizes"

_DECLARED_SHAPES: dict[str, Callable[[tuple[int, ...]], ShapeLike]] = {
    KNOWN_SHAPES: lambda shape: shape,
    "an unknown first size": lambda shape: [None, *shape[1:]][: len(shape)],
    UNKNOWN_SIZES: lambda shape: [None] * len(shape),
    "unknown ranks": lambda shape: None,
}


class Staged:
    """A case as the one node of a graph, whose inputs are as vague as `knowledge` says."""

    def __init__(self, case: Case, route: Route, knowledge: str) -> None:
        self._device: Library = route.device
        self._feeds: dict[Value, Any] = {}
        self.graph = Graph()
        pairs = zip(case.inputs, case.binding.input_types, strict=True)
        self.inputs = [self.source(array, knowledge, dtype) for array, dtype in pairs]
        binding, label = case.binding, route.kernel.options.label
        call = Call(case.op, self.inputs, binding.inputs.lengths, binding.attrs, "checked", label)
        self.node: Node = self.graph.add(call, route.device).node

    def source(self, array: Array, knowledge: str, dtype: DType | None = None) -> Value:
        """Only a Handle needs a `dtype`, since it has none of its own."""
        data = to_device(self._device, array.copy())
        with self.graph:
            if knowledge == CONSTANTS:
                value: Value = constant(data, dtype if is_boxed(array) else None)
            else:
                shape = _DECLARED_SHAPES[knowledge](array.shape)
                value = placeholder(dtype or array.dtype, shape, device=self._device.name)
                self._feeds[value] = data
        return value

    def run(self, outputs: Sequence[Any]) -> list[Array]:
        """A rule or a decomposition may give data in place of a value."""
        with self.graph:
            values = [x if isinstance(x, Value) else constant(x) for x in outputs]
        results = Session(self.graph).run(values, self._feeds, targets=[self.node])
        return [from_device(self._device, result) for result in results]


def check_graph(trial: Trial) -> None:
    for route in trial.results:
        if route.is_chosen:
            # Shape inference is the same for every kernel, so one tries all of it.
            levels = [CONSTANTS, *_DECLARED_SHAPES] if route is trial.route else [KNOWN_SHAPES]
            for knowledge in levels:
                _check(trial, route, knowledge)


def _check(trial: Trial, route: Route, knowledge: str) -> None:
    case, eager = trial.case, trial.results[route]
    setting = f"in a graph whose inputs {'are' if knowledge == CONSTANTS else 'have'} {knowledge}"
    try:
        staged = Staged(case, route, knowledge)
    except ValidationError as error:
        if knowledge == CONSTANTS:
            raise Fault("graph", f"an eager call works, but {setting}: {error}") from error
        trial.note(f"some calls are refused {setting}")
        return
    outputs = staged.node.outputs[: case.binding.visible.count]
    for name, value, array in zip(case.result_names, outputs, eager, strict=False):
        if not value.shape.is_compatible_with(array.shape):
            shapes = f"the shape {value.shape}, but eagerly it is {Shape(array.shape)}"
            raise Fault("graph", f"{setting}, inference gives {name} {shapes}")
    if knowledge in (CONSTANTS, KNOWN_SHAPES):
        try:
            found = staged.run(outputs)
        except OpForgeError as error:
            raise Fault("graph", f"an eager call works, but {setting}: {error}") from error
        claim = f"{setting}, {route} disagrees with an eager call"
        trial.expect(found + eager[len(found) :], "graph", claim, route)
