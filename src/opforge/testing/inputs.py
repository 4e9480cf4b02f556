"""Makes up inputs: shapes that fit the patterns, and values to fill them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from opforge.binding.binder import Binding
from opforge.data.arrays import Array
from opforge.data.dtypes import DType
from opforge.defs.op_def import OpDef
from opforge.defs.patterns import BATCH, Arithmetic, Dim, Pattern, evaluate, names_in
from opforge.errors import ValidationError

Values: TypeAlias = Literal["mixed", "small", "large", "negative", "zero"]

_LONG = 33
"""Past the usual widths of a vector unit or a block, and a multiple of none."""

_SCALES = (1, 4, 16, 64, 256)
"""Sizes grow by one of these if that leaves something of `n - 10` or `n // 16`."""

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
    for dim in (dim for arg in op_def.inputs for dim in arg.pattern or ()):
        match dim:
            case Arithmetic(str(name), "-", int(least)) if name in names:
                yield from (Recipe((2,), {name: size}) for size in (least, least + 1))
    for size in (0, 1, 2) if names else ():
        yield Recipe((size,), dict.fromkeys(names, size))
    batched = [arg for arg in op_def.inputs if arg.has_batch]
    if len(batched) > 1 or any(map(op_def.is_list, batched)):
        for position, batch in itertools.product(range(max(2, len(batched))), [(), (2, 1), (3,)]):
            yield Recipe(stretched=(position, batch))


def _size_names(op_def: OpDef) -> list[str]:
    """An attr that may be None is one, since it then leaves the size open."""
    dims = [dim for arg in op_def.inputs for dim in arg.pattern or ()]
    names = [x for dim in dims for x in ([dim] if isinstance(dim, str) else names_in(dim))]
    taken = {BATCH, *op_def.attrs_by_name} - op_def.nullable_attrs
    return [name for name in dict.fromkeys(names) if name not in taken]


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
    """Raises ValidationError if a size cannot be calculated, or is negative."""
    sizes = _named_sizes(binding, recipe, guess)
    stretched, smaller = recipe.stretched or (None, ())
    shapes, batched = [], 0
    for position, (_, arg) in enumerate(binding.inputs.slots):
        shape = list(guess.unpatterned(position, recipe.batch) if arg.pattern is None else ())
        for dim in arg.pattern or ():
            if dim == BATCH:
                shape += smaller if batched == stretched else recipe.batch
                batched += 1
            else:
                shape.append(_size(dim, sizes))
        if min(shape, default=0) < 0:
            raise ValidationError(f"input {arg.name} would have the shape {shape}")
        shapes.append(tuple(shape))
    return shapes


def _named_sizes(binding: Binding, recipe: Recipe, guess: Guess) -> dict[str, int]:
    guessed = dict(zip(_size_names(binding.op_def), itertools.cycle(guess.sizes), strict=False))
    fixed = {**recipe.sizes, **{k: v for k, v in binding.attrs.items() if type(v) is int}}
    dims = [d for arg in binding.inputs.args for d in arg.pattern or () if type(d) is Arithmetic]
    if not dims:
        return guessed | fixed
    options = [{k: size * scale for k, size in guessed.items()} | fixed for scale in _SCALES]
    return max(options, key=lambda sizes: min(int(np.sign(_size(dim, sizes))) for dim in dims))


def _size(dim: Dim, sizes: Mapping[str, int]) -> int:
    size = evaluate(dim, sizes)
    assert isinstance(size, int)
    return size


def batch_axes(array: Array, pattern: Pattern) -> slice:
    if BATCH not in pattern:
        return slice(0, 0)
    start = pattern.index(BATCH)
    return slice(start, start + array.ndim - len(pattern) + 1)


def batch_of(binding: Binding, inputs: Sequence[Array]) -> tuple[int, ...]:
    """The sizes that `...` has in the outputs."""
    pairs = zip(inputs, binding.inputs.slots, strict=True)
    return np.broadcast_shapes(
        *(x.shape[batch_axes(x, arg.pattern or ())] for x, (_, arg) in pairs)
    )


def make_inputs(
    binding: Binding, shapes: list[tuple[int, ...]], values: Values, random: np.random.Generator
) -> list[Array]:
    return [make_input(binding, i, shape, values, random) for i, shape in enumerate(shapes)]


def make_input(
    binding: Binding,
    position: int,
    shape: tuple[int, ...],
    values: Values,
    random: np.random.Generator,
) -> Array:
    """An integer input whose value decides a shape is taken for an axis or a size."""
    dtype = binding.input_types[position]
    if dtype.kind == "opaque":
        name = binding.inputs.names[position]
        raise ValidationError(f"input {name} takes a Handle, which cannot be made up")
    if dtype.kind == "int" and position in binding.value_inputs:
        return np.asarray(random.integers(0, 3, shape)).astype(dtype.numpy)
    return _make_array(dtype, shape, values, random)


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
