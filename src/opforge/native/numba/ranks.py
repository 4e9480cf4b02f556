"""The ranks that a loop is compiled for, when its callers' are not known."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from opforge.defs.arg_def import ArgDef
from opforge.native.code import Ranks
from opforge.native.signature import Signature

MOST_AXES = 4
"""Of a `...`, or of a tensor with no pattern."""
MOST_CASES = 25


def likely(signature: Signature) -> list[Ranks]:
    """For the tensors that the kernel takes. Cases in which the open ranks agree come first."""
    declared, origins = signature.declared, signature.origins
    args, count = (*declared.inputs, *declared.results), len(declared.inputs)
    # A derivative has the rank of its value, and is absent with it.
    sources = [*range(len(args)), *itertools.chain(*origins.given_and_found if origins else ())]
    is_open = [x.pattern is None or (x.has_batch and i < count) for i, x in enumerate(args)]
    optional = [i for i, arg in enumerate(args) if arg.is_optional]
    cases: dict[Ranks, None] = {}
    for choice in _choices(sum(is_open)):
        remaining = iter(choice)
        axes = [next(remaining) if x else None for x in is_open]
        for absent in _subsets(optional):
            ranks = _ranks(args, axes, absent)
            cases[tuple(ranks[sources[x.word]] for x in signature.tensors)] = None
            if len(cases) == MOST_CASES:
                return list(cases)
    return list(cases)


def _choices(count: int) -> Iterator[tuple[int, ...]]:
    options = range(MOST_AXES + 1)
    yield from ((axes,) * count for axes in options)
    # Then one batched tensor among others that are shared, as data is among weights, and so on.
    for batched in itertools.islice(_subsets(range(count)), MOST_CASES):
        yield from (tuple(axes * (i in batched) for i in range(count)) for axes in options)
    yield from itertools.islice(itertools.product(options, repeat=count), MOST_CASES**2)


def _subsets(items: Sequence[int]) -> Iterator[tuple[int, ...]]:
    for size in range(len(items) + 1):
        yield from itertools.combinations(items, size)


def _ranks(args: Sequence[ArgDef], axes: Sequence[int | None], absent: Sequence[int]) -> Ranks:
    """The `...` of a result is what those of the inputs broadcast to."""
    given = [axes[i] for i, arg in enumerate(args) if arg.has_batch and i not in absent]
    batch = max(filter(None, given), default=0)

    def rank(arg: ArgDef, own: int | None) -> int:
        fixed = len(arg.pattern or ()) - arg.has_batch
        return fixed + (batch * arg.has_batch if own is None else own)

    return tuple(None if i in absent else rank(arg, axes[i]) for i, arg in enumerate(args))
