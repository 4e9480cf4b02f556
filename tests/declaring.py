"""Short ways to declare a throwaway op, and to state what error is expected."""

import re

import pytest

import opforge as of


def declare(*, attrs=(), inputs=(), outputs=(), name="My", registry=None):
    op = of.register_op(name, registry=registry or of.Registry())
    for add, specs in ((op.attr, attrs), (op.input, inputs), (op.output, outputs)):
        for spec in specs:
            add(spec)
    return op


def unary(kernel=None, *attrs, types="type", name="My"):
    op = declare(name=name, attrs=[f"T: {types}", *attrs], inputs=["x: T"], outputs=["y: T"])
    if kernel:
        op.kernel(kernel)
    return op


def raises(error, *phrases):
    """The message must have these phrases, literally and in order."""
    return pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, phrases)) or None)


def run_module(name, source, **names):
    """Run source as importing a module does, and return its namespace."""
    namespace = {"__name__": name, "of": of, **names}
    exec(compile(source, f"{name}.py", "exec"), namespace)
    return namespace


def in_graph(op, *args, **attrs):
    """Make the same call as a node, and run it."""
    with of.Graph() as graph:
        result = op(*args, **attrs)
    return of.Session(graph).run(result)


def eagerly(op, *args, **attrs):
    return op(*args, **attrs)


both_ways = pytest.mark.parametrize("call", [eagerly, in_graph])
