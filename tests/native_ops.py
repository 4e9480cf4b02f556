"""Ops with the kernels of peers/native/kernels.cc, for the frameworks to call as native ops."""

import functools
import subprocess
import sys

import numpy as np

import opforge as of
from declaring import declare

ATTRS = {
    "i": -(2**63),
    "f": 0.1 + 2**-50,
    "b": True,
    "s": "n\0é, '\\",
    "ints": (3, -1, 2**40),
    "floats": (1e-310, -0.0, float("inf"), 1e300),
}
OPTIONAL_ATTRS = {"oi": 0, "of": 1 / 3, "ob": False, "os": "", "oints": (), "ofloats": (0.7, 2.0)}
ATTR_CASES = [ATTRS, ATTRS | OPTIONAL_ATTRS, ATTRS | {"s": "", "ints": (), "floats": ()}]


def cpp(function):
    return of.cpp("peers/native/kernels.cc", function)


@functools.cache
def swell():
    op = declare(
        name="Swell",
        attrs=["T: {float, bfloat16}"],
        inputs=["x: T[..., d]", "w: T[d]", "bias: T[d]?"],
        outputs=["y: T[..., d]", "sums: T[...]"],
    )
    op.residual("e: T[..., d]").batched().saves("w").kernel(cpp("swell"))
    op.gradient_kernel(cpp("swell_gradient"))
    op.jvp_kernel(cpp("swell_jvp"))
    return op


def swell_in(xp, total):
    def swell(x, w, bias=None):
        y = xp.exp(x) * w + (0 if bias is None else bias)
        return y, total(y, -1)

    return swell


@functools.cache
def spell(name="Spell", suffixes=("",) * 6):
    types = ["int", "float", "bool", "string", "list(int)", "list(float)"]
    attrs = ["{}: {}{}".format(*row) for row in zip(ATTRS, types, suffixes, strict=True)]
    attrs += ["{}: {} = None".format(*row) for row in zip(OPTIONAL_ATTRS, types, strict=True)]
    op = declare(name=name, attrs=attrs, inputs=["x: float[]"], outputs=["text: uint8[400]"])
    op.kernel(cpp("spell"))
    return op


def spell_with_defaults():
    suffixes = " = -3", " > 0 = 0.1", " = true", ' = "it\'s"', " = [1, -2]", " = [0.1, 1e300]"
    return spell("Defaults", suffixes)


def root(name="Root", check=None):
    op = declare(name=name, inputs=["x: float[n]"], outputs=["y: float[n]"])
    if check:
        op.check(check)
    op.kernel(cpp("root"))
    return op


def root_with_formula(name="Root"):
    """The formula differs on purpose, to show which kernel ran."""
    op = root(name)
    op.kernel(lambda x, *, xp: -xp.sqrt(x), library="array_api")
    return op


def repeat():
    op = declare(name="Repeat", inputs=["x: float[]", "count: int64[]"], outputs=["y: float"])
    op.shape_fn(
        lambda x, count, *, count_value: [None if count_value is None else int(count_value)]
    )
    op.kernel(cpp("repeat"))
    return op


def count():
    op = declare(name="Count", inputs=["x: float[]"], outputs=["calls: int32[]"]).stateful()
    op.not_differentiable().kernel(cpp("count"))
    return op


def scale_by(factor, folder, op=None):
    """An op whose kernel is in a file that has just been edited."""
    path = folder / "scale.cc"
    path.write_text(
        "#include <opforge/kernel.h>\n"
        f"void scale(opforge::In<float> x, opforge::Out<float> y) {{ y[0] = x[0] * {factor}; }}\n"
    )
    op = op or declare(name="Scale", inputs=["x: float[]"], outputs=["y: float[]"])
    op.kernel(of.cpp(path, "scale"), replace=True)
    return op


def run_python(source, *arguments):
    """What it prints. A framework may log what it likes."""
    command = [sys.executable, "-c", source, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)
