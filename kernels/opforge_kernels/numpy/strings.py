"""A string tensor may hold both str and bytes. A str stands for its UTF-8 bytes."""

import numpy as np

from opforge_kernels.numpy.pointwise import Array


def _to_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def encoded(strings: Array) -> Array:
    return np.asarray(np.frompyfunc(_to_bytes, 1, 1)(strings), object)


def _join(head: str | bytes, tail: str | bytes) -> str | bytes:
    if isinstance(head, str) and isinstance(tail, str):
        return head + tail
    return _to_bytes(head) + _to_bytes(tail)


def joined(heads: Array, tails: Array) -> Array:
    return np.asarray(np.frompyfunc(_join, 2, 1)(heads, tails), object)
