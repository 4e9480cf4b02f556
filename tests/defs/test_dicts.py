"""`OpDef.from_dict` gives a sound declaration or a FormatError, whatever it is given."""

import copy
import json
import pickle
import random

import pytest

import opforge as of
from declaring import declare, raises
from opforge.spec import parse_arg, parse_attr

ATTRS = [
    "T: {int32, float} = float",
    "Ts: list(type) >= 1",
    "N: int32 >= 2 < 9",
    "bits: {4, 8} = 4",
    "rate: float > 0 <= 1 = 0.5",
    "modes: list({'a', 'b'}) <= 3 = ['a']",
    "flags: list(bool) = [true]",
    "shapes: list(shape) = [[2, -1], {unknown_rank: true}]",
    "t: tensor = {dtype: float tensor_shape: [2] float_val: [1, 2]}",
    "words: tensor = {dtype: string string_val: 'a'}",
    "f: func = {name: 'g' attr {key: 'h' value {func {name: 'h' attr {key: 'n' value {i: 1}}}}}}",
]
OP_DEF = (
    declare(attrs=ATTRS, inputs=["x: N * T[..., n]", "r: Ref(Ts)"], outputs=["y: bool[..., 2 * n]"])
    .batched()
    .stateful()
    .not_differentiable("r")
    .deprecated(3, "Old.")
    .doc("A.\n\nB.")
    .op_def
)
JUNK = [
    *(None, True, False, 0, 1, -1, 2**70, 1.5, float("nan"), float("inf"), b"a"),
    *("", "a", "1", "NaN", "_", "...", "T", "\ud800", "DT_HALF", "int", "list(int", "list(float)"),
    *([], [1], ["r"], [[]], [{}], {}, {"r": 1}, {1: 2}, {"i": "1"}, {"list": {}}, {">": "5"}),
]


def paths(data, path=()):
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield (*path, key)
            yield from paths(data[key], (*path, key))


def holder(data, path):
    for key in path[:-1]:
        data = data[key]
    return data


def family(value):
    """Protobuf's JSON may write a number as a string."""
    return str if type(value) in (int, float) else type(value)


def assert_types_are_checked(path):
    data = OP_DEF.to_dict()
    original = holder(data, path)[path[-1]]
    for junk in True, "r", b"r", ["r"], {"r": 1}:
        is_size = "shape" in path and "opforge" in path and junk == "r"  # it may be any name
        if family(junk) is not family(original) and not is_size:
            holder(data, path)[path[-1]] = junk
            with raises(of.FormatError, "not a valid OpDef"):
                of.OpDef.from_dict(data)


def test_each_field_refuses_other_types():
    for path in paths(OP_DEF.to_dict()):
        assert_types_are_checked(path)


def mutated(seed):
    dice, data = random.Random(seed), OP_DEF.to_dict()
    for _ in range(dice.randint(1, 2)):
        path, other = dice.choices(list(paths(data)), k=2)
        target, graft = holder(data, path), copy.deepcopy(holder(data, other)[other[-1]])
        match dice.randrange(4):
            case 0:
                del target[path[-1]]
            case 1 if isinstance(target, dict):
                target[other[-1]] = graft
            case 2:
                target[path[-1]] = graft
            case _:
                target[path[-1]] = copy.deepcopy(dice.choice(JUNK))
    return data


def test_mutations_are_refused_or_give_a_sound_declaration():
    accepted = 0
    for seed in range(500):
        try:
            op_def = of.OpDef.from_dict(mutated(seed))
        except of.FormatError:
            continue
        accepted += 1
        assert of.OpDef.from_dict(json.loads(json.dumps(op_def.to_dict()))) == op_def, seed
        assert hash(pickle.loads(pickle.dumps(op_def))) == hash(op_def), seed
        assert all(parse_attr(str(attr)) == attr for attr in op_def.attrs), seed
        assert all(parse_arg(str(arg)) == arg for arg in op_def.inputs + op_def.outputs), seed
        assert all(isinstance(x, str) for x in of.breaking_changes(OP_DEF, op_def)), seed
    assert 50 < accepted < 450


def nested(depth):
    return {"func": {"attr": {"f": nested(depth - 1)}}} if depth else {"i": 1}


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (
            "func",
            {"default_value": {"func": {"name": {}}}},
            "func.name is {}, but must be a string",
        ),
        ("func", {"default_value": nested(200)}, "nested too deeply"),
        ("list(int)", {"default_value": {"list": {"i": "12"}}}, "must be a list"),
        ("list(int)", {"default_value": {"list": {"j": [1]}}}, "unknown field 'j'"),
        ("list(float)", {"default_value": {"list": {"i": [1], "f": [2]}}}, "one kind of value"),
        ("list(int", {}, "unknown attr type"),
        ("shape", {"default_value": {"shape": {"dim": [{"size": 1.5}]}}}, "dim[0].size is 1.5"),
        ("string", {"allowed_values": {"s": "YWI="}}, "must be a list"),
        ("int", {"has_minimum": "false"}, "must be true or false"),
        ("int", {"opforge": {"length": {">": 1}}}, "is no list"),
        ("int", {"opforge": {"bounds": {">": 1, "<": 2}}}, "no value of attr a is > 1 and < 2"),
        ("int", {"opforge": {"bounds": {">": 1.5}}}, "must be an int"),
        ("float", {"opforge": {"bounds": {">": "NaN"}}}, "no value"),
    ],
)
def test_an_error_names_the_fault(kind, fields, message):
    with raises(of.FormatError, "'My' is not a valid OpDef", message):
        of.OpDef.from_dict({"name": "My", "attr": [{"name": "a", "type": kind, **fields}]})


def test_the_other_spellings_of_protobufs_json():
    attr = {"name": "a", "type": "int", "hasMinimum": True, "minimum": 2.0, "default_value": None}
    assert str(of.OpDef.from_dict({"name": "My", "attr": [attr]}).attrs[0]) == "a: int >= 2"
