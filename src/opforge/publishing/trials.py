"""Makes up the attrs and shapes of a node that could have been saved under a declaration."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

from opforge.data.shapes import Shape
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.op_def import OpDef
from opforge.defs.patterns import (
    ANY_SIZE,
    BATCH,
    Dim,
    Pattern,
    evaluate,
    names_in,
    plain_names_in,
)
from opforge.publishing.dims import extremes_in

_SMALL_TRIALS = _LARGE_TRIALS = 400
TRIALS = _SMALL_TRIALS + _LARGE_TRIALS
_LARGEST_BITS = 40
_LARGEST_SIZE = 2**63 - 1


class Trial:
    """The sizes of one trial. Early trials are small and not empty, to make plain examples."""

    def __init__(self, number: int, max_rank: int, constants: Sequence[int]) -> None:
        self._random = random.Random(number)
        self._sizes = range(2 if number < _SMALL_TRIALS // 4 else 0, 6 + number // 16)
        self._stage = (number - _SMALL_TRIALS) / _LARGE_TRIALS
        """Below 0 while sizes are small, and then rising to 1."""
        self._constants = constants or [1]
        self._max_rank = max_rank
        self._named: dict[str, int] = defaultdict(self.size)
        self._batch = self._any_sizes()

    def absent(self, op_def: OpDef) -> list[str]:
        """Some of the optional inputs. The odds vary, so that all and none are both common."""
        optional = [arg.name for arg in op_def.inputs if arg.is_optional]
        odds = self._random.random() if optional else 0
        return [name for name in optional if self._random.random() < odds]

    def attrs(self, op_def: OpDef, absent: Sequence[str]) -> dict[str, int | None]:
        """A value for each int attr."""
        args = [arg for arg in (*op_def.inputs, *op_def.outputs) if arg.name not in absent]
        nullable = op_def.nullable_attrs - {arg.number_attr for arg in args}
        # An attr in a size is taken to be a count, unless min or max may be there to clamp it.
        signed = set(names_in(*extremes_in(args)))
        return {
            attr.name: self._attr(attr, attr.name in nullable, attr.name in signed)
            for attr in op_def.attrs
            if attr.type == "int"
        }

    def shapes(self, args: Sequence[ArgDef], attrs: Mapping[str, int | None]) -> list[Shape]:
        """One for each arg. It raises a ValidationError if a size divides by zero."""
        given = {name: value for name, value in attrs.items() if value is not None}
        names = [name for arg in args for name in plain_names_in(*arg.pattern or ())]
        sizes = {name: self._named[name] for name in names if name != BATCH} | given
        return [self._shape(arg.pattern, sizes) for arg in args]

    def size(self) -> int:
        draw = self._random
        if self._stage < 0 or draw.random() < 0.2:
            return draw.choice(self._sizes)
        if draw.random() < self._stage:
            return draw.getrandbits(draw.randint(1, _LARGEST_BITS))
        # Rounding and remainders change at a constant, or at a sum or product of some.
        a, b = draw.choices(self._constants, k=2)
        edge = draw.choice([a, a, a + b, abs(a - b), a * b])
        return _as_size(edge + draw.randint(-1, 1))

    def _attr(self, attr: AttrDef, is_nullable: bool, is_signed: bool) -> int | None:
        if is_nullable and attr.default is None and self._random.random() < 0.3:
            return None
        if attr.allowed:
            return int(self._random.choice(attr.allowed))
        lowest = int(max(attr.bounds.least, attr.int_range.least))
        greatest = int(min(attr.bounds.greatest, attr.int_range.greatest))
        if is_signed and self._random.random() < 0.3:
            return min(max(-self.size(), lowest), greatest)
        least = max(lowest, 0)
        return least + self.size() % (greatest - least + 1) if least <= greatest else greatest

    def _shape(self, pattern: Pattern | None, sizes: Mapping[str, int]) -> Shape:
        if pattern is None:
            return Shape(self._any_sizes())
        return Shape([size for dim in pattern for size in self._axes(dim, sizes)])

    def _axes(self, dim: Dim, sizes: Mapping[str, int]) -> list[int]:
        if dim == BATCH:
            return self._broadcastable()
        # A calculation is not checked if only an absent input would give one of its names.
        size = None if dim == ANY_SIZE else evaluate(dim, sizes)
        return [_as_size(size) if isinstance(size, int) else self.size()]

    def _any_sizes(self) -> list[int]:
        # Half are of the lowest or the highest rank, which most tightenings refuse.
        ranks = [0, self._max_rank] * (self._max_rank // 2) + [*range(self._max_rank + 1)]
        return [self.size() for _ in range(self._random.choice(ranks))]

    def _broadcastable(self) -> list[int]:
        if self._random.random() < 0.5:
            return self._batch
        tail = self._batch[self._random.randint(0, len(self._batch)) :]
        return [self._random.choice([1, size]) for size in tail]


def _as_size(number: int) -> int:
    return min(max(number, 0), _LARGEST_SIZE)
