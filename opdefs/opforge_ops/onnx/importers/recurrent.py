"""Recurrent layers, with a standard op for each direction."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge.formats.onnx import importer
from opforge_ops.library import ops
from opforge_ops.onnx.importers.sizes import shaped, size, vector
from opforge_ops.precision import cast
from opforge_ops.recurrent import ACTIVATIONS, GATES, USUAL, as_attrs, with_parameters

_REVERSALS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_SPELLINGS = {name.lower(): name for name in ACTIVATIONS}


@importer("RNN")
def rnn(
    x: Any, w: Any, r: Any, b: Any = None, lengths: Any = None, h: Any = None, **attrs: Any
) -> Any:
    return _layer("RNN", _summing_biases(ops.onnx.rnn), x, w, r, b, lengths, [h], **attrs)


@importer("GRU")
def gru(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    linear_before_reset: int,
    **attrs: Any,
) -> Any:
    def one_way(x: Any, w: Any, r: Any, b: Any, h: Any, **options: Any) -> Any:
        # The state's part of the last bias must stay apart, for the reset gate to multiply it.
        parts = ops.split(0, b, 6)
        bias = ops.concat_v2([parts[0] + parts[3], parts[1] + parts[4], parts[2]], 0)
        options["linear_before_reset"] = bool(linear_before_reset)
        return ops.onnx.gru(x, w, r, bias, h, parts[5], **options)

    return _layer("GRU", one_way, x, w, r, b, lengths, [h], **attrs)


@importer("LSTM")
def lstm(
    x: Any,
    w: Any,
    r: Any,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int,
    **attrs: Any,
) -> Any:
    one_way = _summing_biases(ops.onnx.lstm, input_forget=bool(input_forget))
    return _layer("LSTM", one_way, x, w, r, b, lengths, [h, c], peepholes, **attrs)


def _summing_biases(op: of.Op, **attrs: Any) -> Callable[..., Any]:
    def one_way(x: Any, w: Any, r: Any, b: Any, *others: Any, **options: Any) -> Any:
        return op(x, w, r, ops.add_v2(*ops.split(0, b, 2)), *others, **attrs, **options)

    return one_way


def _layer(
    cell: str,
    one_way: Callable[..., Any],
    x: Any,
    w: Any,
    r: Any,
    b: Any,
    lengths: Any,
    states: Sequence[Any],
    *others: Any,
    direction: str,
    layout: int = 0,
    hidden_size: int | None = None,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    output_sequence: int = 0,
) -> list[Any]:
    """`output_sequence`, of the first opsets, only says whether the node may leave out `Y`."""
    if direction not in _REVERSALS:
        raise NotImplementedError(f"direction={direction!r}")
    if layout not in (0, 1):
        raise NotImplementedError(f"layout={layout}")
    count = len(_REVERSALS[direction])
    r = shaped(r, [count, None, hidden_size])
    if (units := r.shape[2]) is None:
        raise NotImplementedError("an unknown hidden_size")
    zero = np.zeros((), x.dtype.numpy)
    b = ops.fill([count, 2 * GATES[cell] * units], zero) if b is None else b
    lengths = lengths if lengths is None else cast(lengths, "int32")
    x = ops.transpose(x, [1, 0, 2]) if layout else x
    zeros = [ops.fill(vector([size(x, 1), units]), zero)] * count
    columns = (
        _REVERSALS[direction],
        _activations(cell, count, activations, activation_alpha, activation_beta),
        *(_by_direction(tensor, count, 0) for tensor in (w, r, b)),
        *(zeros if state is None else _by_direction(state, count, layout) for state in states),
        *(_by_direction(tensor, count, 0) for tensor in others),
    )
    results = [
        one_way(x, *tensors, lengths=lengths, reverse=reverse, clip=clip, **functions)
        for reverse, functions, *tensors in zip(*columns, strict=True)
    ]
    ys, *finals = zip(*results, strict=True)
    y = ops.transpose(_stacked(ys, 2), [1, 0, 2, 3]) if layout else _stacked(ys, 1)
    return [y, *(_stacked(final, layout) for final in finals)]


def _by_direction(tensor: Any, count: int, axis: int) -> Sequence[Any]:
    if tensor is None:
        return [None] * count
    return [ops.squeeze(tensor, [axis])] if count == 1 else list(ops.unpack(tensor, count, axis))


def _stacked(tensors: Sequence[Any], axis: int) -> Any:
    return ops.expand_dims(tensors[0], axis) if len(tensors) == 1 else ops.pack(tensors, axis)


def _activations(
    cell: str, count: int, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[dict[str, Any]]:
    """The attrs that name the activations of each direction, and give their parameters."""
    each, names = len(USUAL[cell]), names or USUAL[cell] * count
    # The default of an RNN has two, however many directions there are.
    if len(names) not in (each * count, 2 if cell == "RNN" else None):
        raise ValueError(f"it has {len(names)} activations, but needs {each * count}")
    for name in names:
        if name.lower() not in _SPELLINGS:
            raise NotImplementedError(f"the activation {name!r}")
    named = with_parameters([_SPELLINGS[name.lower()] for name in names], alphas, betas)
    return [as_attrs(named[i * each : (i + 1) * each]) for i in range(count)]
