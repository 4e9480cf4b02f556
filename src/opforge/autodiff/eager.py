"""Differentiates a Python function that is made of ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opforge.core.handlers import dtype_of, is_data
from opforge.core.reverse import backpropagate
from opforge.core.tape import Tape, Tracer, private_copy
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


def _gradient(function: Callable[..., Any], argnums: Any, /, *args: Any, **keywords: Any) -> Any:
    return _differentiate(function, argnums, *args, **keywords)[1]


def _differentiate(
    function: Callable[..., Any], argnums: Any, /, *args: Any, **keywords: Any
) -> tuple[Any, Any]:
    tape, arguments = Tape(), list(args)
    positions = _positions(argnums, len(args))
    for position in set(positions):
        arguments[position] = trees.map_leaves(
            lambda leaf: Tracer(_as_source(leaf), tape), args[position], _is_literal
        )
    # Copied, since the function may change a list or dict that it is given.
    chosen = trees.map_leaves(lambda leaf: leaf, tuple(arguments[i] for i in positions))
    sources = trees.leaves(chosen)
    with tape as steps:
        result = function(*arguments, **keywords)
    if isinstance(result, list | tuple | dict | None) or dtype_of(result).kind != "float":
        raise ValidationError(f"a gradient needs one float tensor as result, not {brief(result)}")
    (value,) = tape.primals([result])
    seeds = [(result, operators.apply("ones_like", value))] if tape.owns(result) else []
    flat = backpropagate(steps, seeds, [(source, source.primal) for source in sources])
    fitted = iter(map(_like, flat, (source.primal for source in sources)))
    gradients = trees.map_leaves(lambda _: next(fitted), chosen)
    return _like(value, value), gradients[0] if is_integer(argnums) else gradients


def _positions(argnums: Any, count: int) -> list[int]:
    numbers = argnums if isinstance(argnums, list | tuple | range) else [argnums]
    if not all(is_integer(number) and -count <= number < count for number in numbers):
        raise ValidationError(
            f"argnums is {brief(argnums)}, but the call has {plural(count, 'positional argument')}"
        )
    return [number % count for number in numbers]


def _is_literal(tree: Any) -> bool:
    return type(tree) in (list, tuple) and all(
        _is_literal(item) if isinstance(item, list | tuple) else isinstance(item, int | float)
        for item in tree
    )


def _as_source(value: Any) -> Any:
    if dtype_of(value).kind != "float":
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
