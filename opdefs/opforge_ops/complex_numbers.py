"""Complex numbers and their parts.

The gradient of a holomorphic `f` is `dy * conj(f'(x))`, as in PyTorch and TensorFlow.
"""

from typing import Any

import numpy as np

import opforge as of
from opforge_ops.library import COMPLEX, declare, ops

PART_TYPES = {"complex64": "float32", "complex128": "float64"}


def is_complex(value: Any) -> bool:
    return of.dtype_of(value).kind == "complex"


def conj(value: Any) -> Any:
    """The conjugate. A real value is its own, and costs no op."""
    return Conj(value) if is_complex(value) else value


def magnitude(value: Any) -> Any:
    """ComplexAbs, in the precision of `value`."""
    return ComplexAbs(value, Tout=PART_TYPES[of.dtype_of(value).name])


def _same_precision(*, T: of.DType, Tout: of.DType) -> None:
    partners = PART_TYPES | {part: whole for whole, part in PART_TYPES.items()}
    if Tout != (wanted := partners[T.name]):
        raise ValueError(f"Tout is {Tout}, but {T} inputs need Tout={wanted!r}")


Conj = (
    declare("Conj")
    .attr(f"T: {{{COMPLEX}}} = complex64")
    .input("input: T[...]")
    .output("output: T[...]")
    .batched()
    .saves()
    .linear("input")
    .doc("""The complex conjugate, whose imaginary part has the other sign.

    >>> of.ops.conj([1 + 2j])
    Tensor([1.-2.j], dtype=complex64)
    """)
)


@Conj.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return Conj(dy)


def _to_real(op: of.Op, input: str, output: str) -> of.Op:
    return (
        op.attr(f"T: {{{COMPLEX}}} = complex64")
        .attr("Tout: {float, double} = float")
        .input(f"{input}: T[...]")
        .output(f"{output}: Tout[...]")
        .batched()
        .check(_same_precision)
        .sample([[3 + 4j, -1 + 2j], [2 - 1j, -3j]])
        .sample(np.array([1 - 2j, -4 + 3j]), Tout="float64")
        .sample([])
    )


Real = (
    _to_real(declare("Real"), "input", "output")
    .saves()
    .linear("input")
    .doc("""The real part. A complex128 input needs `Tout="float64"`.

    >>> of.ops.real([1 + 2j])
    Tensor([1.], dtype=float32)
    """)
)


@Real.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return Complex(dy, 0, Tout=ctx.attrs["T"])


Imag = (
    _to_real(declare("Imag"), "input", "output")
    .saves()
    .linear("input")
    .doc("""The imaginary part. A complex128 input needs `Tout="float64"`.

    >>> of.ops.imag([1 + 2j])
    Tensor([2.], dtype=float32)
    """)
)


@Imag.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    return Complex(0, dy, Tout=ctx.attrs["T"])


ComplexAbs = (
    _to_real(declare("ComplexAbs"), "x", "y")
    .saves("x")
    .doc("""The distance of `x` from 0. A complex128 input needs `Tout="float64"`.

    `abs(x)` calls this op for a complex `x`, and chooses `Tout`. The gradient at 0 is 0.

    >>> of.ops.complex_abs([3 + 4j])
    Tensor([5.], dtype=float32)
    """)
)


@ComplexAbs.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (x,) = ctx.inputs
    size = ComplexAbs(x, Tout=ctx.attrs["Tout"])  # and not Sign, which counts as a constant
    scale = ops.real_div(dy, ops.select_v2(ops.equal(size, 0), 1, size))
    return ops.mul(Complex(scale, 0, Tout=ctx.attrs["T"]), x)


Complex = (
    declare("Complex")
    .attr("T: {float, double} = float")
    .attr(f"Tout: {{{COMPLEX}}} = complex64")
    .input("real: T[...]")
    .input("imag: T[...]")
    .output("out: Tout[...]")
    .batched()
    .check(_same_precision)
    .saves()
    .sample([[1], [-2]], [3, -4, 5])
    .sample(np.array([1.0, -2.0]), np.float64(3), Tout="complex128")
    .sample([], 1)
    .doc("""Complex numbers from their parts, which broadcast. Doubles need `Tout="complex128"`.

    >>> of.ops.complex([1.0, 2.0], 3.0)
    Tensor([1.+3.j, 2.+3.j], dtype=complex64)
    """)
)


@Complex.gradient
def _(ctx: of.GradientContext, dy: Any) -> Any:
    (needs_real, needs_imag), dtype = ctx.needs_gradient, ctx.attrs["T"]
    return (
        Real(dy, Tout=dtype) if needs_real else None,
        Imag(dy, Tout=dtype) if needs_imag else None,
    )
