"""A case at which derivatives are taken."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from opforge.core.call import BoundCall
from opforge.data.arrays import Array
from opforge.data.tensor import unwrap
from opforge.errors import DispatchError
from opforge.support.caching import cached_property
from opforge.testing.case import Case, Route
from opforge.testing.comparing import disagreement, largest, widened
from opforge.testing.handles import is_boxed, to_device
from opforge.testing.precision import has_delicate_attrs, widest
from opforge.testing.report import GRADIENT, Fault

_WEIGHTS = np.array([-1.5, -1.25, -0.75, -0.5, 0.5, 0.75, 1.25, 1.5])
"""Exact in every float type, so that each gets the same."""


class Point:
    """A case with its results, and the derivatives of a randomly weighted sum of its outputs."""

    def __init__(
        self, case: Case, route: Route, seed: int, needs: Sequence[bool] | None = None
    ) -> None:
        """The inputs that `needs` leaves out count as constants."""
        self.case, self.route, self.seed = case, route, seed
        binding = case.binding
        self.call = BoundCall(case.op, binding, route.kernel.options.label)
        self.needs = tuple(needs or binding.differentiable_inputs)
        self.positions = [i for i, need in enumerate(self.needs) if need]
        self.names = [f"the gradient of {case.input_names[i]}" for i in self.positions]
        self.results = route.run(case, residuals=True)[: binding.outputs.count]
        self.outputs = self.results[: binding.visible.count]
        self.flows = binding.differentiable_outputs[: binding.visible.count]
        self.varying = [i for i, flow in enumerate(self.flows) if flow]
        self.weights = random_like(self.outputs, self.flows, np.random.default_rng(seed))
        self._gradients: dict[tuple[bool, ...], list[Array]] = {}

    def at(self, case: Case) -> Point:
        return Point(case, self.route, self.seed, self.needs)

    @cached_property
    def wider(self) -> Point | None:
        """Finite differences are taken in the widest float, and narrower ones are held to that."""
        partner = widest(self.case)
        if partner is None or has_delicate_attrs(self.case):
            return None
        try:
            wide = Point(*partner, self.seed, self.needs)
            if self.case.op.derivative.exists:
                wide.gradients()
        except (Fault, DispatchError):  # the cases of that dtype report it
            return None
        return wide

    def gradients(self, needs: Sequence[bool] | None = None) -> list[Array]:
        """For the inputs that `needs` marks, or else for all that have one."""
        if (needs := tuple(needs or self.needs)) not in self._gradients:
            inputs, results = self.placed(self.case.inputs), self.placed(self.results)
            with blaming("the gradient"):
                found = self.vjp(inputs, results, self.placed(self.weights), needs)
                self._gradients[needs] = self.fetched(found)
        return self._gradients[needs]

    def gradients_at(self, case: Case) -> list[Array]:
        return self.at(case).gradients()

    def vjp(
        self,
        inputs: Sequence[Any],
        results: Sequence[Any],
        seeds: Sequence[Any],
        needs: Sequence[bool],
    ) -> list[Any]:
        seeds = [*seeds, *[None] * (len(results) - len(seeds))]  # a residual takes none
        return self.case.op.derivative.vjp(self.call, inputs, results, seeds, needs)

    def direction(self, needs: Sequence[bool] | None = None) -> list[Array | None]:
        """Tangents for the inputs that `needs` marks, or else for all that may have one."""
        random = np.random.default_rng([self.seed, 1])
        tangents = random_like(self.case.inputs, self.needs, random)
        return [x if need else None for x, need in zip(tangents, needs or self.needs, strict=True)]

    def tangents(self, direction: Sequence[Array | None]) -> list[Array]:
        """Those of the differentiable outputs."""
        rows = map(self.placed, (self.case.inputs, self.results, direction))
        with blaming("forward mode"):
            found = self.case.op.derivative.jvp(self.call, *rows)
            return self.fetched([found[i] for i in self.varying])

    def alone(self) -> list[list[bool]]:
        """The needs of each input by itself, if there are several."""
        count = len(self.needs)
        return [[i == p for i in range(count)] for p in self.positions if len(self.positions) > 1]

    def nearby(self, random: np.random.Generator) -> Point:
        """Off any kink that this one is on. Raises Fault or ValueError outside the op's domain."""
        inputs = list(self.case.inputs)
        for i in self.positions:
            wide, reach = widened(inputs[i]), 0.02 * (largest(inputs[i]) or 1)
            moved = _shifted(wide.real, reach, random)
            if wide.dtype.kind == "c":
                moved = moved + 1j * _shifted(wide.imag, reach, random)
            inputs[i] = np.asarray(moved).astype(inputs[i].dtype)
        return self.at(self.case.with_inputs(inputs))

    def placed(self, row: Sequence[Array | None]) -> list[Any]:
        """Copies, as a rule on the route's device takes them."""
        device = self.route.device

        def place(array: Array) -> Any:
            value = to_device(device, array.copy())
            return value if is_boxed(array) else device.read_only(value)

        return [None if x is None else place(x) for x in row]

    def fetched(self, row: Sequence[Any]) -> list[Array]:
        """The reverse of `placed`, without the Nones."""
        return [np.array(self.route.device.to_numpy(unwrap(x))) for x in row if x is not None]

    def expect(
        self, found: Sequence[Array], ours: list[Array], claim: str, check: str = GRADIENT
    ) -> None:
        if detail := disagreement(found, ours, self.case, self.gradients_at, names=self.names):
            raise Fault(check, f"{claim}: {detail}")


def has_derivatives(case: Case) -> bool:
    """Whether its declaration lets any output vary with an input."""
    binding = case.binding
    flows = binding.differentiable_outputs[: binding.visible.count]
    return any(binding.differentiable_inputs) and any(flows) and not binding.ref_inputs


def is_lacking(error: DispatchError) -> bool:
    """Whether a mode or an order is not there at all, which leaves nothing of it unchecked."""
    return "has no kernel" not in str(error)


def random_like(
    values: Sequence[Array], wanted: Sequence[bool], random: np.random.Generator
) -> list[Array | None]:
    """Numbers near 1 or -1 for each value that is `wanted`, and zeros where it is undefined."""

    def like(value: Array) -> Array:
        numbers = random.choice(_WEIGHTS, value.shape)
        if value.dtype.kind == "c":
            numbers = numbers + 1j * random.choice(_WEIGHTS, value.shape)
        return np.where(np.isfinite(widened(value)), numbers, 0).astype(value.dtype)

    return [like(x) if is_wanted else None for x, is_wanted in zip(values, wanted, strict=True)]


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except DispatchError:
        raise
    except Exception as error:  # a derivative rule is the user's code, and may raise anything
        raise Fault(GRADIENT, f"{subject} raised {type(error).__name__}: {error}") from error


def _shifted(values: Array, reach: float, random: np.random.Generator) -> Array:
    """Small values keep their sign and their order of magnitude, and so their domain."""
    shift, size = random.uniform(-reach, reach, values.shape), np.abs(values)
    return np.asarray(values + np.where(size > 0, np.clip(shift, -size / 4, size / 4), shift))
