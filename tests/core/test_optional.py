"""Inputs and attrs that a call may leave out."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opforge as of
from declaring import both_ways, declare, raises

X, BIAS, SCALE = np.float32([[1, 2], [3, 4]]), np.float32([10, 20]), np.float32(3)


def affine(gradient=None):
    op = declare(
        attrs=["T: {float, double}", "cap: float > 0 = None"],
        inputs=["x: T[..., d]", "bias: T[d]?", "scale: T[]"],
        outputs=["y: T[..., d]"],
    )

    def formula(x, bias, scale, *, cap):
        y = x * scale if bias is None else x * scale + bias
        return y if cap is None else y / cap

    def backward(ctx, dy, *, cap):
        x, bias, scale = ctx.inputs
        assert bias is not None or ctx.needs_gradient[1] is False
        dy = dy if cap is None else dy / cap
        return dy * scale, None if bias is None else of.ops.sum(dy, 0), of.ops.sum(dy * x, [0, 1])

    if gradient == "decomposition":
        op.decomposition(formula)
    else:
        op.kernel(formula)
        getattr(op, gradient or "gradient")(backward)
    return op


def echo(inputs, *attrs):
    """Its kernel records what it gets."""
    op, seen = declare(attrs=attrs, inputs=inputs, outputs=["y: bool[]"]), []
    op.kernel(lambda *args, **attrs: seen.append((args, attrs)) or np.True_)
    return op, seen


@both_ways
def test_an_input_is_passed_as_none_or_left_out(call):
    op = affine()
    for _ in range(2):
        assert_array_equal(call(op, X, None, SCALE), X * 3)
        assert_array_equal(call(op, X, scale=SCALE), X * 3)
        assert_array_equal(call(op, X, BIAS, SCALE), X * 3 + BIAS)
        assert_array_equal(call(op, X, [10, 20], 3, cap=2), (X * 3 + BIAS) / 2)


@both_ways
@pytest.mark.parametrize(
    ("args", "attrs", "message"),
    [
        ((X, BIAS), {}, "no value was given for input 'scale: T[]'"),
        (
            (X, BIAS, None),
            {},
            "input scale: None is not an array. To allow it, declare 'scale: T[]?'",
        ),
        ((X, BIAS[:1], SCALE), {}, "d is 2 in x but 1 in bias"),
        ((X, BIAS.astype(float), SCALE), {}, "input bias is float64, but must be float32"),
        ((X, None, SCALE), {"cap": 0}, "attr cap is 0.0, but must be > 0"),
    ],
)
def test_what_is_given_is_checked(call, args, attrs, message):
    op = affine()
    call(op, X, None, SCALE)
    with raises(of.ValidationError, "My: ", message):
        call(op, *args, **attrs)


def test_parameters_keep_their_order():
    signature = inspect.signature(affine())
    assert str(signature) == "(x, bias=None, scale=<required>, cap=None, *, T=None, name=None)"


@both_ways
@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("int >= 1", 2, 2),
        ("float", 0, 0.0),
        ("bool", False, False),
        ("{'a', 'b'}", "a", "a"),
        ("type", "int8", of.as_dtype("int8")),
        ("shape", of.Shape(None), of.Shape(None)),
        ("tensor", 0, 0),
        ("list(int)", [], ()),
    ],
)
def test_an_attr_of_any_kind(call, kind, value, expected):
    op, seen = echo([], f"a: {kind} = None")
    call(op), call(op, value), call(op, None)
    assert [attrs["a"] for _, attrs in seen] == [None, expected, None]
    assert seen[1][1]["a"] is not None


@both_ways
def test_an_attr_that_only_absent_inputs_decide(call):
    op, seen = echo(
        ["xs: N * T?", "z: U?", "ts: L?"], "N: int", "T: type", "U: type = int8", "L: list(type)"
    )
    call(op), call(op, [X, X], BIAS, [SCALE]), call(op, T="half")
    assert seen[0] == ((None, None, None), {"N": None, "T": None, "U": "int8", "L": None})
    assert seen[1][1] == {"N": 2, "T": "float32", "U": "float32", "L": ("float32",)}
    assert seen[2][1]["T"] == "float16"


def test_an_output_cannot_do_without_its_type():
    op = declare(attrs=["T: type"], inputs=["x: T?"], outputs=["y: T"])
    op.kernel(lambda x, *, T: np.zeros(1, T))
    assert op(T="int8").dtype == "int8"
    with raises(of.ValidationError, "no value was given for attr 'T: type'"):
        op()


@pytest.mark.parametrize("lists", [(None, None), ([], None), (None, []), ([], []), ([X], None)])
def test_an_absent_list_is_not_an_empty_one(lists):
    op, seen = echo(["a: N * float?", "b: N * float?", "c: float?"], "N: int >= 0 = 0")
    op(*lists)
    with of.Graph() as graph:
        op(*lists, name="y")
    of.Session(graph).run("y")
    copy = of.Graph()
    copy.__setstate__(graph.__getstate__())
    of.Session(copy).run("y")
    for args, _ in seen:
        np.testing.assert_equal(args, (*lists, None))
    assert len(seen) == 3


def test_an_optional_ref():
    op = declare(inputs=["x: float[n]", "out: Ref(float[n])?"], outputs=["y: float[n]"])
    op.kernel(lambda x, out: np.add(x, x, out=out))
    out = np.zeros(2, np.float32)
    assert_array_equal([op(BIAS), op(BIAS, out), out], [2 * BIAS] * 3)


@both_ways
def test_shape_functions_and_class_kernels_get_none(call):
    op = declare(inputs=["x: float", "count: int32[]?"], outputs=["y: float"])
    op.shape_fn(lambda x, count, *, count_value: x if count is None else [count_value.item()])

    @op.kernel
    class Head(of.OpKernel):
        def compute(self, ctx):
            ctx.set_output(0, ctx.input("x")[: ctx.input("count")])

    assert (call(op, BIAS).shape, call(op, BIAS, 1).shape) == ((2,), (1,))


def test_an_optional_attr_in_a_pattern_binds_only_when_given():
    op, _ = echo(["x: float[width]"], "width: int = None")
    op(BIAS), op(BIAS, 2)
    with raises(of.ValidationError, "width is 3 as an attr but 2 in x"):
        op(BIAS, 3)


def test_kernels_for_the_types_of_an_absent_input_all_fit():
    op = declare(attrs=["U: type", "k: int = None"], inputs=["x: U?"], outputs=["y: int32[]"])
    op.kernel(lambda x: np.int32(1), U="float", k=None)
    op.kernel(lambda x: np.int32(2), U="double", k=None)
    op.kernel(lambda x: np.int32(3), k=5)
    assert [op(), op(SCALE), op(np.float64(1)), op(k=5)] == [1, 1, 2, 3]
    with raises(of.DispatchError, "k=4"):
        op(k=4)


@pytest.mark.parametrize("gradient", ["gradient", "gradient_kernel", "decomposition"])
@pytest.mark.parametrize("bias", [None, BIAS])
def test_gradients(gradient, bias):
    op, present = affine(gradient), [X, SCALE] if bias is None else [X, SCALE, bias]
    expected = [np.full_like(X, 1.5), 5, [1, 1]][: len(present)]

    def function(x, scale, bias=None):
        return op(x, bias, scale, cap=2)

    np.testing.assert_equal(list(of.grad(function, range(len(present)))(*present)), expected)
    with of.Graph() as graph:
        sources = list(map(of.constant, present))
        gradients = of.gradients(function(*sources), sources)
    np.testing.assert_equal(of.Session(graph).run(gradients), expected)


@pytest.mark.parametrize(
    ("attrs", "outputs", "message"),
    [
        ([], ["y: float?"], "only an input can be optional"),
        (["T: type = None"], ["y: T"], "attr T may be None, so it cannot give an output's type"),
    ],
)
def test_what_cannot_be_optional(attrs, outputs, message):
    with raises(of.SpecError, message):
        declare(attrs=attrs, inputs=["x: float?"], outputs=outputs)()


def test_each_argument_can_have_a_doc():
    op = declare().attr("k: int = None", doc="How many.").input("x: float?", doc="A\n  row.")
    op.output("y: float", doc="The rest.")
    assert "    x: float?\n        A\n        row.\n" in op.__doc__
    assert [a.doc for a in (*op.op_def.attrs, *op.op_def.outputs)] == ["How many.", "The rest."]
    assert of.OpDef.from_dict(op.op_def.to_dict()) == op.op_def
    with raises(of.SpecError, "a doc is a string, not 3"):
        declare().input("x: float", doc=3)
