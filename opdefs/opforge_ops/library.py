"""The registry of the standard ops, and what their declarations share."""

import functools

import opforge as of

registry = of.Registry()
declare = functools.partial(of.register_op, registry=registry)

ops = registry.ops
"""The standard ops by name, whatever a user has shadowed. Gradients are written with these."""

FLOATS = "bfloat16, half, float, double"
COMPLEX = "complex64, complex128"
SIGNED = "int8, int16, int32, int64"
UNSIGNED = "uint8, uint16, uint32, uint64"
INTEGERS = f"{SIGNED}, {UNSIGNED}"
REALS = f"{FLOATS}, {INTEGERS}"
NUMBERS = f"{REALS}, {COMPLEX}"
