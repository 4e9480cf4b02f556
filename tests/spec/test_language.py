import math

import numpy as np
import pytest

import opforge as of
from declaring import declare, raises
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bound, Bounds
from opforge.spec import parse_arg, parse_attr


def test_a_spec_becomes_a_record():
    assert parse_attr("ksize: list(int >= 1) >= 2 = [1, 2]") == AttrDef(
        "ksize",
        "int",
        is_list=True,
        bounds=Bounds(Bound(">=", 1)),
        length=Bounds(Bound(">=", 2)),
        default=(1, 2),
    )


@pytest.mark.parametrize(
    ("friendly", "plain"),
    [
        ("T: <int32, float32>", "T: {int32, float}"),
        ("T: type = float", "T: type = DT_FLOAT"),
        ("s: shape = [2, -1]", "s: shape = { dim { size: 2 } dim { size: -1 } }"),
        ("n: int = 1_000", "n: int = 1000"),
        ("\ufeff n\t:\r\n list( int )=[ 1 , 2 , ] ", "n: list(int) = [1, 2]"),
        ('m: {"a", "b",}', "m: {'a', 'b'}"),
        ("b: bool = True", "b: bool = true"),
    ],
)
def test_friendly_spellings(friendly, plain):
    assert parse_attr(friendly) == parse_attr(plain)


def test_defaults_keep_their_exact_values():
    assert parse_attr("eps: float = 0.2").default == 0.2
    assert math.copysign(1, parse_attr("f: float = -0.0").default) == -1
    assert parse_attr(r"s: string = 'a\n\'\101'").default == "a\n'A"
    tensor = parse_attr("t: tensor = {dtype: DT_INT32 tensor_shape: [3] int_val: [5, 6]}").default
    assert (tensor.dtype, tensor.tolist()) == (np.int32, [5, 6, 6])


@pytest.mark.parametrize(
    "text", ["in: T", "v: Ref(N * T)", "x: float[..., d, _, 3]", "y: T[(n + 1) // 2]", "s: T[]"]
)
def test_args_print_as_written(text):
    assert str(parse_arg(text)) == text


def test_an_error_has_op_place_caret_and_suggestion():
    with pytest.raises(of.SpecError) as caught:
        of.register_op("My", registry=of.Registry()).attr("T: {int32, flaot}")
    heading, *rest = str(caught.value).splitlines()
    assert heading.startswith("op My, attr spec at ")
    assert heading.endswith(f"test_language.py:{caught.tb.tb_lineno}")
    assert rest == [
        "    T: {int32, flaot}",
        "               ^^^^^",
        "unknown type 'flaot'. Did you mean 'float'?",
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("n int", "expected ':'"),
        ("n: itn", "Did you mean 'int'?"),
        ("n: int = 1 2", "unexpected '2'"),
        ("n: int = 1.5", "is not an int"),
        ("n: int8 = 128", "must be an int8"),
        ("n: int >= 2 = 1", "must be >= 2"),
        ("n: int > 1 < 2", "no int is > 1 and < 2"),
        ("r: float >= 0 = nan", "must be >= 0"),
        ("bits: {4, 8} = 5", "one of 4, 8"),
        ("m: {'a', 1}", "not a mixture"),
        ("m: {\u2018a\u2019}", "straight quotes"),
        ("s: string = 'a", "never closed"),
        ("s: shape = {rank: 2}", "unknown field 'rank'"),
        ("l: list(list(int))", "cannot hold lists"),
        (None, "a spec is a string"),
        ("s: string = '" + "a" * 2**16 + "'", "at most 64 KiB"),
        ("l: list(int) = " + "[" * 33, "at most 32 deep"),
        ("t: tensor = {dtype: float tensor_shape: [4097, 4096]}", "at most 64 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_attrs(spec, message):
    with raises(of.SpecError, "op My", message):
        declare(attrs=[spec])


@pytest.mark.parametrize(
    ("attrs", "inputs", "outputs", "message"),
    [
        (["Type: type"], ["x: Typ"], [], "Did you mean 'Type'?"),
        (["T: int"], ["x: T"], [], "must be a type"),
        ([], ["x: N * float"], [], "must be an int attr"),
        (["x: int"], ["x: float"], [], "declared twice"),
        (["from: int", "from_: int"], [], [], "both 'from_' in Python"),
        (["name: int", "name_: int"], [], [], "both 'name_' in Python"),
        ([], ["x: float[n]"], ["y: float[m]"], "no input or int attr gives the size 'm'"),
        ([], ["x: float[n]"], ["y: float[...]"], "no input has '...'"),
        ([], ["x: float[2 * n]"], [], "must stand alone in the pattern of some input"),
        (["k: float"], ["x: float[k]"], [], "a size is an int"),
    ],
)
def test_faults_between_specs_show_at_first_use(attrs, inputs, outputs, message):
    op = declare(attrs=attrs, inputs=inputs, outputs=outputs)
    with raises(of.SpecError, "op My", "spec at ", "^", message):
        op()


def test_none_is_not_taken_for_the_name_of_a_size():
    with raises(of.SpecError, "write '_'"):
        declare(inputs=["x: float[None, None]"])


@pytest.mark.parametrize(
    ("role", "typed", "meant"),
    [
        ("input", "Ref(float)[n]", "Ref(float[n])"),
        ("input", "Ref(float)[n]?", "Ref(float[n])?"),
        ("input", "Ref(float?)", "Ref(float)?"),
        ("input", "optional float", "float?"),
        ("input", "Optional[float]", "float?"),
        ("input", "Optional(float[n])", "float[n]?"),
        ("input", "float?[n]", "float[n]?"),
        ("input", "float | None", "float?"),
        ("input", "float = None", "float?"),
        ("input", "float? = None", "float?"),
        ("input", "float[n / 2]", "float[n // 2]"),
        ("attr", "int?", "int = None"),
        ("attr", "int? >= 1", "int >= 1 = None"),
        ("attr", "list(int)?", "list(int) = None"),
        ("attr", "Optional[int] = None", "int = None"),
        ("attr", "optional int", "int = None"),
        ("attr", "int = null", "int = None"),
    ],
)
def test_a_likely_misspelling_gets_the_right_one(role, typed, meant):
    with raises(of.SpecError, f'\nDid you mean "a: {meant}"?'):
        getattr(declare(), role)(f"a: {typed}")()


def test_a_question_mark_after_the_name():
    with raises(of.SpecError, 'Did you mean "a: float[n]?"?'):
        declare().input("a?: float[n]")


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ("abs(n)", "only the functions min and max"),
        ("min(n)", "min takes two sizes"),
        ("max(n, _)", "'_' stands for a whole size"),
        ("_k + 1", "'_k' depends on the data, so it must stand alone in some output"),
        ("k", "or '_k' if outputs share it"),
    ],
)
def test_faulty_sizes(size, message):
    with raises(of.SpecError, message):
        declare(inputs=["x: float[n]"], outputs=[f"y: float[{size}]"])()
