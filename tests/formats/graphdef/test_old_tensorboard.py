"""A dtype that the installed tensorboard lacks."""

import numpy as np
import pytest

import opforge as of
from declaring import raises
from graph_files import placeholder
from opforge.data import dtypes
from opforge.formats.graphdef import protos

INT2 = 31
REMEDY = "the installed tensorboard has no DT_INT2", "int2", "pip install --upgrade tensorboard"


@pytest.fixture
def without_int2(monkeypatch):
    monkeypatch.delitem(protos._INSTALLED, INT2, raising=False)


def test_our_numbers_are_those_of_tensorboard():
    for number, name in protos._INSTALLED.items():
        if name in dtypes.BY_NAME:
            assert protos.write_dtype(dtypes.BY_NAME[name]) == number


@pytest.mark.parametrize(
    ("spec", "value"),
    [("type", "int2"), ("list(type)", ["int2"]), ("tensor", np.zeros(2, of.as_dtype("int2")))],
)
def test_saving(spec, value, path, without_int2):
    op = of.register_op("My", registry=of.Registry()).attr(f"a: {spec}").output("y: float")
    with of.Graph() as graph:
        op(a=value, name="y")
    with raises(of.FormatError, "node 'y'", *REMEDY):
        of.save_graph(graph, path)
    assert not path.exists()


@pytest.mark.parametrize("inputs", [None, {"x": "int8"}])
def test_loading(inputs, path, without_int2):
    message = protos.GraphDef()
    message.node.add(name="x", op="Placeholder").attr["dtype"].type = INT2
    path.write_bytes(protos.serialize(path, message))
    with raises(of.FormatError, *REMEDY):
        of.load_graph(path, inputs=inputs)


@pytest.mark.parametrize("place", ["arg", "allowed", "func"])
def test_loading_an_op_list(place, path, without_int2):
    message = protos.OpList()
    op = message.op.add(name="My")
    if place == "arg":
        op.input_arg.add(name="x", type=INT2)
    elif place == "allowed":
        op.attr.add(name="T", type="type").allowed_values.list.type.extend([1, INT2])
    else:
        op.attr.add(name="f", type="func").default_value.func.attr["T"].type = INT2
    path.write_bytes(protos.serialize(path, message))
    with raises(of.FormatError, *REMEDY):
        of.load_op_list(path)


def test_text_with_a_name_that_the_parser_lacks(load, monkeypatch):
    monkeypatch.setitem(dtypes.BY_NAME, "DT_INT1", dtypes.BY_NAME["int2"])
    monkeypatch.setitem(protos._NUMBERS, "DT_INT1", 99)
    with raises(of.FormatError, "the installed tensorboard has no DT_INT1"):
        load(placeholder("x", "type: DT_INT1"))
    with raises(of.FormatError, "damaged", "DT_FLAOT"):
        load(placeholder("x", "type: DT_FLAOT"))
