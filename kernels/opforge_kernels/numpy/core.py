"""Kernels that pass values on, and Assert."""

from typing import TypeVar

from opforge_kernels.numpy.pointwise import BASELINE, Array
from opforge_ops.core import (
    Assert,
    Identity,
    IdentityN,
    NoOp,
    PlaceholderWithDefault,
    StopGradient,
)

Values = TypeVar("Values", Array, list[Array])


@Identity.kernel(priority=BASELINE)
@IdentityN.kernel(priority=BASELINE)
@PlaceholderWithDefault.kernel(priority=BASELINE)
@StopGradient.kernel(priority=BASELINE)
def identity(values: Values) -> Values:
    return values


@NoOp.kernel(priority=BASELINE)
def no_op() -> None:
    pass


@Assert.kernel(priority=BASELINE)
def assert_(condition: Array, data: list[Array], *, summarize: int) -> None:
    if not condition:
        summaries = (_summary(array, summarize) for array in data)
        raise ValueError(f"assertion failed: {' '.join(summaries)}")


def _summary(array: Array, limit: int) -> str:
    shown = array.flat[: array.size if limit < 0 else limit]
    words = map(repr if array.dtype == object else str, shown)  # repr escapes control characters
    ellipsis = ["..."] if shown.size < array.size else []
    return f"[{' '.join([*words, *ellipsis])}]"
