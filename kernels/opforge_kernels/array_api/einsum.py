"""Einsum, as one batch of matrix products."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opforge_kernels.array_api.base import ARRAY_API, INEXACT, Array, Namespace, quiet, widen
from opforge_kernels.array_api.sizes import matched, require
from opforge_ops.einsum import Einsum, once_each, split_equation

_UNNAMED = "".join(map(chr, range(0x100, 0x140)))
"""Labels for the axes under an ellipsis, which end with the last of these."""


class _Term(NamedTuple):
    array: Array
    labels: str

    def sizes(self, labels: Sequence[str]) -> list[Any]:
        return [self.array.shape[self.labels.index(label)] for label in labels]


@Einsum.kernel(**ARRAY_API, T=INEXACT)
@quiet
def einsum(inputs: list[Array], *, equation: str, xp: Namespace) -> Array:
    given, wanted = split_equation(equation)
    counts = [x.ndim - len(term.replace("...", "")) for x, term in zip(inputs, given, strict=True)]
    terms = [
        _diagonals(xp, _Term(widen(xp, x), _spelt_out(term, count)))
        for x, term, count in zip(inputs, given, counts, strict=True)
    ]
    wanted = _spelt_out(wanted, max(counts))
    result = terms[0] if len(terms) == 1 else _product(xp, terms[0], terms[1], once_each(wanted))
    return xp.astype(_spread(xp, result, wanted), inputs[0].dtype, copy=False)


def _spelt_out(term: str, count: int) -> str:
    return term.replace("...", _UNNAMED[len(_UNNAMED) - count :])


def _diagonals(xp: Namespace, term: _Term) -> _Term:
    """With one axis for each label, however often that came."""
    for label in once_each(term.labels):
        while term.labels.count(label) > 1:
            pair = term.labels.index(label), term.labels.rindex(label)
            square = xp.moveaxis(term.array, pair, (-2, -1))
            *others, rows, columns = square.shape
            require(rows == columns, f"the axes named {label!r} are equal")
            flat = xp.reshape(square, (*others, rows * columns))
            rest = "".join(x for axis, x in enumerate(term.labels) if axis not in pair)
            term = _Term(flat[..., :: rows + 1], rest + label)
    return term


def _product(xp: Namespace, a: _Term, b: _Term, kept: str) -> _Term:
    shared = [label for label in a.labels if label in b.labels]
    named = [(a.labels.index(x), b.labels.index(x)) for x in shared if x not in _UNNAMED]
    x, y = matched(xp, a.array, b.array, named)
    batch, inner = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([x for x in t.labels if x in kept and x not in shared] for t in (a, b))
    left = _matrices(xp, _Term(x, a.labels), batch, rows, inner)
    product = left @ _matrices(xp, _Term(y, b.labels), batch, inner, columns)
    shape = (*product.shape[:-2], *a.sizes(rows), *b.sizes(columns))
    return _Term(xp.reshape(product, shape), "".join(batch + rows + columns))


def _matrices(
    xp: Namespace, term: _Term, batch: list[str], rows: list[str], columns: list[str]
) -> Array:
    shape = (*term.sizes(batch), math.prod(term.sizes(rows)), math.prod(term.sizes(columns)))
    return xp.reshape(_arranged(xp, term, batch + rows + columns), shape)


def _arranged(xp: Namespace, term: _Term, labels: Sequence[str]) -> Array:
    """With these axes in this order, and the others summed away."""
    summed = tuple(axis for axis, label in enumerate(term.labels) if label not in labels)
    left = [label for label in term.labels if label in labels]
    total = xp.sum(term.array, axis=summed) if summed else term.array
    return xp.permute_dims(total, tuple(map(left.index, labels)))


def _spread(xp: Namespace, term: _Term, labels: str) -> Array:
    """`_arranged`, but a label that comes again makes a diagonal, with zeros around it."""
    result = _arranged(xp, term, once_each(labels))
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) < axis:
            result, places = xp.expand_dims(result, axis=axis), xp.arange(result.shape[first])
            down, across = (places[:, *[None] * (result.ndim - 1 - i)] for i in (first, axis))
            result = xp.where(down == across, result, xp.zeros((), dtype=result.dtype))
    return result
