import numpy as np
import pytest

import opforge as of
from declaring import declare, raises
from graph_files import node, placeholder, run

SCALE = """
op {
  name: "Scale"
  input_arg { name: "x" type_attr: "T" }
  output_arg { name: "y" type_attr: "T" }
  attr { name: "T" type: "type" allowed_values { list { type: [DT_FLOAT, DT_INT32] } } }
  attr { name: "by" type: "int" has_minimum: true minimum: 1 default_value { i: 2 } }
}
"""


@pytest.fixture
def load_list(tmp_path):
    def load_list(text, **options):
        (tmp_path / "ops.pbtxt").write_text(text)
        return of.load_op_list(tmp_path / "ops.pbtxt", **options)

    return load_list


def test_its_ops_take_kernels_and_load_graphs(load_list, load):
    registry = load_list(SCALE)
    scale = registry.get("Scale")
    assert list(map(str, scale.op_def.attrs)) == ["T: {float, int32}", "by: int >= 1 = 2"]
    scale.kernel(lambda x, *, by: x * by)
    assert scale(np.int32([1])).tolist() == [2]
    graph = load(placeholder("x"), node("y", "Scale", "x", by="i: 3"), registry=registry)
    assert run(graph, "y", {"x": 1}) == 3
    with raises(LookupError):
        of.get_op("Scale")


def test_a_clash_leaves_the_registry_as_it_was(load_list):
    registry = of.Registry()
    existing = declare(name="Scale", registry=registry)
    with raises(of.RegistrationError, "op Scale"):
        load_list('op { name: "First" }' + SCALE, registry=registry)
    assert list(registry) == [existing]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SCALE * 2, "two ops are called 'Scale'"),
        (SCALE.replace("i: 2", "i: 0"), "'Scale' is not a valid OpDef"),
        (SCALE.replace("i: 2", "tensor { dtype: 77 }"), "'Scale' is not a valid OpDef"),
        (placeholder("x"), "not a text OpList"),
        ("\n", "holds no ops"),
    ],
    ids=range(5),
)
def test_a_bad_list(load_list, text, message):
    with raises(of.FormatError, "ops.pbtxt: ", message):
        load_list(text)


def test_defaults_count_against_the_limit(load_list):
    tensor = "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1000 } } }"
    with raises(of.FormatError, "the defaults of op 'Scale'", "limit of 100"):
        load_list(SCALE.replace("i: 2", tensor), max_bytes=100)
