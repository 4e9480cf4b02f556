"""Which rules give which derivatives, on a tape and in graphs."""

import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import derivative_ops
import opforge as of
from declaring import declare, raises
from derivative_ops import RULES, cubic_op, formula_of

ops = of.ops
X, W, V = np.float32([1, 2, -1]), np.float32([3, 0.5, 2]), np.float32([1, -2, 4])


def loss(f):
    return lambda x, w: ops.sum(ops.sin(f(x, w)), 0)


def in_a_graph(f, order):
    with of.Graph() as graph:
        x, w = of.placeholder("float", ["n"]), of.placeholder("float", [None])
        gradients = of.gradients(loss(f)(x, w), [x, w])
        if order == 2:
            gradients = of.gradients(gradients[0] * V + gradients[1], [x, w])
    return of.Session(graph).run(gradients, {x: X, w: W})


def jvp_in_a_graph(f):
    with of.Graph() as graph:
        x = of.placeholder("float", [None])
        results = of.jvp(f, (x, W), (V, X))
    return of.Session(graph).run(results, {x: X})


def along(f):
    return lambda x, w: of.jvp(loss(f), (x, w), (V, X))[1]


DERIVATIVES = {
    "grad": ("reverse", lambda f: of.grad(loss(f), (0, 1))(X, W)),
    "graph": ("reverse", lambda f: in_a_graph(f, 1)),
    "jvp": ("forward", lambda f: of.jvp(f, (X, W), (V, X))),
    "jvp of one": ("forward", lambda f: of.jvp(lambda w: f(X, w), (W,), (V,))),
    "jvp in a graph": ("forward", jvp_in_a_graph),
    "grad of grad": (
        "second",
        lambda f: of.grad(lambda x, w: of.grad(loss(f))(x, w) * V, (0, 1))(X, W),
    ),
    "graph twice": ("second", lambda f: in_a_graph(f, 2)),
    "jvp of grad": ("second", lambda f: of.jvp(of.grad(loss(f), (0, 1)), (X, W), (V, X))),
    "grad of jvp": ("second", lambda f: of.grad(along(f), (0, 1))(X, W)),
    "jvp of jvp": ("second", lambda f: of.jvp(along(f), (X, W), (W, V))),
    "third": ("second", lambda f: of.grad(of.grad(of.grad(loss(f))))(X, W)),
}


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("derivative", DERIVATIVES)
def test_a_derivative_is_right_or_refused(rules, derivative):
    (make, modes), (mode, compute) = RULES[rules], DERIVATIVES[derivative]
    if mode in modes:
        assert_allclose(compute(make()), compute(formula_of(rules)), rtol=2e-4, atol=1e-4)
    else:
        with raises(of.DispatchError, "Cubic", "has no"):
            compute(make())


def test_a_second_derivative_through_a_residual_alone_is_not_taken_for_zero():
    op = (
        declare(inputs=["x: float[n]"], outputs=["y: float[n]"]).residual("slope: float[n]").saves()
    )
    op.kernel(lambda x: (x * x, 2 * x))
    op.gradient(lambda ctx, dy: dy * ctx.residuals[0])
    assert of.grad(op)(X).tolist() == (2 * X).tolist()
    with raises(of.DispatchError, "To differentiate My twice"):
        of.grad(of.grad(op))(X)


def test_a_residual_may_be_declared_a_constant():
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]"]).residual("sign: float[n]")
    op.saves().not_differentiable("sign").kernel(lambda x: (abs(x), np.sign(x)))
    op.gradient(lambda ctx, dy: dy * ctx.residuals[0])
    assert of.grad(of.grad(lambda x: op(x) * op(x)))(X).tolist() == [2, 2, 2]


def test_an_op_with_state_is_not_run_again_for_forward_mode():
    op = derivative_ops.dropout()
    with raises(of.DispatchError, "Dropout has no forward-mode derivative"):
        of.jvp(op, (X,), (V,))
    op.jvp_kernel(lambda ctx, dx: dx * ctx.residuals[0] * np.float32(2))
    y, dy = of.jvp(op, (np.ones(50, "f"),), (np.full(50, 3, "f"),))
    assert dy.tolist() == (3 * y).tolist()
    gradient = of.grad(lambda x: op(x) ** 2)
    first, second = of.jvp(gradient, (np.ones(50, "f"),), (np.ones(50, "f"),))
    assert first.tolist() == second.tolist() != [0] * 50


def test_a_surrogate_gradient_is_not_mixed_with_the_true_one():
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]"]).surrogate_gradient()
    op.decomposition(ops.round)
    op.gradient_kernel(lambda ctx, dy: dy)
    assert of.grad(op)(X).tolist() == [1, 1, 1]
    with raises(of.DispatchError, "has no forward-mode derivative"):
        of.jvp(op, (X,), (V,))


def test_linear_in_a_list_and_beside_an_absent_input():
    op = declare(
        attrs=["N: int"], inputs=["xs: N * float[n]", "w: float[n]?"], outputs=["y: float[n]"]
    )
    op.linear("xs").kernel(lambda xs, w: sum(xs) * (1 if w is None else w))
    assert of.jvp(lambda x: op([x, W, x]), (X,), (V,))[1].tolist() == (2 * V).tolist()
    assert of.jvp(lambda x: op([x, W], W), (X,), (V,))[1].tolist() == (V * W).tolist()
    with raises(of.DispatchError, "has no forward-mode derivative"):
        of.jvp(lambda w: op([X], w), (W,), (V,))


def test_an_unused_output_adds_nothing_to_a_derived_gradient():
    op, x = derivative_ops.twice_and_root(), np.float32([0, 4])
    assert of.grad(lambda x: op(x).a)(x).tolist() == [2, 2]
    with of.Graph() as graph:
        source = of.constant(x)
        gradient = of.gradients(op(source).a, source)
    assert of.Session(graph).run(gradient).tolist() == [2, 2]


@pytest.mark.parametrize("rule", ["gradient", "decomposition"])
def test_an_output_may_be_a_constant(rule):
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]", "z: float[n]"])
    op.not_differentiable("z").kernel(lambda x: (2 * x, 5 * x))
    rules = {
        "gradient": lambda ctx, dy, dz: dy * 2 + dz * 5,
        "decomposition": lambda x: (x * 2, x * 5),
    }
    getattr(op, rule)(rules[rule])
    assert of.grad(lambda x: ops.add_n(list(op(x))))(X).tolist() == [2, 2, 2]
    assert_allclose(of.jvp(op, (X,), (V,))[1], [2 * V, [0, 0, 0]])


def test_complex_and_real_values_together():
    op, z = derivative_ops.twist(), np.complex64([1 + 2j, -1j])

    def real_loss(z, r):
        y, size = op(z, r)
        return ops.cast(y * (2 - 1j), "float32") + size

    dz, dr = of.grad(real_loss, (0, 1))(z, W[:2])
    assert_allclose(dz, np.conj((2 - 1j) * 2 * z * W[:2]) + 2 * z)
    assert_allclose(dr, ((2 - 1j) * z * z).real)
    with raises(of.ValidationError, "one float tensor as result"):
        of.grad(lambda z: op(z, W[:2]).y)(z)


def test_jvp_takes_and_gives_trees():
    def function(pair, k):
        return {"sum": pair["a"] + pair["b"][0] * k, "sign": pair["a"] > 0, "fixed": W}

    value, tangent = of.jvp(function, ({"a": X, "b": [W]}, 2.0), ({"a": V, "b": [0 * V]}, 1))
    assert value["sum"].tolist() == (X + 2 * W).tolist()
    assert [x.tolist() for x in tangent.values()] == [(V + W).tolist(), [False] * 3, [0] * 3]


@pytest.mark.parametrize(
    ("primals", "tangents", "message"),
    [
        (X, V, "primals and tangents are tuples"),
        ((X,), (V, V), "the tangents are arranged as"),
        ((X,), (V[:2],), "a tangent is float32[2], but its primal is float32[3]"),
        ((X,), (V.astype(float),), "a tangent is float64[3]"),
        ((np.int32([1]),), (np.int32([1]),), "only floats have"),
    ],
)
def test_bad_arguments_of_jvp(primals, tangents, message):
    with raises(of.ValidationError, message):
        of.jvp(ops.neg, primals, tangents)


def test_the_rules_of_derived_ops_are_pickled_too():
    op = cubic_op("gradient_kernel", "jvp_kernel", "second gradient", saves=("x", "w"))
    data = pickle.dumps(op)
    expected = DERIVATIVES["grad of jvp"][1](op)
    del op
    gc.collect()
    assert_allclose(DERIVATIVES["grad of jvp"][1](pickle.loads(data)), expected)


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        (lambda op: op.saves("why"), "there is no input or output 'why'"),
        (lambda op: op.linear("y"), "there is no input 'y'"),
        (lambda op: op.linear(), "name the inputs in which it is linear"),
        (lambda op: op.residual("y: float"), "the name 'y' is declared twice"),
        (lambda op: op.residual("r: float[m]"), "no input or int attr gives the size 'm'"),
        (lambda op: op.residual("r: float?"), "only an input can be optional"),
    ],
)
def test_faulty_declarations(declaration, message):
    with raises(of.SpecError, message):
        declaration(declare(inputs=["x: float[n]"], outputs=["y: float[n]"]))()


@pytest.mark.parametrize("derivative", ["grad of grad", "graph twice", "jvp of grad"])
@pytest.mark.parametrize("saves", [None, ("x", "w")])
def test_a_second_kernel_gives_hessians_in_both_modes(derivative, saves):
    op, (_, compute) = (
        cubic_op("gradient_kernel", "second gradient_kernel", saves=saves),
        DERIVATIVES[derivative],
    )
    assert_allclose(compute(op), compute(derivative_ops.cubic), rtol=2e-4)


def exponential(second, *saves):
    op = declare(inputs=["x: float[n]"], outputs=["y: float[n]"]).saves(*saves)
    op.kernel(np.exp)
    op.gradient_kernel(lambda ctx, dy: dy * ctx.outputs[0])
    op.gradient_op.gradient_kernel(lambda ctx, c: second(c, *ctx.inputs[1:]))
    return op


def test_a_second_kernel_may_go_through_the_output():
    op = exponential(lambda c, y, dy: (0 * c, c * dy, c * y), "x", "y")
    gradient = of.grad(lambda x: op(x) ** 2)
    for found in (of.grad(gradient)(X), of.jvp(gradient, (X,), (X / X,))[1]):
        assert_allclose(found, 4 * np.exp(2 * X), rtol=1e-5)


def test_a_gradient_for_an_unsaved_value_is_not_dropped():
    op = exponential(lambda c, y, dy: (c * y * dy, None, c * y), "y")
    with raises(of.KernelError, "a gradient for x, which would be lost", ".saves("):
        of.grad(of.grad(op))(X)
    op = exponential(lambda c, y, dy: (None, c * dy, c * y), "y")
    assert_allclose(of.grad(of.grad(op))(X), np.exp(X), rtol=1e-6)
    with raises(of.DispatchError, "Give My an @op.gradient_op.jvp_kernel"):
        of.jvp(of.grad(op), (X,), (V,))


def test_an_unused_output_adds_nothing_to_a_derived_hessian():
    op, x = derivative_ops.twice_and_root(), np.float32([0, 4])
    op.gradient_kernel(lambda ctx, da, db: 2 * da + db / np.maximum(2 * ctx.outputs[1], 1e-9))
    gradient = of.grad(lambda x: op(x).a ** 2)
    assert (
        of.grad(gradient)(x).tolist() == of.jvp(gradient, (x,), (x * 0 + 1,))[1].tolist() == [8, 8]
    )
