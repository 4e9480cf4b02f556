import json
import math
import pickle

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises
from opforge.defs.naming import function_name


def test_resolve_fills_defaults_and_spreads_lists():
    op = declare(
        attrs=["N: int", "T: type = float", "Ts: list(type)"],
        inputs=["xs: N * T", "axis: int32"],
        outputs=["ys: Ts"],
    )
    resolved = op.op_def.resolve({"N": 2, "Ts": ["bool", np.uint8]})
    assert resolved.input_types == ("float32", "float32", "int32")
    assert resolved.output_types == ("bool", "uint8")


@pytest.mark.parametrize(
    ("spec", "value", "message"),
    [
        ("a: list(int >= 0)", [0, -1], "attr a[1] is -1, but must be >= 0"),
        ("a: list(int) >= 4", [1], "attr a has 1 element, but its length must be >= 4"),
        ("a: list(string)", "abc", "must be a list(string)"),
        ("a: int", True, "attr a is True, but must be an int"),
        ("a: int", 1.0, "must be an int"),
        ("a: int", 2**63, "must be an int64"),
        ("a: int32", 2**31, "must be an int32"),
        ("a: bool", 1, "must be True or False"),
        ("a: float >= 0 < 1", 1, "must be >= 0 and < 1"),
        ("a: float >= 0", math.nan, "must be >= 0"),
        ("a: {'SAME', 'VALID'}", "same", "Did you mean 'SAME'?"),
        ("a: {4, 8}", 5, "must be one of 4, 8"),
        ("a: realnumbertype", "complex64", "must be one of float32"),
    ],
)
def test_bad_values(spec, value, message):
    with raises(of.ValidationError, "My: ", message):
        declare(attrs=[spec]).op_def.resolve({"a": value})


def test_missing_and_unknown_attrs():
    op_def = declare(attrs=["axis: int"]).op_def
    with raises(of.ValidationError, "no value was given for attr 'axis: int'"):
        op_def.resolve({})
    with raises(of.ValidationError, "Did you mean 'axis'?"):
        op_def.resolve({"axes": 1})


def test_our_additions_go_under_their_own_key_and_come_back():
    op = declare(
        attrs=["k: int32 > 0 <= 9", "bits: {4, 8}"],
        inputs=["x: float[..., n]"],
        outputs=["y: float[..., 2 * k + n]"],
    )
    op_def = op.batched().not_differentiable().deprecated(3, "Old.").doc("A.\n\nB.").op_def
    data = json.loads(json.dumps(op_def.to_dict()))
    assert of.OpDef.from_dict(data) == op_def
    del data["attr"][0]["opforge"]
    assert data["attr"][0] == {"name": "k", "type": "int", "has_minimum": True, "minimum": "1"}


@pytest.mark.parametrize(
    "data",
    [
        None,
        {},
        {"name": "My", "attr": [{"name": "a", "type": "list(itn)"}]},
        {"name": "My", "attr": [{"name": "a=print()", "type": "int"}]},
        {"name": "My", "input_arg": [{"name": "x", "type_attr": "T"}]},
    ],
)
def test_a_bad_dict_is_a_format_error(data):
    with raises(of.FormatError, "not a valid OpDef"):
        of.OpDef.from_dict(data)


def test_a_tensor_default_stays_frozen_after_pickling():
    op_def = declare(attrs=["t: tensor = {dtype: int32 int_val: 5}"]).op_def
    with raises(ValueError, "WRITEABLE"):
        pickle.loads(pickle.dumps(op_def)).attrs[0].default.setflags(write=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Conv2D", "conv2d"),
        ("TopKV2", "top_k_v2"),
        ("Conv2DBackpropInput", "conv2d_backprop_input"),
        ("SpaceToBatchND", "space_to_batch_nd"),
        ("Log1p", "log1p"),
        ("Assert", "assert_"),
        ("Ns>MyOp", "ns.my_op"),
    ],
)
def test_snake_case(name, expected):
    assert function_name(name) == expected
