"""Graphs with derivatives of an op whose declaration varies, for the tests of each format."""

import numpy as np

import opforge as of

X = np.float32([0.5, -1, 2])
FEEDS = {"x": X}


def cube(saves=None, residuals=(), inputs=(), has_decomposition=True):
    """`x**3`, with kernels for both modes. Its decomposition gives the higher orders."""
    registry = of.Registry()
    op = of.register_op("Cube", registry=registry).input("x: float[n]")
    for spec in inputs:
        op.input(spec)
    op.output("y: float[n]")
    for name in residuals:
        op.residual(f"{name}: float[n]")
    if saves is not None:
        op.saves(*saves)

    def scaled(ctx, derivative):
        return 3 * derivative * (ctx.residuals[0] if residuals else ctx.inputs[0] ** 2)

    op.kernel(lambda x, *_: (x**3, *[x * x] * len(residuals)) if residuals else x**3)
    op.gradient_kernel(
        lambda ctx, dy: (scaled(ctx, dy), *[None] * len(inputs)) if inputs else scaled(ctx, dy)
    )
    op.jvp_kernel(lambda ctx, dx, *_: scaled(ctx, dx))
    if has_decomposition:
        op.decomposition(lambda x, *_: x * x * x)
    return op, registry


def reverse(function):
    return lambda x: of.gradients(function(x), [x])[0]


def forward(function):
    return lambda x: of.jvp(function, (x,), (of.ops.ones_like(x),))[1]


ORDERS = {
    "Cube": (lambda f: f, X**3),
    "Cube>Gradient": (reverse, 3 * X**2),
    "Cube>Jvp": (forward, 3 * X**2),
    "reverse over reverse": (lambda f: reverse(reverse(f)), 6 * X),
    "forward over reverse": (lambda f: forward(of.grad(lambda x: of.ops.sum(f(x), 0))), 6 * X),
    "reverse over forward": (lambda f: reverse(forward(f)), 6 * X),
}
DECLARATIONS = [
    {},
    {"saves": ["x"]},
    {"residuals": ["square"]},
    {"saves": ["x"], "residuals": ["square"], "inputs": ["unused: float[n]?"]},
]
CHANGES = [
    ({}, {"saves": ["x"]}, "it now has .saves('x')"),
    ({"saves": ["x"]}, {}, "it now has no .saves"),
    ({}, {"residuals": ["a"]}, "had the residuals (), and it now has ('a')"),
    ({"residuals": "a"}, {"residuals": "ab"}, "had the residuals ('a'), and it now has ('a', 'b')"),
    ({"residuals": "ab"}, {"residuals": "ba"}, "('a', 'b'), and it now has ('b', 'a')"),
    ({"residuals": "a"}, {}, "had the residuals ('a'), and it now has ()"),
]


def graph_of(function, size=None):
    with of.Graph() as graph:
        of.ops.identity(function(of.placeholder("float32", [size], "x")), name="result")
    return graph


def result_of(graph):
    return of.Session(graph).run("result", FEEDS)


def stacked(*optional):
    """An op with lists, linear in `xs`, so that every derived op exists."""
    registry = of.Registry()
    op = of.register_op("Total", registry=registry).attr("N: int").input("first: float[n]?")
    op.input("xs: N * float[n]").input("w: float[n]")
    for name in optional:
        op.input(f"{name}: float[n]?")
    op.output("y: float[n]").linear("xs", "w")
    op.kernel(lambda first, xs, w, *_: sum(xs) * w)
    op.jvp_kernel(lambda ctx, _, dxs, dw, *__: sum(dxs) * ctx.inputs[2] + sum(ctx.inputs[1]) * dw)

    @op.gradient_kernel
    def _(ctx, dy):
        _, xs, w, *rest = ctx.inputs
        return None, [dy * w] * len(xs), dy * sum(xs), *[None] * len(rest)

    return (lambda x: op(None, [x * x * 0.25, x * x * 0.75], x)), registry
