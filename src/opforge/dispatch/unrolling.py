"""Writes out the launcher's function for the args of an op.

A loop over them would cost more than a small kernel does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opforge.binding.binder import MAX_KEY_BYTES
from opforge.defs.layout import ABSENT
from opforge.dispatch.outputs import Contract
from opforge.support.caching import remember
from opforge.support.codegen import Function, define, each
from opforge.support.scope import active_scope, outside_graphs

_TEMPLATE = """
def prepare(kernel, contract, sharing, readers, protectors, dtypes, finish):
    [{readers}], [{protectors}], [{dtypes}] = readers, protectors, dtypes
    array_type, shares = contract.output_device.array_type, contract.output_device.may_share_memory
    known, latest = {{}}, [NOTHING] * {expected_count}

    def launch({parameters}):
        nonlocal latest
        {read}
        {expected} = latest  # comparing with it is quicker than hashing
        if {differs}:
            key = ({key})
            {expected} = latest = known.get(key) or expect(contract, known, key, ({args}))
        {protect}
        try:
            result = kernel({views}) if scope() is None else outside_graphs(kernel, {views})
        except Exception as error:
            raise contract.failure(error) from error
        if not ({is_right}):
            args = ({args})
            result = contract.detached(contract.checked(result, shapes, args), args, sharing)
        elif not ({is_new}):
            result = result.copy() if {is_view} else contract.detached(result, ({args}), sharing)
        return result if finish is None else finish(result)

    return launch
"""

LONG = 9
"""Lists of this length or more are looped over, so one short function serves them all."""
_NOTHING = object()


class Arg(NamedTuple):
    length: int | None
    has_reader: bool
    is_protected: bool
    decides_shapes: bool
    is_ndarray: bool


@functools.lru_cache(maxsize=256)
def unrolled(
    args: tuple[Arg, ...],
    keywords: tuple[str, ...],
    outputs: int | None,
    detaches: bool,
    gives_ndarrays: bool,
) -> Callable[..., Function]:
    """The template's `prepare`. With None for the number of `outputs`, all are checked in full.

    `keywords` has an item for each number that follows the args: empty if the kernel ignores it.
    """
    attrs = dict(enumerate(keywords, len(args)))
    read = [f"x{i} = read{i}(x{i})" for i in attrs]
    key, protect, views, arrays = [], [], [], []
    for i, arg in enumerate(args):
        if arg.length == ABSENT:
            views.append("None")
            continue
        if arg.has_reader:
            read.append(f"x{i} = read{i}(x{i})")
        if arg.length == LONG:
            key.append("None" if arg.decides_shapes else f"tuple([x.shape for x in x{i}])")
            views.append(f"list(map(protect{i}, x{i}))" if arg.is_protected else f"list(x{i})")
            outputs = outputs if arg.is_protected else None
            continue
        names = [f"x{i}"] if arg.length is None else [f"x{i}_{j}" for j in range(arg.length)]
        if arg.length is not None:
            read.append(f"[{each('{}', names)}] = x{i}")
        for x in names:
            key += [f"{x}.shape", f"content({x})"] if arg.decides_shapes else [f"{x}.shape"]
            view = f"{x}.view(); {x}_view.setflags(False)" if arg.is_ndarray else f"protect{i}({x})"
            protect.append(f"{x}_view = {view if arg.is_protected else x}")
        views.append(f"x{i}_view" if arg.length is None else f"[{each('{}_view', names)}]")
        arrays += names
    views += [f"{keyword}=x{i}" for i, keyword in attrs.items() if keyword]
    expected = [*(f"key{i}" for i in range(len(key))), "shapes", "dims"]
    source = _TEMPLATE.format(
        args=each("x{}", range(len(args))),
        parameters=each("x{}", range(len(args) + len(attrs))),
        readers=each("read{}", range(len(args) + len(attrs))),
        protectors=each("protect{}", range(len(args))),
        dtypes=each("dtype{}", range(outputs or 0)) or "*_",
        read="; ".join(read),
        key=each("{}", key),
        differs=" or ".join(f"{part} != key{i}" for i, part in enumerate(key)) or "True",
        expected=each("{}", expected),
        expected_count=len(expected),
        protect="; ".join(protect),
        views=each("{}", views),
        is_right="False" if outputs is None else _is_right(outputs),
        is_new=_is_new(outputs, arrays, gives_ndarrays) if outputs and detaches else "True",
        is_view="not result.flags.writeable" if outputs == 1 and gives_ndarrays else "False",
    )
    helpers = {"content": _content, "expect": _expect, "NOTHING": _NOTHING}
    helpers |= {"scope": active_scope.get, "outside_graphs": outside_graphs}
    return define("prepare", source, helpers)


def _is_right(count: int) -> str:
    """An expression that holds if `result` is plainly right. It names the outputs y0, y1..."""
    form = ["result is None", "True", f"type(result) is tuple and len(result) == {count}"]
    terms = [
        f"type(y{i} := {'result' if count == 1 else f'result[{i}]'}) is array_type "
        f"and y{i}.dtype is dtype{i} and (y{i}.shape == dims[{i}] or dims[{i}] is None)"
        for i in range(count)
    ]
    return " and ".join([form[min(count, 2)], *terms])


def _is_new(count: int, inputs: list[str], are_ndarrays: bool) -> str:
    """An ndarray that owns its memory is no view, but it may still be another array itself."""
    ys = [f"y{i}" for i in range(count)]
    pairs = [(y, other) for i, y in enumerate(ys) for other in ys[:i] + inputs]
    if not are_ndarrays:
        return " and ".join(f"not shares({y}, {other})" for y, other in pairs) or "True"
    terms = [f"{y}.base is None and {y}.flags.writeable" for y in ys]
    return " and ".join(terms + [f"{y} is not {other}" for y, other in pairs])


def _content(array: Any) -> bytes | None:
    """None for an array that can be no part of a key."""
    is_small = type(array) is np.ndarray and array.nbytes <= MAX_KEY_BYTES
    return array.tobytes() if is_small and not array.dtype.hasobject else None


def _expect(contract: Contract, known: dict[Any, Any], key: Any, args: Any) -> Any:
    """Check the inputs' shapes. Gives the parts of the key, then the outputs' shapes and dims."""
    shapes = contract.binding.shapes_from(contract.binding.inputs.spread(args))
    dims = [shape.dims for shape in shapes]
    if None in key:
        return *[_NOTHING] * len(key), shapes, dims
    return remember(known, key, (*key, shapes, dims))
