import json
import pickle
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opforge as of
from opforge.data import dtypes
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bound, Bounds
from opforge.defs.patterns import OPERATORS, Arithmetic, evaluate, names_in
from opforge.defs.values import Func, convert, to_text
from opforge.spec import parse_arg, parse_attr

names = st.sampled_from(["a", "in", "list", "int", "true", "x_1", "type"])
types = st.sampled_from(dtypes.ALL)
floats = st.floats(allow_nan=False)
numeric = st.sampled_from(["?", "i1", "u8", "i8", "f2", "f4", "f8", "c8"])
VALUES = {
    "string": st.text(max_size=5) | st.binary(max_size=5).map(to_text),
    "int": st.integers(-(2**63), 2**63 - 1),
    "float": floats | st.just(float("nan")),
    "bool": st.booleans(),
    "type": types,
    "shape": (st.none() | st.lists(st.none() | st.integers(0, 9), max_size=3)).map(of.Shape),
    "tensor": hnp.arrays(numeric, hnp.array_shapes(min_dims=0, min_side=0, max_side=2)).map(
        lambda array: convert("tensor", np.nan_to_num(array), "it")
    ),
}
VALUES["func"] = st.builds(
    lambda name, attrs: Func(name, tuple(sorted(attrs.items()))),
    st.text(max_size=3),
    st.dictionaries(names, st.one_of(*VALUES.values()), max_size=2),
)


@st.composite
def attr_defs(draw):
    kind, is_list = draw(st.sampled_from(list(VALUES))), draw(st.booleans())
    elements, fields = VALUES[kind], {}
    if kind in ("string", "int", "type") and draw(st.booleans()):
        fields["allowed"] = tuple(draw(st.lists(elements, min_size=1, max_size=3, unique=True)))
        elements = st.sampled_from(fields["allowed"])
    elif kind in ("int", "float") and draw(st.booleans()):
        limits = floats if kind == "float" else elements
        low, middle, high = sorted(draw(st.lists(limits, min_size=3, max_size=3, unique=True)))
        lower = draw(st.sampled_from([None, Bound(">", low), Bound(">=", low)]))
        upper = draw(st.sampled_from([None, Bound("<", high), Bound("<=", high)]))
        fields["bounds"], elements = Bounds(lower, upper), st.just(middle)
    if is_list:
        least = draw(st.integers(0, 2))
        fields["length"] = Bounds(Bound(">=", least) if least else None)
        elements = st.lists(elements, min_size=least, max_size=3).map(tuple)
    default = draw(st.none() | elements)
    fields["is_optional"] = default is None and draw(st.booleans())
    return AttrDef(draw(names), kind, is_list, default=default, **fields)


sizes = st.recursive(
    st.integers(0, 99) | names,
    lambda inner: st.builds(Arithmetic, inner, st.sampled_from(list(OPERATORS)), inner),
    max_leaves=5,
)
patterns = st.builds(
    lambda before, batch, after: (*before, *batch, *after),
    st.lists(sizes | st.just("_"), max_size=2),
    st.sampled_from([(), ("...",)]),
    st.lists(sizes, max_size=2),
)
arg_defs = st.builds(
    ArgDef,
    names,
    types | st.just("T"),
    st.none() | st.just("N"),
    st.booleans(),
    st.none() | patterns,
    is_optional=st.booleans(),
)

WORDS = """a T : = { } [ ] ( ) < > >= <= , ; * + - // % ... _ list Ref int float bool string type
shape tensor func int32 numbertype DT_HALF dtype tensor_shape dim size int_val half_val
string_val name attr tensor_content unknown_rank true nan -inf 0 1 -1 1.5 1e999 0x1f
99999999999999999999 ? None min max _k optional Optional | 'x' '\\777' ' "
"""
STARTS = ["", "a:", "a: int", "a: list(float) =", "a: shape = {", "a: tensor = { dtype:", "a: T["]
near_specs = st.builds(
    lambda start, words: " ".join([start, *words]),
    st.sampled_from(STARTS),
    st.lists(st.sampled_from(WORDS.split()), max_size=8),
)


@st.composite
def damaged_specs(draw):
    text = str(draw(attr_defs() | arg_defs))
    cut = draw(st.integers(0, len(text)))
    insertion = draw(st.sampled_from(["", *WORDS.split()]))
    return text[:cut] + insertion + text[cut + draw(st.integers(0, 3)) :]


@settings(max_examples=300)
@given(attr_defs())
def test_attrs_survive_printing_json_and_pickle(attr):
    assert parse_attr(str(attr)) == attr
    op_def = of.OpDef("My", (attr,))
    assert of.OpDef.from_dict(json.loads(json.dumps(op_def.to_dict()))) == op_def
    assert pickle.loads(pickle.dumps(op_def)) == op_def


@given(arg_defs)
def test_args_survive_printing(arg):
    assert parse_arg(str(arg)) == arg


@given(patterns, st.booleans(), st.text(max_size=5))
def test_args_survive_json_and_pickle(pattern, is_optional, doc):
    sizes = ArgDef(
        "sizes", dtypes.FLOAT32, pattern=("...", *sorted(set(names_in(*pattern)) - {"..."}))
    )
    arg = ArgDef("x", dtypes.FLOAT32, pattern=pattern, is_optional=is_optional, doc=doc)
    output = ArgDef(
        "y", dtypes.FLOAT32, pattern=(*pattern, "_k", Arithmetic("_k", "+", 1)), doc=doc
    )
    op_def = of.OpDef("My", (), (arg, sizes), (output,))
    assert of.OpDef.from_dict(json.loads(json.dumps(op_def.to_dict()))) == op_def
    assert pickle.loads(pickle.dumps(op_def)) == op_def


@given(sizes, st.data())
def test_a_size_has_the_value_that_python_gives_its_text(size, data):
    text = re.sub(r"\b(?!min|max)[a-z]\w*", r"n_\g<0>", str(size))
    values = {name: data.draw(st.integers(0, 9)) for name in names_in(size)}
    try:
        expected = eval(text, {f"n_{name}": value for name, value in values.items()})
    except ZeroDivisionError:
        with pytest.raises(of.ValidationError, match="divides by zero"):
            evaluate(size, values)
    else:
        assert evaluate(size, values) == expected


@settings(max_examples=600)
@given(st.text() | near_specs | damaged_specs(), st.sampled_from(["attr", "input", "output"]))
def test_any_text_gives_a_record_or_a_spec_error(text, role):
    op = of.register_op("My", registry=of.Registry())
    try:
        outcome = getattr(op, role)(text).op_def
    except of.SpecError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert outcome.startswith("op My")
        assert len(outcome) < 1000
    else:
        assert len(getattr(outcome, role + "s")) == 1
