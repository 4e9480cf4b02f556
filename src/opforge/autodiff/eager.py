"""Differentiates a Python function that is made of ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from types import NoneType
from typing import Any

import numpy as np

from opforge.core.handlers import dtype_of, filled, is_data, shape_of
from opforge.core.reverse import backpropagate, gradient_in
from opforge.core.tape import Tape, Tracer, private_copy, push_forward
from opforge.data import operators
from opforge.data.libraries import library_of
from opforge.data.shapes import is_integer
from opforge.data.tensor import Tensor, unwrap, wrap
from opforge.errors import ValidationError
from opforge.support import trees
from opforge.support.messages import brief, plural


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that gives the gradient of the sum of `function`'s result.

    `argnums` picks an argument, or several for a tuple of gradients. An argument may be a list,
    tuple or dict of arrays.

    >>> grad(lambda x: x * x)(3.0)
    Tensor(6., dtype=float32)
    """
    return functools.partial(_gradient, function, argnums)


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the function gives the result as well as the gradient."""
    return functools.partial(_differentiate, function, argnums)


def jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
    """Forward mode: `function(*primals)`, and its derivative in the direction of `tangents`.

    Each argument and the result may be a list, tuple or dict of arrays.

    >>> jvp(lambda x, y: x * y, (2.0, 3.0), (1.0, 0.0))
    (Tensor(6., dtype=float32), Tensor(3., dtype=float32))
    """
    if not (isinstance(primals, list | tuple) and isinstance(tangents, list | tuple)):
        raise ValidationError("primals and tangents are tuples, with an item for each argument")
    (values, form), (directions, other_form) = _flattened(primals), _flattened(tangents)
    if form != other_form:
        raise ValidationError(
            f"the tangents are arranged as {brief(other_form)}, but the primals as {brief(form)}"
        )
    values, results = list(map(_as_source, values)), []

    def on_rows(row: list[Any]) -> list[Any]:
        results.append(function(*_arranged(form, row)))
        return trees.leaves(results[0])

    outputs, found = push_forward(on_rows, values, list(map(_as_tangent, directions, values)))
    found = filled(found, outputs, [output is not None for output in outputs])
    return tuple(_arranged(results[0], map(_like, row, outputs)) for row in (outputs, found))


def _flattened(args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The leaves, and the arguments with `...` in the place of each."""
    found: list[Any] = []

    def take(leaf: Any) -> Any:
        found.append(leaf)
        return ...

    return found, [trees.map_leaves(take, arg, _is_literal) for arg in args]


def _arranged(form: Any, leaves: Iterable[Any]) -> Any:
    remaining = iter(leaves)
    return trees.map_leaves(lambda _: next(remaining), form)


def _as_tangent(tangent: Any, primal: Any) -> Any:
    dtype, shape = dtype_of(primal), shape_of(primal)
    if is_data(tangent) and not hasattr(tangent, "dtype"):
        tangent = Tensor(tangent, dtype).data
    if dtype_of(tangent) is not dtype or not shape_of(tangent).is_compatible_with(shape):
        raise ValidationError(
            f"a tangent is {dtype_of(tangent)}{shape_of(tangent)}, but its primal is {dtype}{shape}"
        )
    return private_copy(np.array(tangent) if isinstance(tangent, np.generic) else tangent)


def _gradient(function: Callable[..., Any], argnums: Any, /, *args: Any, **keywords: Any) -> Any:
    return _run(function, argnums, args, keywords)[1]


def _differentiate(
    function: Callable[..., Any], argnums: Any, /, *args: Any, **keywords: Any
) -> tuple[Any, Any]:
    value, gradients = _run(function, argnums, args, keywords)
    return _like(value, value), gradients


def _run(function: Callable[..., Any], argnums: Any, args: Any, keywords: Any) -> tuple[Any, Any]:
    is_one = not isinstance(argnums, (list, tuple, range))
    positions = _positions([argnums] if is_one else argnums, argnums, len(args))
    tape, arguments, chosen = Tape(), list(args), {}
    sources: list[Tracer] = []

    def watch(leaf: Any) -> Tracer:
        sources.append(Tracer(_as_source(leaf), tape))
        return sources[-1]

    for position in set(positions):
        arguments[position] = trees.map_leaves(watch, args[position], _is_literal)
        # Copied, since the function may change a list or dict that it is given.
        chosen[position] = trees.map_leaves(lambda leaf: leaf, arguments[position])
    with tape as steps:
        result = function(*arguments, **keywords)
    value = result.primal if tape.owns(result) else result
    if isinstance(value, (list, tuple, dict, NoneType)) or dtype_of(value).kind != "float":
        raise ValidationError(f"a gradient needs one float tensor as result, not {brief(result)}")
    seeds = [] if value is result else [(result.key, operators.apply("ones_like", value))]
    totals = backpropagate(steps, seeds, [source.key for source in sources])

    def gradient_of(source: Tracer) -> Any:
        return _like(gradient_in(totals, source.key, source.primal), source.primal)

    gradients = [trees.map_leaves(gradient_of, chosen[position]) for position in positions]
    return value, gradients[0] if is_one else tuple(gradients)


def _positions(numbers: Sequence[Any], argnums: Any, count: int) -> list[int]:
    positions = [n % count for n in numbers if is_integer(n) and -count <= n < count]
    if len(positions) < len(numbers):
        raise ValidationError(
            f"argnums is {brief(argnums)}, but the call has {plural(count, 'positional argument')}"
        )
    return positions


def _is_literal(tree: Any) -> bool:
    return type(tree) in (list, tuple) and all(
        _is_literal(item)
        if isinstance(item, list | tuple)
        else isinstance(item, int | float | complex)
        for item in tree
    )


def _as_source(value: Any) -> Any:
    if dtype_of(value).kind not in ("float", "complex"):
        raise ValidationError(
            f"only floats have gradients, but {brief(value)} is {dtype_of(value)}"
        )
    if not is_data(value) or library_of(unwrap(value)):
        return private_copy(value)
    return np.array(value) if isinstance(value, np.generic) else Tensor(value)


def _like(gradient: Any, source: Any) -> Any:
    """Of the kind of its source, and a copy, since one array may be the gradient of several."""
    device = library_of(unwrap(gradient))
    if device is None:
        return gradient
    home, data = library_of(unwrap(source)) or device, unwrap(gradient)
    array = home.copy(data) if home is device else home.receive(data, device)
    return wrap(array) if isinstance(source, Tensor) else array
