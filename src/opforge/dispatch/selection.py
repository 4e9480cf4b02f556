"""Chooses a kernel, or explains why it cannot. Nothing here is cached."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opforge.data import frameworks
from opforge.data.libraries import NUMPY
from opforge.defs.op_def import OpDef
from opforge.defs.printing import format_value
from opforge.dispatch.kernel import Kernel
from opforge.dispatch.options import ARRAY_API, LIBRARIES, OPS
from opforge.errors import DispatchError
from opforge.support.messages import shorten

DEPLOYING = "give the op a kernel with library='array_api' or a decomposition"
NEEDS_PYTHON = "needs Python at run time"


class Demand(NamedTuple):
    """All that chooses a kernel, besides the attrs."""

    framework: str
    """Whose tensors the caller has. NumPy stands for the arrays of any device."""
    device: str
    label: str = ""
    deployable: bool = False
    against_compiled: str = NEEDS_PYTHON
    """Why a compiled kernel does not count as deployable. It is empty if it does."""

    def can_trace(self, kernel: Kernel) -> bool:
        """PyTorch's own kernels are opaque, so that they may launch anything."""
        library = kernel.options.library
        return library in (ARRAY_API, OPS) or library == self.framework != "torch"

    def miss(self, kernel: Kernel, attrs: Mapping[str, Any]) -> str:
        """Why a kernel does not fit, or nothing if it does."""
        options = kernel.options
        if options.device not in (None, self.device):
            return "another device"
        if options.label != self.label:
            return "another label"
        if unmet := options.constraints.unmet(attrs):
            return ", ".join(f"{name} does not match" for name in unmet)
        against = self.against_compiled if kernel.is_compiled else NEEDS_PYTHON
        if self.deployable and against and not self.can_trace(kernel):
            return against
        if options.library in frameworks.TITLES and options.library != self.framework:
            if self.device not in frameworks.SHARED_DEVICES:
                return f"the data cannot reach {frameworks.TITLES[options.library]}"
            if not frameworks.is_installed(options.library):
                return f"{options.library} is not installed"
        return kernel.implementation.obstacle(attrs) if kernel.is_compiled else ""

    def distance(self, kernel: Kernel) -> int:
        """How far a kernel's library is from the caller's."""
        library = kernel.options.library
        if kernel.is_compiled:
            return 1
        if library == self.framework:
            return 2 if library == NUMPY else 0
        is_ndarray = (self.framework, self.device) == (NUMPY, "cpu")
        return 3 if library == ARRAY_API and not is_ndarray else 4


class Selection:
    """The kernels of an op, held against one call."""

    def __init__(
        self, op_def: OpDef, kernels: Sequence[Kernel], demand: Demand, attrs: Mapping[str, Any]
    ) -> None:
        self._op_def, self._demand, self._attrs = op_def, demand, attrs
        self.remarks = {kernel: demand.miss(kernel, attrs) for kernel in kernels}
        """Why each kernel does not run. It is empty for the best."""
        self._drop("a lower priority", lambda a, b: a.options.priority > b.options.priority)
        self._drop("a less suitable library", lambda a, b: demand.distance(a) < demand.distance(b))
        self._drop("a wider constraint", self._is_narrower)
        self._drop("names no device", lambda a, b: bool(a.options.device) > bool(b.options.device))
        self._drop("a less suitable library", lambda a, b: _rank(a) < _rank(b))

    @property
    def best(self) -> list[Kernel]:
        return [kernel for kernel, remark in self.remarks.items() if not remark]

    def winner(self) -> Kernel | None:
        """None if no kernel fits. A tie is an error."""
        best = self.best
        if len(best) > 1 and not self._differ_only_for_absent_inputs(best):
            raise DispatchError(
                f"has {len(best)} kernels that fit {self.call} equally well"
                f"{self.table({kernel: kernel.name for kernel in best})}\n"
                "Give one a higher priority or a narrower constraint"
            ).blame(self._op_def.name)
        return best[0] if best else None

    def failure(self) -> DispatchError:
        rows = self.table(self.remarks) or "\n    None is registered. Add one with @op.kernel"
        if self._demand.deployable:
            rows += f"\nTo use it inside of.deployable(), {DEPLOYING}"
        return DispatchError(f"has no kernel for {self.call}{rows}").blame(self._op_def.name)

    @property
    def call(self) -> str:
        demand, attrs = self._demand, self._attrs
        constrained = {name for x in self.remarks for name in x.options.constraints.choices}
        facts = [
            f"{attr.name}={shorten(format_value(attrs[attr.name]))}"
            for attr in self._op_def.attrs
            if attr.kind == "type" or attr.name in constrained
        ]
        facts += [f"label {demand.label!r}"] if demand.label else []
        return f"device {demand.device}" + (f" with {', '.join(facts)}" if facts else "")

    def table(self, remarks: Mapping[Kernel, str]) -> str:
        rows = [
            (
                kernel.options.place,
                kernel.options.describe(self._op_def),
                str(kernel.origin),
                remark,
            )
            for kernel, remark in remarks.items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "".join("\n    " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _drop(self, remark: str, beats: Any) -> None:
        if len(best := self.best) > 1:
            beaten = [b for b in best if any(beats(a, b) for a in best if a is not b)]
            self.remarks.update(dict.fromkeys(beaten, remark))

    def _is_narrower(self, a: Kernel, b: Kernel) -> bool:
        ours, theirs = a.options.constraints, b.options.constraints
        return ours.within(theirs, self._op_def) and not theirs.within(ours, self._op_def)

    def _differ_only_for_absent_inputs(self, kernels: Sequence[Kernel]) -> bool:
        """Kernels for each type of an input all serve a call that leaves the input out."""
        moot = {name for name in self._op_def.inferred_attrs if self._attrs[name] is None}
        choices = [kernel.options.constraints.choices for kernel in kernels]
        differing = {k for x in choices for k in x if any(y.get(k) != x[k] for y in choices)}
        return bool(differing) and differing <= moot


def _rank(kernel: Kernel) -> int:
    return LIBRARIES.index(kernel.options.library)
