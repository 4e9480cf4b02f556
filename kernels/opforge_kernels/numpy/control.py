"""Calls, branches and loops."""

from collections.abc import Sequence

import opforge as of
from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops import control
from opforge_ops.control import results


@control.PartitionedCall.kernel(priority=BASELINE)
@control.StatefulPartitionedCall.kernel(priority=BASELINE)
def call(args: list[Array], *, f: of.Function) -> list[Array]:
    return results(f, args)


@control.If.kernel(priority=BASELINE)
@control.StatelessIf.kernel(priority=BASELINE)
def if_(
    cond: Array, args: list[Array], *, then_branch: of.Function, else_branch: of.Function
) -> list[Array]:
    return results(then_branch if _holds(cond) else else_branch, args)


@control.Case.kernel(priority=BASELINE)
@control.StatelessCase.kernel(priority=BASELINE)
def case(index: Array, args: list[Array], *, branches: Sequence[of.Function]) -> list[Array]:
    return results(branches[int(index) if 0 <= index < len(branches) else -1], args)


@control.While.kernel(priority=BASELINE)
@control.StatelessWhile.kernel(priority=BASELINE)
def while_(values: list[Array], *, cond: of.Function, body: of.Function) -> list[Array]:
    while _holds(*results(cond, values)):
        values = results(body, values)
    return values


def _holds(cond: Array) -> bool:
    return bool(cond.size if cond.ndim else cond.item())
