"""Sample calls, which the pooling ops share."""

from typing import Any

from opforge_ops.pooling.declarations import AVG_2D, AVG_3D, MAX_2D, MAX_3D, MaxPool
from opforge_ops.samples import distinct


def _add(x: list[int], y: list[int], **attrs: Any) -> None:
    maxima, means = (MAX_2D, AVG_2D) if len(x) == 4 else (MAX_3D, AVG_3D)
    (max_pool, max_grad, max_grad_grad), (avg_pool, avg_grad) = maxima, means
    max_pool.sample(distinct(*x), **attrs)
    max_grad.sample(distinct(*x), distinct(*y), distinct(*y), **attrs)
    if attrs["padding"] != "EXPLICIT":
        max_grad_grad.sample(distinct(*x), distinct(*y), distinct(*x), **attrs)
        avg_pool.sample(distinct(*x), **attrs)
        avg_grad.sample(x, distinct(*y), **attrs)


_OVERLAPPING = {"ksize": [1, 2, 3, 1], "strides": [1, 1, 2, 1]}
_add([2, 2, 3, 2], [2, 2, 2, 2], **_OVERLAPPING, padding="SAME")
_add([1, 3, 6, 1], [1, 2, 2, 1], **_OVERLAPPING, padding="VALID")
_add([1, 0, 3, 2], [1, 0, 2, 2], **_OVERLAPPING, padding="SAME")
_add(
    [1, 2, 3, 2],
    [1, 2, 2, 2],
    ksize=[1, 1, 2, 2],
    strides=[1, 1, 2, 1],
    padding="SAME",
    data_format="NCHW",
)
_add(
    [1, 2, 2, 3],
    [1, 2, 2, 2],
    ksize=[1, 1, 2, 2],
    strides=[1, 1, 1, 2],
    padding="EXPLICIT",
    explicit_paddings=[0, 0, 0, 0, 1, 0, 0, 1],
    data_format="NCHW",
)
MaxPool.sample(distinct(1, 2, 1, 4), ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")

_DEEP = {"ksize": [1, 2, 1, 2, 1], "strides": [1, 1, 1, 2, 1], "padding": "SAME"}
_add([1, 2, 2, 3, 2], [1, 2, 2, 2, 2], **_DEEP)
_add([1, 2, 0, 3, 2], [1, 2, 0, 2, 2], **_DEEP)
_add(
    [1, 2, 3, 2, 2],
    [1, 2, 2, 1, 1],
    ksize=[1, 1, 2, 2, 2],
    strides=[1, 1, 1, 1, 1],
    padding="VALID",
    data_format="NCDHW",
)
