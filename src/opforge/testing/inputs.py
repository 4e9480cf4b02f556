"""Makes up inputs: shapes that fit the patterns, and values to fill them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from opforge.binding.binder import Binding
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.defs.op_def import OpDef
from opforge.defs.patterns import BATCH

Values: TypeAlias = Literal["mixed", "small", "large", "negative", "zero"]

_LONG = 33
"""Past the usual widths of a vector unit or a block, and a multiple of none."""

_SIXTEENTHS: dict[Values, range] = {
    "mixed": range(-47, 48, 2),
    "small": range(1, 16),
    "large": range(17, 112, 2),
    "negative": range(-47, 0),
    "zero": range(1),
}
"""Floats are sixteenths, which are exact even in bfloat16, and short in print."""
_INTEGERS: dict[Values, tuple[int, ...]] = {
    "mixed": (-4, -3, -2, -1, 1, 2, 3, 4, 5),
    "small": (1, 2, 3),
    "large": (4, 5, 6, 7),
    "negative": (-1, -2, -3),
    "zero": (0,),
}
_WORDS = ("a", "Bc", "", "d e", "fgh", "42", "\N{LATIN SMALL LETTER E WITH ACUTE}")


class Recipe(NamedTuple):
    batch: tuple[int, ...] = (2, 3)
    """The sizes for `...`, and for an input with no pattern."""
    sizes: Mapping[str, int] = {}
    """The sizes of some names. The rest get small, different ones."""
    values: Values = "mixed"
    stretched: tuple[int, tuple[int, ...]] | None = None
    """Which of the inputs that have `...` gets a smaller batch, and that batch."""

    @property
    def is_long(self) -> bool:
        return _LONG in (*self.batch, *self.sizes.values())


def recipes(op_def: OpDef) -> Iterator[Recipe]:
    """An ordinary one first, then each edge that the patterns allow."""
    yield Recipe()
    if not op_def.inputs:
        return
    yield from (Recipe(values=values) for values in _SIXTEENTHS if values != "mixed")
    names = _size_names(op_def)
    if any(arg.pattern is None or arg.has_batch for arg in op_def.inputs):
        yield from map(Recipe, [(), (1,), (3,), (0,), (2, 0), (0, 2), (1, 1), (2, 1, 2), (_LONG,)])
    for name, size in itertools.product(names, (0, 1, _LONG)):
        yield Recipe((2,), {name: size})
    for size in (0, 1, 2) if names else ():
        yield Recipe((size,), dict.fromkeys(names, size))
    batched = [arg for arg in op_def.inputs if arg.has_batch]
    if len(batched) > 1 or any(map(op_def.is_list, batched)):
        for position, batch in itertools.product(range(max(2, len(batched))), [(), (2, 1), (3,)]):
            yield Recipe(stretched=(position, batch))


def _size_names(op_def: OpDef) -> list[str]:
    dims = dict.fromkeys(dim for arg in op_def.inputs for dim in arg.pattern or ())
    return [d for d in dims if isinstance(d, str) and d != BATCH and d not in op_def.attrs_by_name]


class Guess(NamedTuple):
    """Sizes and ranks for what a recipe leaves open, which a fussy op may need to be otherwise."""

    sizes: tuple[int, ...] = (4, 3, 2)
    """For the names in the patterns, in turn."""
    ranks: tuple[int, ...] = ()
    """For the inputs that have no pattern, in turn."""
    side: int | None = None
    """Makes those inputs square, or cubic."""

    @staticmethod
    def at_random(random: np.random.Generator) -> Guess:
        sizes = random.choice([1, 2, 3, 4, 6, 8], random.choice([1, 6]))
        ranks = random.integers(5, size=random.choice([0, 1, 6, 6]))
        side = int(sizes[0]) if random.random() < 0.5 else None
        return Guess(tuple(sizes.tolist()), tuple(ranks.tolist()), side)

    def unpatterned(self, position: int, batch: tuple[int, ...]) -> tuple[int, ...]:
        rank = self.ranks[position % len(self.ranks)] if self.ranks and batch else len(batch)
        sizes = itertools.islice(itertools.cycle(batch), rank)
        return tuple(size if size < 2 else self.side or size for size in sizes)


def make_shapes(binding: Binding, recipe: Recipe, guess: Guess) -> list[tuple[int, ...]]:
    sizes = dict(zip(_size_names(binding.op_def), itertools.cycle(guess.sizes), strict=False))
    sizes |= {**recipe.sizes, **{k: v for k, v in binding.attrs.items() if type(v) is int}}
    stretched, smaller = recipe.stretched or (None, ())
    shapes, batched = [], 0
    for position, (_, arg) in enumerate(binding.inputs.slots):
        shape = list(guess.unpatterned(position, recipe.batch) if arg.pattern is None else ())
        for dim in arg.pattern or ():
            if dim == BATCH:
                shape += smaller if batched == stretched else recipe.batch
                batched += 1
            else:
                shape.append(dim if isinstance(dim, int) else sizes[str(dim)])
        shapes.append(tuple(shape))
    return shapes


def make_inputs(
    binding: Binding, shapes: list[tuple[int, ...]], values: Values, random: np.random.Generator
) -> list[Array]:
    """An integer input whose value decides a shape is taken for an axis or a size."""
    return [
        np.asarray(random.integers(0, 3, shape)).astype(dtype.numpy)
        if dtype.kind == "int" and position in binding.value_inputs
        else _make_array(dtype, shape, values, random)
        for position, (dtype, shape) in enumerate(zip(binding.input_types, shapes, strict=True))
    ]


def _make_array(
    dtype: DType, shape: tuple[int, ...], values: Values, random: np.random.Generator
) -> Array:
    """As few elements as possible are equal, since ties hide a wrong order."""

    def draw(pool: object) -> Array:
        choices = np.array(pool, object if dtype.kind == "string" else None)
        count = math.prod(shape)
        return random.permutation(np.resize(random.permutation(choices), count)).reshape(shape)

    if dtype.kind == "string":
        return draw([""] if values == "zero" else _WORDS)
    if dtype.kind == "bool":
        return draw({"zero": [False], "large": [True]}.get(values, [False, True]))
    if dtype.kind in ("int", "quantized"):
        limits = dtype.limits
        pool = [min(abs(n) if n < limits.min else n, int(limits.max)) for n in _INTEGERS[values]]
        return draw(pool).astype(dtype.numpy)
    numbers: Array = draw(_SIXTEENTHS[values]) / 16
    if dtype.kind == "complex":
        numbers = numbers + 1j * draw(_SIXTEENTHS[values]) / 16
    return np.asarray(numbers).astype(dtype.numpy)
