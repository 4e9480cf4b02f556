"""What a release stored opens whole, and gives the right values."""

import pickle
import re
import zipfile

import numpy as np
import pytest

import opforge as of
import released
from declaring import raises

PICKLES = pickle.loads((released.FIRST / "pickles.pkl").read_bytes())
X, W = np.float32([[1, 2], [3, 0]]), np.float32([1, 10])
CHECKS = {}


def opens(*names):
    def register(check):
        CHECKS.update(dict.fromkeys(names, check))
        return check

    return register


@pytest.fixture
def ops():
    with released.stored_ops() as module:
        yield module


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle(name, ops):
    CHECKS[name](pickle.loads(PICKLES[name]), ops)


@pytest.mark.parametrize("name", PICKLES)
def test_what_a_pickle_held_can_be_pickled_again(name, ops):
    CHECKS[name](pickle.loads(pickle.dumps(pickle.loads(PICKLES[name]))), ops)


def test_a_graph_file(ops):
    runs_the_example(of.load_graph(released.FIRST / "graph.pb"))


@pytest.mark.parametrize("path", sorted(released.FIRST.glob("*.*")), ids=lambda path: path.name)
def test_no_file_holds_a_path_of_the_machine_that_wrote_it(path):
    contents = [path.read_bytes()]
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            contents = list(map(archive.read, archive.namelist()))
    assert not re.findall(rb"(?<![\w.])(?:/[\w.-]+){2,}\.py", b"\n".join(contents))


def runs_the_example(graph, session=None):
    fetches = ["layer/y", "total", "alias", "dx", "labelled"]
    found = (session or of.Session(graph)).run(fetches, {"x": X})
    expected = [[3, 60], [9, 0]], [56, 5], [56, 5], [[0, 30], [3, 0]], [[102, 104], [106, 100]]
    assert tuple(array.tolist() for array in found) == expected
    with raises(of.KernelError, "negative"):
        of.Session(graph).run("total", {"x": -X})


@opens("op by name")
def _(op, ops):
    assert op is ops.Scale


@opens("op in a registry")
def _(op, ops):
    assert op is ops.Halve


@opens("gradient op")
def _(op, ops):
    assert op is ops.Scale.gradient_op
    found = op(X, W, X, X, needs_gradient=[True, True])
    assert [dx.tolist() for dx in found] == [[[2, 40], [6, 0]], [20, 8]]


@opens("standard op")
def _(op, ops):
    assert op is of.ops.relu


@opens("op extended by a script")
def _(op, ops):
    assert op is ops.Extended
    assert (op(2).item(), of.grad(op)(3.0).item()) == (8, 27)


@opens("op with kernels", "op with a rule", "op with a decomposition")
def _(op, ops):
    assert (op(W).tolist(), of.grad(op)(W).tolist()) == ([1, 1000], [3, 300])
    with raises(of.ValidationError, "x must be a vector"):
        op(X)
    with of.Graph():
        assert op(of.placeholder("float32", [5])).shape == of.Shape([5])
    if len(op.kernels) == 2:
        assert op.using("same")(W).tolist() == [1, 10]
        with raises(of.DispatchError, "T does not match"):
            op(np.ones(2))
    else:
        assert of.grad(of.grad(op))(W).tolist() == [6, 60]


@opens("registry")
def _(registry, ops):
    assert list(registry) == [ops.Halve]
    assert registry.ops.stored_halve is registry.get("StoredHalve") is ops.Halve


@opens("namespace")
def _(namespace, ops):
    assert namespace.stored_halve is ops.Halve


@opens("op def")
def _(op_def, ops):
    assert op_def == ops.Kinds.op_def
    assert op_def.to_dict() == ops.Kinds.op_def.to_dict()
    op = of.register_op(op_def, registry=of.Registry())
    op.kernel(ops.kinds)
    assert op([W]).total == 11 + 3 + 2 + 7


@opens("outputs")
def _(outputs, ops):
    assert (outputs.twice[0].tolist(), outputs.total) == ([1, 2, 1, 2], 15)


@opens("tensor")
def _(tensor, ops):
    assert (tensor.dtype.name, (tensor * 2).tolist()) == ("bfloat16", [[3, 4], [6, 8]])


@opens("strings")
def _(tensor, ops):
    assert tensor.tolist() == ["a", "é"]


@opens("shapes")
def _(shapes, ops):
    assert shapes == [of.Shape([2, None]), of.Shape(None)]


@opens("dtype")
def _(dtype, ops):
    assert dtype is of.as_dtype("float16")


@opens("graph")
def _(graph, ops):
    runs_the_example(graph)


@opens("node")
def _(node, ops):
    assert (node.op, node.attrs["factor"], node.made_at.file) == (ops.Scale, 3, "<stdin>")
    assert node is node.graph.node("layer/y")


@opens("value")
def _(value, ops):
    assert of.Session(value.graph).run(value, {"x": X}).tolist() == [56, 5]


@opens("session")
def _(session, ops):
    runs_the_example(session.graph, session)


@opens("operator")
def _(operator, ops):
    assert of.create_layer(operator).forward([(W, W)])[0].tolist() == [5, 500]


@opens("layer")
def _(layer, ops):
    assert layer.forward([np.float32([0.5, 2])])[0].tolist() == [0, 2]


@opens("layer of a class")
def _(layer, ops):
    assert layer.forward([W])[0].tolist() == [8, 17]


@opens("grad")
def _(gradient, ops):
    assert gradient(X, W).tolist() == [8, 4]


@opens("value and grad")
def _(both, ops):
    assert [result.item() for result in both(2.0)] == [8, 12]


@opens("gradient context")
def _(ctx, ops):
    assert isinstance(ctx, of.GradientContext)
    assert (ctx.inputs, ctx.outputs, ctx.attrs, ctx.needs_gradient) == ((1,), (2,), {"a": 3}, (1,))


@opens("error")
def _(error, ops):
    assert isinstance(error, of.ValidationError)
    assert str(error).startswith("Placeholder (node 'x'): it must be fed")


@opens("lookup error")
def _(error, ops):
    assert isinstance(error, of.RegistrationError)
    assert str(error) == "there is no op 'Absent'"


@opens("report")
def _(report, ops):
    assert (report.ok, report.op, report.dtypes) == (True, "StoredHalve", ("float32",))


@opens("exports")
def _(exports, ops):
    assert len(exports) > 40
    assert exports == {name: getattr(of, name) for name in exports}
