"""Einsum, which in ONNX takes any number of operands, and broadcasts sizes of 1."""

import math
from collections import Counter
from typing import Any, NamedTuple

from opforge.formats.onnx import importer
from opforge_ops.einsum import once_each, split_equation
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import known, shaped, size, sizes, vector
from opforge_ops.precision import cast, widened

_USUAL_SIZE = 64
"""What an unknown size counts as, in choosing the order of the products."""


class _Operand(NamedTuple):
    value: Any
    term: str

    def axes(self) -> list[tuple[str, int]]:
        """Each letter with its axis. Those after an ellipsis count from the end."""
        head, _, tail = self.term.partition("...")
        return [*zip(head + tail, [*range(len(head)), *range(-len(tail), 0)], strict=True)]


@importer("Einsum")
def einsum(*values: Any, equation: str) -> Any:
    terms, result = split_equation(_explicit(equation.replace(" ", "")))
    if len(terms) != len(values):
        raise ValueError(f"equation {equation!r} takes {len(terms)} inputs, not {len(values)}")
    first, *others = map(_Operand, values if len(values) < 3 else map(widened, values), terms)
    while len(others) > 1:  # each time, with the partner that gives the smallest product
        choices = [(other, others[:i] + others[i + 1 :]) for i, other in enumerate(others)]
        kept = [_kept(first, other, rest, result) for other, rest in choices]
        best = min(range(len(kept)), key=lambda i: _volume(kept[i], first, others[i]))
        partner, others = choices[best]
        first = _Operand(_product([first, partner], kept[best]), kept[best])
    return cast(_product([first, *others], result), values[0].dtype)


def _explicit(equation: str) -> str:
    """Without an arrow, the output has the letters that occur once, in order."""
    if "->" in equation:
        return equation
    counts = Counter(filter(str.isalpha, equation))
    letters = "".join(sorted(letter for letter in counts if counts[letter] == 1))
    return f"{equation}->{'...' * ('...' in equation)}{letters}"


def _kept(a: _Operand, b: _Operand, rest: list[_Operand], result: str) -> str:
    """The term for the product of two operands, with just the letters that are needed later."""
    needed = {".", *result, *"".join(operand.term for operand in rest)}
    return "".join(filter(needed.__contains__, once_each(a.term + b.term)))


def _volume(term: str, *operands: _Operand) -> int:
    lengths = {letter: x.value.shape[axis] for x in operands for letter, axis in x.axes()}
    return math.prod(lengths[letter] or _USUAL_SIZE for letter in term.replace("...", ""))


def _product(operands: list[_Operand], result: str) -> Any:
    equation = f"{','.join(operand.term for operand in operands)}->{result}"
    if len(operands) == 1:
        return ops.einsum([operands[0].value], equation)
    return ops.einsum([_stretched(*operands), _stretched(*operands[::-1])], equation)


def _stretched(operand: _Operand, partner: _Operand) -> Any:
    """Each axis that has size 1, if only when the graph runs, takes the size of its namesake."""
    x, theirs = operand.value, dict(partner.axes())
    doubtful = {
        axis: theirs[letter]
        for letter, axis in operand.axes()
        if letter in theirs and x.shape[axis] in (1, None)
        if partner.value.shape[theirs[letter]] != 1
    }
    if not doubtful or x.shape.rank is None:
        return x
    wanted = sizes(x)
    for axis, namesake in doubtful.items():
        own, other = wanted[axis], size(partner.value, namesake)
        is_theirs = known(own) == 1 or known(other) is not None
        wanted[axis] = other if is_theirs else ops.select_v2(ops.equal(own, 1), other, own)
    return shaped(ops.broadcast_to(x, vector(wanted)), map(known, wanted))
