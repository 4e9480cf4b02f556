"""What a check is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from opforge.data.arrays import Array
from opforge.testing.case import Case, Route
from opforge.testing.comparing import disagreement
from opforge.testing.report import Fault


class Trial(NamedTuple):
    """A case that its kernels have run, and that gave the same results each time."""

    case: Case
    results: dict[Route, list[Array]]
    """For each kernel that could serve the case, its outputs and then its Ref inputs."""
    seed: int
    note: Callable[[str], None]
    """Tells the user of something that could not be checked."""
    all_frameworks: bool = False
    """Whether a check may import a framework that is installed, but not yet in use."""

    @property
    def route(self) -> Route:
        """The kernel that the others are compared with."""
        return next(iter(self.results))

    @property
    def expected(self) -> list[Array]:
        return self.results[self.route]

    @property
    def is_repeatable(self) -> bool:
        return not self.case.op.op_def.is_stateful

    def random(self) -> np.random.Generator:
        """It starts afresh, so that a case is checked alike whichever cases came before."""
        return np.random.default_rng(self.seed)

    def expect(
        self, found: Sequence[Array], check: str, claim: str, route: Route | None = None
    ) -> None:
        """Raise a Fault that makes `claim`, unless a kernel's results agree with `found`."""
        route = route or self.route
        if self.is_repeatable and (
            detail := disagreement(found, self.results[route], self.case, route.run)
        ):
            raise Fault(check, f"{claim}: {detail}", route.kernel)


Check: TypeAlias = Callable[[Trial], None]
"""It raises Fault if it finds one."""
