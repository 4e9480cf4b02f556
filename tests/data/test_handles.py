"""Python objects as values of type resource and variant."""

import weakref

import numpy as np
import pytest

import opforge as of
import strict_device
from declaring import both_ways, declare, raises

X = np.float32([1, 2])


class Box:
    def __init__(self, factor=2):
        self.factor = factor


def scale(kind="resource"):
    op = declare(inputs=[f"box: {kind}", "x: float[n]"], outputs=["y: float[n]", f"same: {kind}"])
    op.kernel(lambda box, x: (x * box.value.factor, box))
    return op


def create():
    op = declare(name="Create", attrs=["factor: int = 2"], outputs=["box: resource"])

    @op.kernel
    class Create(of.OpKernel):
        def __init__(self, ctx):
            self.box = of.Handle(Box(ctx.attr("factor")))

        def compute(self, ctx):
            ctx.set_output(0, self.box)

    return op


def double():
    op = declare(name="Double", inputs=["box: resource"])
    op.kernel(lambda box: setattr(box.value, "factor", 2 * box.value.factor))
    return op


@both_ways
@pytest.mark.parametrize("kind", ["resource", "variant"])
def test_a_handle_goes_in_and_comes_out(call, kind):
    box, op = of.Handle(Box()), scale(kind)
    for x in (X, X, of.Tensor(X), [1, 2]):
        y, same = call(op, box, x)
        assert (y.tolist(), same) == ([2, 4], box)


@both_ways
def test_lists_and_type_attrs(call):
    op = declare(attrs=["L: list(type)"], inputs=["xs: L"], outputs=["ys: L"])
    op.kernel(lambda xs: xs)
    box = of.Handle(None)
    for items in ([box, X], [X, box] * 6):
        for result, item in zip(call(op, items), items, strict=True):
            assert result is box if item is box else not np.shares_memory(result, X)
    assert call(of.ops.identity, box) is box
    assert (of.dtype_of(box), of.shape_of(box), of.constant_value(box)) == ("variant", [], None)


def test_feeds_and_fetches():
    with of.Graph() as graph:
        fed = of.placeholder("resource", [])
        y, same = scale()(fed, X)
    assert same.shape == []
    session, box = of.Session(graph), of.Handle(Box(3))
    np.testing.assert_equal(session.run([y, same, fed], {fed: box}), [[3, 6], box, box])
    for wrong in (1, X, Box()):
        with raises(of.ValidationError, "feed for 'Placeholder:0'"):
            session.run(y, {fed: wrong})


def test_a_class_kernel_gives_each_session_its_state():
    with of.Graph() as graph:
        box = create()()
        doubled, y = double()(box), scale()(box, X).y
    first, second = of.Session(graph), of.Session(graph)
    first.run(doubled), first.run(doubled)
    assert (first.run(y).tolist(), second.run(y).tolist()) == ([8, 16], [2, 4])


def test_each_eager_call_of_such_a_kernel_starts_afresh():
    op = create()
    assert op().value is not op().value


def test_a_graph_sees_changes_to_a_constant_handle():
    box = of.Handle(Box())
    with of.Graph() as graph:
        y = scale("variant")(of.ops.identity(of.constant(box)), X).y
    session = of.Session(graph)
    assert session.run(y).tolist() == [2, 4]
    box.value.factor = 5
    assert session.run(y).tolist() == [5, 10]


def test_no_cache_keeps_a_handle():
    op, make = scale(), create()
    op.gradient_kernel(lambda ctx, dy, d_same: (None, dy * ctx.inputs[0].value.factor))
    with of.Graph() as graph:
        fed = of.placeholder("resource")
        outputs = op(fed, X)
    session = of.Session(graph)
    for use in (
        lambda box: op(box, X),
        lambda box: session.run(outputs, {fed: box}),
        lambda box: of.ops.const(box, "resource"),
    ):
        box = make()
        freed = weakref.ref(box.value)
        use(box)
        del box
        assert freed() is None  # at once, with no collection of cycles


def test_a_closed_session_lets_go_of_its_state():
    with of.Graph() as graph:
        box = create()()
    with of.Session(graph) as session:
        freed = weakref.ref(session.run(box).value)
        assert freed() is not None
    assert freed() is None


@pytest.mark.parametrize("gradient", ["gradient", "gradient_kernel"])
def test_a_gradient_passes_beside_a_handle(gradient):
    op, box = scale(), of.Handle(Box(3))
    getattr(op, gradient)(lambda ctx, dy, d_same: (None, op(ctx.inputs[0], dy).y))
    assert of.grad(lambda x: op(box, x).y)(X).tolist() == [3, 3]
    with of.Graph() as graph:
        x = of.constant(X)
        dx = of.gradients(op(box, x).y, x)
    assert of.Session(graph).run(dx).tolist() == [3, 3]


def test_a_gradient_is_not_lost_in_a_handle():
    pack = declare(inputs=["x: float"], outputs=["box: variant"])
    unpack = declare(inputs=["box: variant"], outputs=["x: float"])
    pack.kernel(lambda x: of.Handle(x.copy())), unpack.kernel(lambda box: box.value.copy())
    pack.gradient_kernel(lambda ctx, box: box.value)
    with raises(of.ValidationError, "none can pass through the Handle"):
        of.grad(lambda x: unpack(pack(x)))(X)
    with of.Graph(), raises(of.ValidationError, "none can pass through the Handle"):
        of.gradients(unpack(pack(x := of.constant(X))), x)


@both_ways
def test_a_decomposition(call):
    op = declare(inputs=["box: resource", "x: float[n]"], outputs=["y: float[n]", "same: resource"])
    inner, box = scale(), of.Handle(Box())
    op.decomposition(lambda box, x: inner(box, x + 1))
    assert call(op, box, X).y.tolist() == [4, 6]
    assert of.grad(lambda x: op(box, of.ops.stop_gradient(x)).y * x)(X).tolist() == [4, 6]


def test_a_handle_is_on_no_device():
    op, box = scale(), of.Handle(Box())
    op.kernel(lambda box, x: (x * box.value.factor, box), device="strict")
    y, same = op(box, strict_device.there(X))
    assert (strict_device.back(y).tolist(), same) == ([2, 4], box)
    with of.Graph() as graph:
        y, same = op(create()(), of.constant(strict_device.there(X)))
        z = op(same, X).y
    there, here = of.Session(graph).run([y, z])
    assert strict_device.back(there).tolist() == here.tolist() == [2, 4]


@both_ways
@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((1, X), "input box: the data does not fit resource, whose value is an of.Handle"),
        ((X, X), "input box is float32, but must be resource"),
        (({}, X), "a list of them. Wrap an object in of.Handle(...)"),
        ((of.Handle(1), of.Handle(1)), "input x: Handle(<int>) does not fit float32"),
        (([of.Handle(1)], X), "input box: Handle(<int>) holds a Python object"),
    ],
)
def test_wrong_inputs(call, args, message):
    with raises(of.ValidationError, message):
        call(scale(), *args)


@pytest.mark.parametrize(
    ("output", "result", "message"),
    [
        ("resource", {}, "returned the dict {} for output y, which must be an of.Handle"),
        ("variant[2]", of.Handle(1), "returned a Handle, which is a scalar, for output y"),
        ("float", of.Handle(1), "returned the Handle Handle(<int>) for output y"),
    ],
)
def test_wrong_outputs(output, result, message):
    op = declare(outputs=[f"y: {output}"])
    op.kernel(lambda: result)
    with raises(of.KernelError, message):
        op()
