"""What the tuned kernels share: their priority, when they are worth using, and their form.

Each runs its loops through `once` or `FusedKernel`, which leave to NumPy a call that has no code.
They do the same while Python shuts down, when threads cannot run and `ndarray.ctypes` fails.
"""

import functools
import inspect
import sys
from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, TypeAlias

import opforge as of
from opforge_kernels.fast import arrays
from opforge_kernels.fast.native.loader import Unavailable
from opforge_kernels.numpy.pointwise import BASELINE, Array, Kernel
from opforge_kernels.numpy.quiet import QUIET

TUNED: dict[str, Any] = {"T": "float", "priority": BASELINE}
"""A narrower constraint beats the NumPy kernel. A higher priority would beat the traced one too."""

MANY_PRODUCTS = 1 << 21
MANY_ELEMENTS = 1 << 15
"""With less work than these, NumPy is done in some tens of microseconds, and so is left to it."""

Allocate: TypeAlias = Callable[[tuple[int, ...]], Array]
Prepared: TypeAlias = Callable[..., Array]
"""Takes an `Allocate`, then aligned inputs with the shapes and strides that it was made for."""

_MAX_PREPARED = 32


def once(prepare: Callable[..., Prepared | None], *inputs: Array, **attrs: Any) -> Array | None:
    """Prepare a call and make it, unless `prepare` declines or a loop is unavailable."""
    if sys.is_finalizing():
        return None
    inputs = tuple(map(arrays.aligned, inputs))
    try:
        prepared = prepare(*inputs, **attrs)
        return None if prepared is None else prepared(arrays.empty, *inputs)
    except Unavailable:
        return None


class FusedKernel(of.OpKernel):
    """It prepares once for each layout of its inputs, and gets its output from a Session's pool.

    Python runs slowly between loops, which leave it none of the cache, so a call does very little.
    """

    op: ClassVar[of.Op]
    baseline: ClassVar[Kernel]

    def __init__(self, ctx: of.KernelContext) -> None:
        op_def = self.op.op_def
        self.attrs = {a.name: ctx.attr(a.name) for a in op_def.attrs if a.name not in ("T", "N")}
        # Calling through the baseline's own `quiet` would take as long as a small kernel does.
        self._baseline = functools.partial(inspect.unwrap(type(self).baseline), **self.attrs)
        self._positions = range(len(op_def.inputs))
        self._prepared: dict[Hashable, Prepared | None] = {}

    def compute(self, ctx: of.KernelContext) -> None:
        args = [ctx.input(position) for position in self._positions]
        y = None if self.is_small(*args) else self._tuned(ctx, args)
        ctx.set_output(0, QUIET.copy().run(self._baseline, *args) if y is None else y)

    def is_small(self, *args: Any, **keywords: Any) -> bool:
        """Whether a glance at the sizes shows that the call is for NumPy."""
        return False

    def _tuned(self, ctx: of.KernelContext, args: list[Any]) -> Array | None:
        flat = [*args[:-1], *args[-1]] if type(args[-1]) is list else args
        inputs = list(map(arrays.aligned, flat))
        key = tuple([(x.shape, x.strides) for x in inputs])
        try:
            prepared = None if sys.is_finalizing() else self._prepared_for(key, inputs)
            if prepared is not None:
                return prepared(functools.partial(ctx.allocate_output, 0), *inputs)
        except Unavailable:  # some loops are not asked for until a call needs them
            self._prepared[key] = None
        return None

    def _prepared_for(self, key: Hashable, inputs: list[Array]) -> Prepared | None:
        try:
            return self._prepared[key]
        except KeyError:
            if len(self._prepared) >= _MAX_PREPARED:
                self._prepared.clear()
        prepared = self._prepared[key] = self.prepare(*inputs)
        return prepared

    @abstractmethod
    def prepare(self, *inputs: Any, **keywords: Any) -> Prepared | None:
        """It may look at the inputs' layout, but not keep them. None leaves the call to NumPy."""
