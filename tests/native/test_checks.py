"""A built library and the binder accept and refuse the same calls, with the same messages."""

import contextlib
import ctypes
import math
import random
import re
import struct
from pathlib import Path

import pytest

import opforge as of
from declaring import declare
from opforge.data.dtypes import BY_NAME
from opforge.defs.patterns import evaluate
from opforge.dispatch.describing import described
from opforge.dispatch.selection import Demand
from opforge.errors import blaming
from opforge.native import linking, toolchain
from opforge.native.signature import ELEMENTS

pytestmark = pytest.mark.needs(program="c++")

HOSTILE = ['"); abort(); //', "*/ \\", "??/", "a\nb\t\x1b[0m", "nul\0x", "{0} %n", "it's", "x" * 99]
NUMBERS = {
    "int": [-(2**63), -129, -2, -1, 0, 1, 2, 3, 4, 127, 128, 2**53 + 1, 2**63 - 1],
    "float": [-math.inf, -1.5, -0.0, 0.0, 5e-324, 1e-5, 0.1, 1.0, 2.0, 1e16, math.inf, math.nan],
}
CODES = {dtype: code for code, dtype in enumerate(ELEMENTS, 1)}


def quoted(text):
    return "'" + "".join(c if c.isalnum() else f"\\{ord(c):03o}" for c in text) + "'"


def compiled(name, attrs, inputs, outputs, **constraints):
    op = declare(name=name, attrs=attrs, inputs=inputs, outputs=outputs).doc(" ".join(HOSTILE))
    op.kernel(of.cpp("checks_kernels.cc", "usual"), **constraints)
    return op


def with_attrs(name, *attrs):
    return compiled(name, attrs, [], ["y: float[]"])


def with_random_patterns(rng, name):
    def dim(depth):
        if depth == 0 or rng.random() < 0.5:
            return rng.choice("aabbk123")
        form = rng.choice(["({} + {})", "({} - {})", "{} * {}", "({} // {})", "({} % {})"] * 2)
        form = rng.choice([form, form, "min({}, {})", "max({}, {})"])
        return form.format(rng.choice("abk"), dim(depth - 1))

    def pattern(*dims, batch=0.6):
        dims = [*dims, *(dim(2) for _ in range(rng.randrange(2))), *["..."][: rng.random() < batch]]
        return f"float[{', '.join(rng.sample(dims, len(dims)))}]"

    inputs = [f"x: {pattern('a', batch=1)}", f"w: {pattern('b', '_')}", f"v: {pattern()}?"]
    return compiled(name, ["k: int = 2"], inputs, [f"y: {pattern(dim(2))}", f"z: {pattern()}"])


def declarations():
    rng = random.Random(0)
    chosen = compiled(
        "Chosen",
        ["T: {half, float, int32}", "mode: string = 'a'", "n: int = None", "fast: bool = false"],
        ["x: T[...]"],
        ["y: T[...]"],
        T=["float32", "int32"],
    )
    chosen.kernel(of.cpp("checks_kernels.cc", "special"), T="float32", mode=HOSTILE[:2], n=[1, 2])
    chosen.kernel(of.cpp("checks_kernels.cc", "special"), T="float16", fast=True)
    optional = compiled(
        "Optional",
        ["T: {float, double}", "B: {int8, bool}", "n: int >= 0 = None"],
        ["x: T[n, d]", "mask: B[d]?", "bias: T[n + d]?"],
        ["y: T[d, n]"],
    )
    optional.kernel(of.cpp("checks_kernels.cc", "special"), B="bool", priority=1)
    return [
        chosen,
        optional,
        compiled(
            "Typed",
            ["T: {bfloat16, complex64, uint64}", "U: {float, int64} = int64", "V: {bool, int8}"],
            ["x: T", "w: T", "i: int32[]"],
            ["y: U[]", "z: V[2]"],
        ),
        compiled(
            "Batches",
            [],
            ["x: float[..., 2]", "w: float[...]", "v: float[n, ...]"],
            ["y: float[n, ..., n]"],
        ),
        with_attrs("Ints", "a: int >= 1 < 4", "b: int8 = -128", "c: {1, 3} = 3", "d: int > -2"),
        with_attrs(
            "Floats", "a: float > 0 = 0.1", "b: float >= -1.5 <= 1 = None", "c: float = inf"
        ),
        with_attrs("Lists", "a: list(int >= 0) >= 1 <= 2 = [1]", "b: list(float < 2) = []"),
        with_attrs(
            "Texts", f"a: {{{', '.join(map(quoted, HOSTILE[::2]))}}} = {quoted(HOSTILE[4])}"
        ),
        *(with_random_patterns(rng, f"Random{i}") for i in range(12)),
    ]


@pytest.fixture(scope="module")
def built():
    ops = declarations()
    parent = declare(name="Parent", inputs=["x: float[n]", "w: float[n]?"], outputs=["y: float[n]"])
    parent.saves("x").gradient_kernel(of.cpp("checks_kernels.cc", "usual"))
    ops.append(parent.gradient_op)
    driver = str(Path(__file__).with_name("checks_driver.cc"))
    held = [described(op.op_def, op.kernel_table, op.name) for op in ops]
    function = toolchain.load(linking.library(held, driver)).outcome_of
    function.restype = ctypes.c_char_p
    return ops, function


def random_attr(rng, attr, is_wild, is_size):
    """Or None, to leave it out."""
    if rng.random() < (0.5 if attr.has_default or attr.kind == "type" else 0.1 * is_wild):
        return None
    values = {"type": list(ELEMENTS), "bool": [False, True], "string": HOSTILE, **NUMBERS}
    pool = range(-1, 4) if is_size else values[attr.kind]
    while True:
        items = rng.choices(
            [*pool, *(attr.allowed or ())], k=rng.randrange(4) if attr.is_list else 1
        )
        value = tuple(items) if attr.is_list else items[0]
        with contextlib.suppress(of.ValidationError):
            return value if is_wild else attr.convert(value)


def random_shape(rng, pattern, sizes, batch):
    """It mostly fits."""
    shape = []
    for dim in pattern or ():
        if dim == "...":
            shape += [rng.choice([x, x, x, 1, 2]) for x in batch[rng.randrange(3) :]]
        else:
            try:
                shape.append(abs(evaluate(dim, sizes) or 0))
            except of.ValidationError:
                shape.append(1)
    if shape and rng.random() < 0.15:
        shape[rng.randrange(len(shape))] += 1
    return tuple(rng.choices([shape, shape[1:], [*shape, 1]], [18, 1, 1])[0])


def random_call(rng, op_def):
    """A faulty attr comes with no other attr or dtype at fault, which might be reported first."""
    wild = rng.choice([*op_def.attrs, *[None] * (1 + 2 * len(op_def.inputs))])
    attrs = {x.name: random_attr(rng, x, x is wild, x.name in "kn") for x in op_def.attrs}
    sizes = {name: rng.randrange(4) for name in "abdn"} | {"k": 2}
    sizes |= {name: attrs[name] for name in "kn" if attrs.get(name) is not None}
    types = {x.name: rng.choice(x.allowed) for x in op_def.attrs if x.kind == "type"}
    batch, inputs = [rng.randrange(4) for _ in range(3)], []
    for arg in op_def.inputs:
        dtype = attrs.get(arg.type) or types.get(arg.type, arg.type)
        if not wild and rng.random() < 0.08:
            dtype = rng.choice(list(ELEMENTS))
        is_absent = arg.is_optional and rng.random() < 0.4
        inputs.append(None if is_absent else (dtype, random_shape(rng, arg.pattern, sizes, batch)))
    return attrs, inputs


def in_python(op, attrs, inputs):
    given = {name: value for name, value in attrs.items() if value is not None}
    types, shapes = zip(*filter(None, inputs), strict=True) if inputs else ((), ())
    try:
        with blaming(op.name):
            binding = op.binder.bind(types, op.op_def.input_layout(inputs).lengths, given)
            shapes = binding.output_shapes(shapes)
    except of.ValidationError as error:
        return re.sub(r"\. Did you mean .*\?$", "", str(error))
    if (kernel := op.find(binding, Demand("numpy", "cpu"))) is None:
        return f"{op.name} has no compiled kernel"
    outputs = "".join(f"{t}{x} " for t, x in zip(binding.output_types, shapes, strict=True))
    return f"{outputs}{op.name}: kernel {kernel.name} raised: reached"


def in_cpp(function, position, attrs, inputs):
    def row(code, items):
        return struct.pack(f"q{len(items)}{code}", len(items), *items)

    words = struct.pack("q", position)
    for value in attrs.values():
        items = value if isinstance(value, tuple) else [value]
        integers = [CODES.get(x, x) for x in items if isinstance(x, int | of.DType)]
        words += struct.pack("q", value is not None) + row("q", integers)
        words += row("d", [x for x in items if isinstance(x, float)])
        words += row("q", value.encode() if isinstance(value, str) else b"")
    for dtype, shape in (x or (None, ()) for x in inputs):
        words += struct.pack("q", CODES.get(dtype, 0)) + row("q", shape)
    return function(words).decode()


def test_the_library_and_the_binder_agree(built):
    (ops, function), rng, outcomes = built, random.Random(1), set()
    for position, op in enumerate(ops[:-1]):
        for _ in range(400):
            call = random_call(rng, op.op_def)
            outcome = in_cpp(function, position, *call).partition(" for device")[0]
            assert outcome == in_python(op, *call), (op.op_def, call)
            outcomes.add(outcome)
    kinds = (
        "kernel usual|kernel special|no compiled kernel|no value was given|it comes from input|"
        "it was given|never cast|must be one of|must be an int8|must be > 0|its length must|"
        "of rank|but its size|as an attr|do not broadcast|negative size|divides by zero|abort"
    )
    assert [x for x in kinds.split("|") if not any(x in text for text in outcomes)] == []


@pytest.mark.parametrize(
    ("name", "attrs", "shapes", "message"),
    [
        (
            "Batches",
            {},
            [(2,), (), (2**40,)],
            "Batches: output y would be too large",
        ),
        ("Batches", {}, [(2,), (1,) * 64, (1,)], "Batches: output y has too many axes"),
        ("Batches", {}, [(2,), (1,) * 65, (1,)], "Batches: input w has too many axes"),
        (
            "Optional",
            {"T": None, "B": None, "n": None},
            [(2**62, 2**62), None, (1,)],
            "Optional: the size n + d is too large",
        ),
        (
            "Chosen",
            {"T": None, "mode": "é", "n": None, "fast": None},
            [(2**61 - 1, 0)],
            "float32[2305843009213693951, 0] Chosen: kernel usual raised: reached",
        ),
    ],
)
def test_sizes_at_the_limits_do_not_wrap_around(built, name, attrs, shapes, message):
    ops, function = built
    inputs = [None if shape is None else (BY_NAME["float32"], shape) for shape in shapes]
    assert in_cpp(function, [op.name for op in ops].index(name), attrs, inputs) == message


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2,), (2, 0), (2, 0), (2,)], "float32[2] float32[2] Parent>Gradient: kernel usual"),
        ([(2,), (3, 0), (2, 0), (2,)], "n is 2 in x but 3 in w"),
        ([(2,), None, (3, 0), (3,)], "input output_y has shape [3], but must be [2]"),
        ([(2,), None, (2, 0), (1,)], "input d_y has shape [1], but must be [2]"),
        ([(2,), None, (2,), (2,)], "input output_y has data, which the op no longer saves"),
    ],
)
def test_a_gradient_op_is_held_to_its_parents_patterns(built, shapes, message):
    ops, function = built
    inputs = [None if shape is None else (BY_NAME["float32"], shape) for shape in shapes]
    assert message in in_cpp(function, len(ops) - 1, {}, inputs)
