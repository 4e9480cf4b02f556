"""Writes out the launcher's function for the args of an op.

A loop over them would cost more than a small kernel does.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opforge.binding.binder import MAX_KEY_BYTES
from opforge.data.shapes import Shape
from opforge.defs.layout import ABSENT, Lengths
from opforge.dispatch.inferring import UNEQUAL
from opforge.support.codegen import Function, define, each
from opforge.support.scope import active_scope, outside_graphs

_TEMPLATE = """
def prepare(kernel, contract, inference, sharing, readers, protectors, dtypes, finish):
    [{readers}], [{protectors}], [{dtypes}] = readers, protectors, dtypes
    array_type, shares = contract.output_device.array_type, contract.output_device.may_share_memory
    known, latest = inference.known.get, [UNEQUAL] * {expected_count}

    def launch({parameters}):
        nonlocal latest
        {read}
        {expected} = latest  # comparing with it is quicker than hashing
        if {differs}:
            key = ({key})
            dims = known(key) or inference.replay(key, {flat}) or inference.by_rules(key, {flat})
            latest = *key, dims
        {protect}
        try:
            result = kernel({views}) if scope() is None else outside_graphs(kernel, {views})
        except Exception as error:
            raise contract.failure(error) from error
        if {is_right}:
            if not ({is_new}):
                args = ({args})
                result = result.copy() if {is_view} else contract.detached(result, args, sharing)
        elif {is_scalar}:
            result = asarray(result)
        else:
            args, shapes = ({args}), list(map(Shape, dims))
            result = contract.detached(contract.checked(result, shapes, args), args, sharing)
        return result if finish is None else finish(result)

    return launch
"""

LONG = 9
"""Lists of this length or more are looped over, so one short function serves them all."""
_CONTENT = f"({{0}}.tobytes() if {{0}}.nbytes <= {MAX_KEY_BYTES} else UNEQUAL)"
_IS_SCALAR = "isinstance(result, generic) and result.dtype is dtype0 and dims[0] == ()"


class Arg(NamedTuple):
    length: int | None
    has_reader: bool
    is_protected: bool
    decides_shapes: bool
    is_ndarray: bool
    has_bytes: bool


@functools.lru_cache(maxsize=256)
def unrolled(
    args: tuple[Arg, ...],
    keywords: tuple[str, ...],
    outputs: int | None,
    gives_list: bool,
    detaches: bool,
    gives_ndarrays: bool,
) -> Callable[..., Function]:
    """The template's `prepare`. With None for the number of `outputs`, all are checked in full.

    `keywords` has an item for each number that follows the args: empty if the kernel ignores it.
    """
    attrs = dict(enumerate(keywords, len(args)))
    read = [f"x{i} = read{i}(x{i})" for i in attrs]
    key, protect, views, arrays, flat = [], [], [], [], []
    for i, arg in enumerate(args):
        if arg.length == ABSENT:
            views.append("None")
            continue
        if arg.has_reader:
            read.append(f"x{i} = read{i}(x{i})")
        if arg.length == LONG:
            key.append("UNEQUAL" if arg.decides_shapes else f"tuple([x.shape for x in x{i}])")
            views.append(f"list(map(protect{i}, x{i}))" if arg.is_protected else f"list(x{i})")
            flat.append(f"*x{i}")
            outputs = outputs if arg.is_protected else None
            continue
        names = [f"x{i}"] if arg.length is None else [f"x{i}_{j}" for j in range(arg.length)]
        if arg.length is not None:
            read.append(f"[{each('{}', names)}] = x{i}")
        for x in names:
            content = _CONTENT if arg.is_ndarray and arg.has_bytes else "content({0})"
            key += [f"{x}.shape", content.format(x)] if arg.decides_shapes else [f"{x}.shape"]
            view = f"{x}.view(); {x}_view.setflags(False)" if arg.is_ndarray else f"protect{i}({x})"
            protect.append(f"{x}_view = {view if arg.is_protected else x}")
        views.append(f"x{i}_view" if arg.length is None else f"[{each('{}_view', names)}]")
        arrays += names
        flat += names
    views += [f"{keyword}=x{i}" for i, keyword in attrs.items() if keyword]
    expected = [*(f"key{i}" for i in range(len(key))), "dims"]
    is_one_ndarray = outputs == 1 and gives_ndarrays and not gives_list
    source = _TEMPLATE.format(
        args=each("x{}", range(len(args))),
        flat=each("{}", flat),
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
        is_right="False" if outputs is None else _is_right(outputs, gives_list),
        is_scalar=_IS_SCALAR if is_one_ndarray else "False",
        is_new=_is_new(outputs, arrays, gives_ndarrays) if outputs and detaches else "True",
        is_view="not result.flags.writeable" if is_one_ndarray else "False",
    )
    helpers = {"content": _content, "UNEQUAL": UNEQUAL}
    helpers |= {"scope": active_scope.get, "outside_graphs": outside_graphs}
    helpers |= {"Shape": Shape, "asarray": np.asarray, "generic": np.generic}
    return define("prepare", source, helpers)


@functools.lru_cache(maxsize=256)
def grouping(lengths: Lengths) -> Function:
    """Given a position for each input, it makes a function that picks the args from a list."""
    positions = itertools.count()

    def picked(length: int | None) -> str:
        if length is None:
            return f"row[i{next(positions)}]"
        return "None" if length == ABSENT else f"[{', '.join(picked(None) for _ in range(length))}]"

    args = each("{}", map(picked, lengths))
    source = f"def at({each('i{}', range(next(positions)))}): return lambda row: ({args})"
    return define("at", source, {})


def _is_right(count: int, is_list: bool) -> str:
    """An expression that holds if `result` is plainly right. It names the outputs y0, y1..."""
    form = f"type(result) is {'list' if is_list else 'tuple'} and len(result) == {count}"
    if count < 2 and not is_list:
        form = "True" if count else "result is None"
    terms = [
        f"type(y{i} := {'result' if form == 'True' else f'result[{i}]'}) is array_type "
        f"and y{i}.dtype is dtype{i} and (y{i}.shape == dims[{i}] or dims[{i}] is None)"
        for i in range(count)
    ]
    return " and ".join([form, *terms])


def _is_new(count: int, inputs: list[str], are_ndarrays: bool) -> str:
    """An ndarray that owns its memory is no view, but it may still be another array itself."""
    ys = [f"y{i}" for i in range(count)]
    pairs = [(y, other) for i, y in enumerate(ys) for other in ys[:i] + inputs]
    if not are_ndarrays:
        return " and ".join(f"not shares({y}, {other})" for y, other in pairs) or "True"
    terms = [f"{y}.base is None and {y}.flags.writeable" for y in ys]
    return " and ".join(terms + [f"{y} is not {other}" for y, other in pairs])


def _content(array: Any) -> object:
    is_small = type(array) is np.ndarray and array.nbytes <= MAX_KEY_BYTES
    return array.tobytes() if is_small and not array.dtype.hasobject else UNEQUAL
