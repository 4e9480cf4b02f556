"""Ops with the kernels of native/kernels.cc. Each function declares a new one."""

import opforge as of
from declaring import declare


def cpp(function):
    return of.cpp("native/kernels.cc", function)


def echo(**options):
    """It gives a number for each attr: its value, its length or -1."""
    attrs = ["i: int", "f: float", "b: bool", "s: string", "ints: list(int)", "floats: list(float)"]
    optional = ["oi: int", "of: float", "ob: bool", "os: string", "ois: list(int)"]
    attrs += [f"{attr} = None" for attr in optional]
    op = declare(name="Echo", attrs=attrs, outputs=["seen: double[11]"], **options)
    op.kernel(cpp("echo"))
    return op


def grow():
    """`y = exp(x) * k + bias`, and its sum."""
    op = declare(
        name="Grow",
        attrs=["T: {double}"],
        inputs=["x: T[n]", "k: int32[]", "bias: T[n]?"],
        outputs=["y: T[n]", "total: T[]"],
    )
    op.residual("e: T[n]").saves("k").kernel(cpp("my::grow"))
    op.gradient_kernel(cpp("grow_gradient"))
    op.jvp_kernel(cpp("grow_jvp"))
    return op


def misbehave(how):
    """It doubles `x`, with a fault."""
    attr = f"how: {{'{how}'}} = '{how}'"
    op = declare(name="Misbehave", attrs=[attr], inputs=["x: float[n]"], outputs=["y: float[n]"])
    op.kernel(cpp("misbehave"))
    return op
