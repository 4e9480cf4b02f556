"""The two signatures that ops working element by element share."""

import opforge as of


def unary(op: of.Op, types: str, *, result: str = "T") -> of.Op:
    """Give an op the input `x`, of one of `types`, and the output `y`, of the same shape."""
    return op.attr(f"T: {{{types}}}").input("x: T[...]").output(f"y: {result}[...]").batched()


def binary(op: of.Op, types: str, *, result: str = "T") -> of.Op:
    """Give an op the inputs `x` and `y`, which broadcast together, and the output `z`."""
    return (
        op.attr(f"T: {{{types}}}")
        .input("x: T[...]")
        .input("y: T[...]")
        .output(f"z: {result}[...]")
        .batched()
    )
