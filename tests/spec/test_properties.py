import json
import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opforge as of
from opforge.data import dtypes
from opforge.defs.arg_def import ArgDef
from opforge.defs.attr_def import AttrDef
from opforge.defs.bounds import Bound, Bounds
from opforge.defs.patterns import OPERATORS, Arithmetic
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
    return AttrDef(draw(names), kind, is_list, default=draw(st.none() | elements), **fields)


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
)

WORDS = """a T : = { } [ ] ( ) < > >= <= , ; * + - // % ... _ list Ref int float bool string type
shape tensor func int32 numbertype DT_HALF dtype tensor_shape dim size int_val half_val
string_val name attr tensor_content unknown_rank true nan -inf 0 1 -1 1.5 1e999 0x1f
99999999999999999999 'x' '\\777' ' "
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
