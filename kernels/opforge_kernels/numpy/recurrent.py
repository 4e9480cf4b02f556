"""Recurrent layers. The inputs of all steps are multiplied at once, and a cell does the rest."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from opforge_kernels.numpy import activations
from opforge_kernels.numpy.pointwise import BASELINE, Array, Kernel, quiet
from opforge_kernels.numpy.widening import widen
from opforge_ops.recurrent import GRU, LSTM, RNN, USUAL, Recurrence, with_parameters

Cell: TypeAlias = Callable[..., Sequence[Array]]
"""Takes one step's `x @ w.T + bias` and the states, and gives the next states."""

_FUNCTIONS: dict[str, Kernel] = {
    "Sigmoid": activations.sigmoid,
    "Tanh": np.tanh,
    "Relu": activations.relu,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Softplus": activations.softplus,
    "LeakyRelu": lambda alpha, x: np.where(x < 0, alpha * x, x),
    "ThresholdedRelu": lambda alpha, x: np.where(x <= alpha, 0, x),
    "Elu": lambda alpha, x: np.where(x < 0, alpha * np.expm1(x), x),
    "HardSigmoid": lambda alpha, beta, x: (alpha * x + beta).clip(0, 1),
    "Affine": lambda alpha, beta, x: alpha * x + beta,
    "ScaledTanh": lambda alpha, beta, x: alpha * np.tanh(beta * x),
}


def _functions(attrs: Mapping[str, Any]) -> list[Kernel]:
    """The first two are those of gates. An LSTM's third is of its state, which is not clipped."""

    def clipped(function: Kernel, limit: float | None = attrs["clip"]) -> Kernel:
        return function if limit is None else lambda x: function(x.clip(-limit, limit))

    named = with_parameters(attrs["activations"], attrs["alphas"], attrs["betas"])
    functions = [functools.partial(_FUNCTIONS[name], *numbers) for name, numbers in named]
    return [*map(clipped, functions[:2]), *functions[2:]]


def _rnn_cell(r: Array, functions: list[Kernel]) -> Cell:
    (f,) = functions
    return lambda sums, h: [f(sums + h @ r.T)]


def _gru_cell(
    r: Array, functions: list[Kernel], state_bias: Any, linear_before_reset: bool
) -> Cell:
    (f, g), units = functions, r.shape[1]
    of_gates, of_past = r[: 2 * units].T, r[2 * units :].T

    def cell(sums: Array, h: Array) -> Sequence[Array]:
        gates = f(sums[:, : 2 * units] + h @ of_gates)
        update, reset = gates[:, :units], gates[:, units:]
        if linear_before_reset:
            past = reset * (h @ of_past + state_bias)
        else:
            past = (reset * h) @ of_past + state_bias
        return [update * h + (1 - update) * g(sums[:, 2 * units :] + past)]

    return cell


def _lstm_cell(
    r: Array, functions: list[Kernel], peepholes: Array | None = None, input_forget: bool = False
) -> Cell:
    (f, g, k), units = functions, r.shape[1]
    parts = [slice(i * units, (i + 1) * units) for i in range(4)]

    def gate(sums: Array, part: slice, c: Array) -> Any:
        return f(sums[:, part] if peepholes is None else sums[:, part] + peepholes[part] * c)

    def cell(sums: Array, h: Array, c: Array) -> Sequence[Array]:
        sums = sums + h @ r.T
        input = gate(sums, parts[0], c)
        forget = 1 - input if input_forget else gate(sums, parts[2], c)
        c = forget * c + input * g(sums[:, parts[3]])
        return [gate(sums, parts[1], c) * k(c), c]

    return cell


def checked_lengths(lengths: Array | None, steps: int, batch: int) -> Array:
    if lengths is None:
        return np.full(batch, steps)
    if (wrong := lengths[(lengths < 0) | (lengths > steps)]).size:
        raise ValueError(f"lengths has {wrong[0]}, but each must be from 0 to the {steps} steps")
    return lengths


@quiet
def _scan(
    cell: Cell, sums: Array, states: Sequence[Array], lengths: Any, reverse: bool
) -> list[Array]:
    steps, batch, _ = sums.shape
    lengths = checked_lengths(lengths, steps, batch)[:, None]
    y, shortest = np.zeros((steps, *states[0].shape), sums.dtype), lengths.min(initial=steps)
    for t in range(lengths.max(initial=0))[:: -1 if reverse else 1]:
        new = cell(sums[t], *states)
        if t < shortest:
            y[t], states = new[0], new
        else:
            y[t] = np.where(t < lengths, new[0], 0)
            states = [np.where(t < lengths, *pair) for pair in zip(new, states, strict=True)]
    return [y, *(np.where(lengths > 0, state, 0) for state in states)]


@quiet
def _layer(
    cell: Cell, x: Array, w: Array, bias: Array, states: list[Array], lengths: Any, reverse: bool
) -> tuple[Array, ...]:
    """16-bit floats are computed in float32, and rounded once."""
    sums = np.tensordot(widen(x), widen(w), (2, 1))
    sums += bias
    results = _scan(cell, sums, list(map(widen, states)), lengths, reverse)
    return tuple(result.astype(x.dtype, copy=False) for result in results)


@RNN.kernel(priority=BASELINE)
def rnn(x: Array, w: Array, r: Array, bias: Array, h: Array, lengths: Any, **attrs: Any) -> Any:
    cell = _rnn_cell(widen(r), _functions(attrs))
    return _layer(cell, x, w, bias, [h], lengths, attrs["reverse"])


@GRU.kernel(priority=BASELINE)
def gru(
    x: Array, w: Array, r: Array, bias: Array, h: Array, state_bias: Any, lengths: Any, **attrs: Any
) -> Any:
    cell = _gru_cell(widen(r), _functions(attrs), state_bias, attrs["linear_before_reset"])
    return _layer(cell, x, w, bias, [h], lengths, attrs["reverse"])


@LSTM.kernel(priority=BASELINE)
def lstm(x: Array, w: Array, r: Array, bias: Array, *others: Any, **attrs: Any) -> Any:
    h, c, peepholes, lengths = others
    cell = _lstm_cell(widen(r), _functions(attrs), peepholes, attrs["input_forget"])
    return _layer(cell, x, w, bias, [h, c], lengths, attrs["reverse"])


@Recurrence.kernel(priority=BASELINE)
def recurrence(sums: Array, initial: list[Array], lengths: Any, **attrs: Any) -> Any:
    r, usual = attrs["r"], [_FUNCTIONS[name] for name in USUAL[attrs["cell"]]]
    if attrs["cell"] == "GRU":
        cell = _gru_cell(r, usual, attrs["state_bias"], linear_before_reset=True)
    else:
        cell = (_lstm_cell if attrs["cell"] == "LSTM" else _rnn_cell)(r, usual)
    y, *states = _scan(cell, sums, initial, lengths, attrs["reverse"])
    return y, states
