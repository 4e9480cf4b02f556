"""Products and sums of tensors in Einstein's notation."""

import re
from typing import Any

import opforge as of
from opforge_ops.arrays.repeating import sum_like
from opforge_ops.complex_numbers import conj
from opforge_ops.library import declare, ops

_ELLIPSIS = "..."
_TERM = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)->({_TERM})")


def split_equation(equation: str) -> tuple[list[str], str]:
    """The terms of the inputs, and the term of the output."""
    match = _EQUATION.fullmatch(equation) if isinstance(equation, str) else None
    if match is None:
        raise ValueError(
            f"equation {equation!r} must be like '...ij,jk->...ik': a term for each input, '->' "
            "and a term for the output, each of letters and at most one '...', with no spaces"
        )
    return match[1].split(","), match[2]


def once_each(term: str) -> str:
    """A term without the repeats of its letters."""
    return "".join(dict.fromkeys(re.findall(r"\.\.\.|\w", term)))


def _letters(term: str) -> str:
    return term.replace(_ELLIPSIS, "")


def _split_shape(term: str, shape: of.Shape) -> tuple[of.Shape, of.Shape]:
    """The sizes that a term's letters name, and those under its ellipsis."""
    head, ellipsis, tail = term.partition(_ELLIPSIS)
    count = len(head + tail)
    if shape.rank is None:
        return shape.with_rank(count), of.Shape(None if ellipsis else [])
    if shape.rank < count or (shape.rank > count and not ellipsis):
        raise ValueError(f"the term {term!r} does not fit an input of shape {shape}")
    start, stop = len(head), shape.rank - len(tail)
    return shape[:start] + shape[stop:], shape[start:stop]


def einsum_shape(inputs: list[of.Shape], *, equation: str) -> of.Shape:
    terms, result = split_equation(equation)
    if len(terms) != len(inputs):
        raise ValueError(f"equation {equation!r} takes {len(terms)} inputs, not {len(inputs)}")
    sizes: dict[str, int] = {}
    batches = []
    for term, shape in zip(terms, inputs, strict=True):
        named, batch = _split_shape(term, shape)
        batches.append(batch)
        for letter, size in zip(_letters(term), named, strict=True):
            if size is not None and sizes.setdefault(letter, size) != size:
                raise ValueError(f"{letter!r} in {equation!r} is both {sizes[letter]} and {size}")
    for letter in _letters(result):
        if letter not in "".join(terms):
            raise ValueError(f"the output of {equation!r} has {letter!r}, but no input does")
    head, ellipsis, tail = result.partition(_ELLIPSIS)
    if not ellipsis and any(batch.rank for batch in batches):
        raise ValueError(f"the output of {equation!r} needs a '...' for the inputs' other axes")
    batch = of.Shape.broadcast(*batches) if ellipsis else of.Shape([])
    return of.Shape(map(sizes.get, head)) + batch + of.Shape(map(sizes.get, tail))


Einsum = (
    declare("Einsum")
    .attr("equation: string")
    .attr("N: int >= 1 <= 2")
    .attr("T: type")
    .input("inputs: N * T")
    .output("output: T")
    .shape_fn(einsum_shape)
    .saves("inputs")
    .sample([[[1, 2, 3], [4, 5, 6]], [[1], [0], [2]]], equation="ij,jk->ik")
    .sample([[[[1, 2]], [[3, 4]]], [[5, 1], [2, 7], [3, 3]]], equation="...i,...i->...")
    .sample([[[1, 2], [3, 4]], [5, 6, 7]], equation="ii,j->i")
    .sample([[[1, 2], [3, 4]]], equation="i...->...ii")
    .sample([[[], []]], equation="ij->i")
    .doc("""Multiplies one or two tensors, and sums over the letters that the output lacks.

    A letter that is repeated in a term stands for a diagonal: it is read from an input, and
    written into zeros in the output. `...` stands for the other axes, which broadcast.

    >>> of.ops.einsum([[[1, 2], [3, 4]], [1, 10]], "ij,j->i")
    Tensor([21, 43], dtype=int32)
    """)
)


@Einsum.gradient
def _einsum_gradient(ctx: of.GradientContext, dy: Any) -> list[Any]:
    (inputs,), (needed,) = ctx.inputs, ctx.needs_gradient
    terms, result = split_equation(ctx.attrs["equation"])

    def gradient(index: int) -> Any:
        x, term = inputs[index], terms[index]
        others = [conj(other) for other in inputs[:index] + inputs[index + 1 :]]
        given = ",".join([result, *terms[:index], *terms[index + 1 :]])
        shared = "".join(letter for letter in once_each(_letters(term)) if letter in given)
        is_broadcast = _may_broadcast(terms, inputs, index)
        if not is_broadcast and set(shared) == set(_letters(term)):
            return Einsum([dy, *others], f"{given}->{term}")
        dx, ones = Einsum([dy, *others], f"{given}->...{shared}"), ops.ones_like(x)
        if is_broadcast:
            dx = sum_like(dx, Einsum([ones], f"{term}->...{shared}"))
        # Multiplying by ones restores the axes that were summed in this input alone.
        return Einsum([dx, ones], f"...{shared},{term}->{term}")

    return [gradient(index) if is_needed else None for index, is_needed in enumerate(needed)]


def _may_broadcast(terms: list[str], inputs: list[Any], index: int) -> bool:
    """Whether the other input may stretch this one's ellipsis."""
    if len(inputs) == 1:
        return False
    batches = [_split_shape(term, of.shape_of(x))[1] for term, x in zip(terms, inputs, strict=True)]
    ours, theirs = batches[index], batches[1 - index]
    return theirs != [] and not (ours.is_known and ours == theirs)
