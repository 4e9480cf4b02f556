"""Writes a loop for each elementwise program."""

from collections.abc import Callable
from typing import Any

from numba import types

from opforge_kernels.fast.jobs import LANES, Chain, Floats
from opforge_kernels.fast.loops import functions, vectors
from opforge_kernels.fast.loops.pointers import address_of, floats_at, stack
from opforge_kernels.fast.native.compiler import inline
from opforge_ops.fused import Instruction

_FORMULAS = {
    "Abs": "absolute({0})",
    "Neg": "{0} * -1",
    "Square": "{0} * {0}",
    "Cube": "{0} * {0} * {0}",
    "Sqrt": "sqrt({0})",
    "Rsqrt": "1 / sqrt({0})",
    "Reciprocal": "1 / {0}",
    "Exp": "exp({0})",
    "Log": "log({0})",
    "Tanh": "tanh({0})",
    "Erf": "erf({0})",
    "Relu": "relu({0})",
    "Relu6": "relu6({0})",
    "Elu": "elu({0})",
    "Sigmoid": "sigmoid({0})",
    "Softplus": "softplus({0})",
    "Gelu": "gelu({0})",
    "AddV2": "{0} + {1}",
    "Sub": "{0} - {1}",
    "Mul": "{0} * {1}",
    "RealDiv": "{0} / {1}",
    "Maximum": "where({1} != {1}, {1}, at_least({0}, {1}))",
    "Minimum": "where({1} != {1}, {1}, at_most({0}, {1}))",
    "SquaredDifference": "({0} - {1}) * ({0} - {1})",
    "LeakyRelu": "where({0} > 0, {0}, {0} * {1})",
}


@inline
def _write(y: Floats, x: vectors.Vector, count: int, streams: int) -> None:
    if streams and count >= LANES:
        vectors.stream(y, x)
    else:
        vectors.store_some(y, x, count)


def _line(program: tuple[str, ...], varies: tuple[bool, ...], constants: int) -> Any:
    """A function that runs the program along the last axis, where only some inputs vary."""
    before = [f"x{n} = floats_at(addresses[{n}])" for n in range(len(varies))]
    within = []
    for n, is_varying in enumerate(varies):
        if is_varying:
            within.append(f"v{n} = load_some(x{n} + i, count - i)")
        else:
            before.append(f"v{n} = splat(x{n}[0])")
    before += [f"v{len(varies) + n} = splat(constants[{n}])" for n in range(constants)]
    for n, (op, operands) in enumerate(map(Instruction.parse, program), len(varies) + constants):
        within.append(f"v{n} = " + _FORMULAS[op].format(*(f"v{x}" for x in operands)))
    within.append(f"write(y + i, v{n}, count - i, streams)")
    body = [*before, f"for i in range(0, count, {LANES}):", *(f"    {line}" for line in within)]
    names = {**vars(vectors), **vars(functions), "floats_at": floats_at, "write": _write}
    exec("\n    ".join(["def line(addresses, constants, y, count, streams):", *body]), names)
    return inline(names["line"])


def chain(
    program: tuple[str, ...], varies: tuple[bool, ...], constants: int
) -> Callable[..., None]:
    inputs = len(varies)
    line, new_addresses = _line(program, varies, constants), stack(types.int64, inputs)

    def loop(job: Chain, task: int, thread: int) -> None:
        addresses, length = new_addresses(), job.layout[0]
        start, stop = task * job.piece, min((task + 1) * job.piece, job.size)
        while start < stop:
            for n in range(inputs):
                addresses[n] = job.addresses[n]
            rest = start
            for axis in range(job.rank):
                facts = job.layout + axis * (inputs + 1)
                rest, index = divmod(rest, facts[0])
                for n in range(inputs):
                    addresses[n] += 4 * index * facts[n + 1]
            count = min(length - start % length, stop - start)
            if job.streams and address_of(job.y + start) % 64:  # go only as far as the next line
                count = min(count, -address_of(job.y + start) % 64 // 4)
            line(addresses, job.constants, job.y + start, count, job.streams)
            start += count
        if job.streams:
            vectors.fence()

    return loop
