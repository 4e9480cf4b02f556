"""The optional inputs and attrs that are worth leaving out together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from opforge.binding.binder import Binding
from opforge.defs.op_def import OpDef

T = TypeVar("T")
Omission: TypeAlias = frozenset[str]
"""The names of the optional inputs and attrs that a call leaves out."""

_MAX_EXHAUSTED = 4
"""Of this many optional arguments, every combination is tried."""
_MAX_SEARCHED = 512


def optional_names(op_def: OpDef) -> list[str]:
    """An attr that inputs decide is not among them, since it comes and goes with those."""
    attrs = [a.name for a in op_def.attrs if a.is_optional and a.name not in op_def.inferred_attrs]
    return [arg.name for arg in op_def.inputs if arg.is_optional] + attrs


def omitted_in(binding: Binding) -> list[str]:
    return [name for name in optional_names(binding.op_def) if _is_omitted(binding, name)]


def _is_omitted(binding: Binding, name: str) -> bool:
    return binding.attrs[name] is None if name in binding.attrs else name in binding.inputs.absent


def leaving_out(op_def: OpDef, omitted: Collection[str]) -> dict[str, None]:
    """The setting for that. As in a real call, it also unsets attrs that only these decide."""
    args = (*op_def.inputs, *op_def.outputs)
    used = {name for arg in args if arg.name not in omitted for name in arg.attr_names}
    return dict.fromkeys(sorted({*omitted, *(op_def.inferred_attrs - used)}))


def is_planned(names: Sequence[str], omitted: Omission) -> bool:
    """Whether it is tried in any case. Of many, those are: all, none, each alone, all but each."""
    return len(names) <= _MAX_EXHAUSTED or min(len(omitted), len(names) - len(omitted)) <= 1


def is_novel(names: Sequence[str], omitted: Omission, others: Collection[Omission]) -> bool:
    """Whether it gives some argument, or leaves one out, as none of the others does."""
    return not others or any(
        all((name in other) != (name in omitted) for other in others) for name in names
    )


def search(
    names: Sequence[str], attempt: Callable[[Omission], T | None], known: Iterable[Omission] = ()
) -> Iterator[T]:
    """What `attempt` makes of each omission that is worth trying, and is not `known` already.

    It returns None for one that the op refuses. An op may want some arguments together, so the
    search goes on until each has been both given and left out.
    """
    accepted = set(known)
    for omitted in itertools.islice(_extremes_first(names), _MAX_SEARCHED):
        is_wanted = is_planned(names, omitted) or is_novel(names, omitted, accepted)
        if is_wanted and omitted not in accepted and (found := attempt(omitted)):
            accepted.add(omitted)
            yield found


def _extremes_first(names: Sequence[str]) -> Iterator[Omission]:
    counts = sorted(range(len(names) + 1), key=lambda count: min(count, len(names) - count))
    for count in counts:
        yield from map(frozenset, itertools.combinations(names, count))
