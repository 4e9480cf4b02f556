"""What a check is given."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from opforge.data.arrays import Array
from opforge.testing.case import Case, Route
from opforge.testing.comparing import disagreement
from opforge.testing.report import Fault


class Trial(NamedTuple):
    """One test call, and what the op's kernels gave for it."""

    case: Case
    """The call. Its inputs are in one flat row, and a check must not change them."""
    results: dict[Route, list[Array]]
    """For each kernel that could serve the case, its outputs and then its Ref inputs."""
    seed: int
    note: Callable[[str], None]
    """Tells the user of something that could not be checked."""
    all_frameworks: bool = False
    """Whether a check may import a framework that is installed, but not yet in use."""
    seen: set[Hashable] | None = None
    """What `is_first` has been asked in earlier trials of the op."""

    @property
    def route(self) -> Route:
        """The kernel that the others are compared with."""
        return next(iter(self.results))

    @property
    def expected(self) -> list[Array]:
        """The results of the kernel that the others are compared with."""
        return self.results[self.route]

    @property
    def is_repeatable(self) -> bool:
        """Whether equal calls must give equal results, as they must unless the op is stateful."""
        return not self.case.op.op_def.is_stateful

    def random(self) -> np.random.Generator:
        """A new generator from the seed, so that a check does not depend on earlier cases."""
        return np.random.default_rng(self.seed)

    def is_first(self, topic: str) -> bool:
        """Whether no earlier case that asked about `topic` was this one but for its precision."""
        if self.seen is None:
            return True
        is_new = (key := (topic, self.case.likeness)) not in self.seen
        self.seen.add(key)
        return is_new

    def expect(
        self, found: Sequence[Array], check: str, claim: str, route: Route | None = None
    ) -> None:
        """Raise a Fault that starts with `claim`, unless a kernel's results agree with `found`."""
        route = route or self.route
        if self.is_repeatable and (
            detail := disagreement(found, self.results[route], self.case, route.run)
        ):
            raise Fault(check, f"{claim}: {detail}", route.kernel)


Check: TypeAlias = Callable[[Trial], None]
"""It raises Fault if it finds one."""
