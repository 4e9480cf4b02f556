"""Recurrent layers, each in one direction. Gates have the order that ONNX gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import opforge as of
from opforge_ops import fused
from opforge_ops.library import FLOATS, declare
from opforge_ops.samples import distinct

ACTIVATIONS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"], ()),
    "LeakyRelu": (0.01,),
    "ThresholdedRelu": (1.0,),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
    "Affine": (1.0, 0.0),
    "ScaledTanh": (1.0, 1.0),
}
"""Each with the defaults of the parameters that it has, which are called alpha and beta."""

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}


def cell_of(op: of.Op) -> str:
    return op.name.removeprefix("Onnx>")


def with_parameters(
    activations: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[tuple[str, tuple[float, ...]]]:
    """Each activation takes the next alpha and beta, if it has a use for them and any is left."""
    supplies = iter(alphas), iter(betas)
    return [(name, tuple(map(next, supplies, ACTIVATIONS[name]))) for name in activations]


def as_attrs(named: Sequence[tuple[str, tuple[float, ...]]]) -> dict[str, Any]:
    """The inverse of `with_parameters`, with no parameter left to its default."""
    return {
        "activations": [name for name, _ in named],
        "alphas": [alpha for _, numbers in named for alpha in numbers[:1]],
        "betas": [beta for _, numbers in named for beta in numbers[1:]],
    }


def _layer(name: str, states: Sequence[str], *others: str) -> of.Op:
    gates, usual = f"{GATES[name]} * units", list(USUAL[name])
    op = (
        declare(f"Onnx>{name}")
        .attr(f"T: {{{FLOATS}}}")
        .input("x: T[steps, batch, features]")
        .input(f"w: T[{gates}, features]", doc="The weights of `x`.")
        .input(f"r: T[{gates}, units]", doc="The weights of the state `h`.")
        .input(f"bias: T[{gates}]")
        .output("y: T[steps, batch, units]", doc="`h` after each step.")
        .attr("reverse: bool = false", doc="Whether each sequence is read from its end.")
        .attr(
            f"activations: list({{{', '.join(map(repr, ACTIVATIONS))}}})"
            f" >= {len(usual)} <= {len(usual)} = {usual}"
        )
        .attr("alphas: list(float) = []", doc="For those activations that have one, in order.")
        .attr("betas: list(float) = []", doc="For those activations that have one, in order.")
        .attr("clip: float > 0 = None", doc="Limits the magnitude of each gate's sum.")
        .saves()
    )
    for state in states:
        op.input(f"initial_{state}: T[batch, units]")
        op.output(f"{state}: T[batch, units]")
    for spec in others:
        op.input(spec)
    return op.input(
        "lengths: int32[batch]?",
        doc="Past its length, a sequence keeps its state and gives zeros."
        " One of no steps ends with a state of zeros.",
    )


def _sample(name: str, *shapes: tuple[int, ...]) -> list[Any]:
    """Three steps of two sequences, with numbers too small to saturate a gate."""
    rows = 2 * GATES[name]
    every = (3, 2, 1), (rows, 1), (rows, 2), (rows,), (2, 2), *shapes
    return [np.sin(distinct(*shape)).tolist() for shape in every]


RNN = (
    _layer("RNN", ["h"])
    .sample(*_sample("RNN"))
    .sample(*_sample("RNN"), [3, 1], reverse=True)
    .doc("""A simple recurrent layer.

    With the activation `f`, each step computes

        h = f(x @ w.T + h @ r.T + bias)

    >>> y, h = of.ops.onnx.rnn([[[1.0]], [[2.0]]], [[1]], [[10]], [0], [[0]], activations=["Relu"])
    >>> y.data.ravel().tolist()
    [1.0, 12.0]
    """)
)

GRU = (
    _layer("GRU", ["h"], "state_bias: T[units]")
    .attr("linear_before_reset: bool = false")
    .sample(*_sample("GRU", (2,)))
    .sample(*_sample("GRU", (2,)), [0, 2], linear_before_reset=True)
    .doc("""A layer of gated recurrent units.

    `w`, `r` and `bias` have three parts. With the activations `f` and `g`, each step computes

        update = f(x @ w[0].T + h @ r[0].T + bias[0])
        reset = f(x @ w[1].T + h @ r[1].T + bias[1])
        past = (reset * h) @ r[2].T + state_bias
        h = update * h + (1 - update) * g(x @ w[2].T + past + bias[2])

    With `linear_before_reset`, as in PyTorch, `past` is `reset * (h @ r[2].T + state_bias)`.

    >>> zeros = np.zeros((3, 1))
    >>> y, h = of.ops.onnx.gru([[[1.0]], [[2.0]]], zeros, zeros, [0, 0, 0], [[8]], [0])
    >>> y.ravel().tolist()
    [4.0, 2.0]
    """)
)

LSTM = (
    _layer("LSTM", ["h", "c"], "peepholes: T[3 * units]?")
    .attr("input_forget: bool = false", doc="Whether `forget` is `1 - input`.")
    .sample(*_sample("LSTM", (2, 2)))
    .sample(*_sample("LSTM", (2, 2), (6,)), [3, 1], input_forget=True)
    .doc("""A layer of long short-term memory.

    `w`, `r` and `bias` have four parts. With the activations `f`, `g` and `k`, each step computes

        sums = x @ w.T + h @ r.T + bias
        input = f(sums[0] + peepholes[0] * c)
        forget = f(sums[2] + peepholes[2] * c)
        c = forget * c + input * g(sums[3])
        h = f(sums[1] + peepholes[1] * c) * k(c)

    >>> zeros = np.zeros((4, 1))
    >>> y, h, c = of.ops.onnx.lstm([[[1.0]], [[2.0]]], zeros, zeros, [0, 0, 0, 0], [[0]], [[8]])
    >>> c.tolist()
    [[2.0]]
    """)
)


def _check_recurrence(
    sums: of.Shape, initial: list[of.Shape], lengths: Any, *, cell: str, r: Any, state_bias: Any
) -> bool:
    units = initial[0][1]
    gates = GATES[cell] * units  # type: ignore[operator]
    return (
        len(initial) == (2 if cell == "LSTM" else 1)
        and (sums[2], r.shape) == (gates, (gates, units))
        and np.shape(state_bias) == ((units,) if cell == "GRU" else ())
    )


Recurrence = (
    of.register_op("Recurrence", registry=fused.registry)
    .attr("T: {float, double}")
    .attr("N: int >= 1")
    .input("sums: T[steps, batch, _]")
    .input("initial: N * T[batch, units]")
    .input("lengths: int32[batch]?")
    .output("y: T[steps, batch, units]")
    .output("final: N * T[batch, units]")
    .attr("cell: {'RNN', 'GRU', 'LSTM'}")
    .attr("r: tensor")
    .attr("state_bias: tensor = None")
    .attr("reverse: bool = false")
    .check(_check_recurrence)
    .doc("""The steps of a layer, given `x @ w.T + bias`. Only in plans.

    The layer has the default options, but that a GRU has `linear_before_reset`.
    """)
)
