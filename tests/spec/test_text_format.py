"""Defaults that are messages, against protobuf's own parser."""

import pytest
from google.protobuf import text_format
from tensorboard.compat.proto.attr_value_pb2 import AttrValue

import opforge as of
from declaring import declare, raises
from opforge.defs.values import fingerprint
from opforge.formats.graphdef.values import read_value
from opforge.spec import parse_attr


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("shape", "{ dim [{ size: 4 }] }"),
        ("shape", "{ dim [{ size: 4 }, <size: -1>] dim: [{}]; dim { size: 0x10 }, }"),
        ("shape", "<dim <size: 2>dim: <>>"),
        ("shape", "{ dim { size: 2 name: 'batch' } # a note }\n }"),
        ("shape", "{ unknown_rank: t }"),
        ("tensor", "{ dtype: DT_FLOAT tensor_shape { dim [{ size: 3 }] } float_val: [1f, .5f] }"),
        ("tensor", "{ dtype: DT_DOUBLE tensor_shape <dim <size: 2>> double_val: [-inf, 1e3f] }"),
        ("tensor", "{ dtype: DT_BOOL tensor_shape { dim { size: 3 } } bool_val: [f, True, 0] }"),
        ("tensor", r"{ dtype: DT_INT16 tensor_content: '\001' '\x02' }"),
        ("func", r"""{ name: 'caf\303' "\251 #" }"""),
        ("func", "{ name: 'f' attr [{ key: 'a' value { i: 1 } }, { key: 'b' value <b: t> }] }"),
        ("func", "{ name: 'f' attr { key: 'a' value { list { shape [{}, { dim {} }] } } } }"),
        ("func", "{ name: 'f' attr { key: 'a' value { list { s: ['a' 'b', 'c'] s: 'd' } } } }"),
        ("func", "{ name: 'f' attr { key: 'a' value { list { func [{ name: 'g' }] } } } }"),
    ],
)
def test_a_message_means_what_it_means_to_protobuf(kind, text):
    expected = read_value(text_format.Parse(f"{kind} {text}", AttrValue()))
    attr = parse_attr(f"a: {kind} = {text}")
    assert fingerprint(attr.default) == fingerprint(expected)
    listed = parse_attr(f"a: list({kind}) > 0 < 3 = [{text}]")
    assert fingerprint(listed.default) == fingerprint([expected])
    assert parse_attr(str(attr)) == attr


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("shape", "{ dim [4] }"),
        ("shape", "{ dim [{ size: 4 } { size: 4 }] }"),
        ("shape", "{ dim { size [4] } }"),
        ("shape", "{ dim { size: 4 > }"),
        ("shape", "{ dim { name: 1 } }"),
        ("shape", "{ dim { size: 1f } }"),
        ("tensor", "{ dtype: DT_INT32 tensor_shape [{}] }"),
        ("tensor", "{ dtype: DT_FLOAT float_val: 1.5d }"),
        ("func", "{ name ['f'] }"),
    ],
)
def test_what_protobuf_refuses_is_refused(kind, text):
    with pytest.raises(text_format.ParseError):
        text_format.Parse(f"{kind} {text}", AttrValue())
    with raises(of.SpecError, "op My"):
        declare(attrs=[f"a: {kind} = {text}"])


def test_no_dims_may_be_listed():
    assert parse_attr("a: shape = { dim [] }").default == of.Shape([])


@pytest.mark.parametrize("bounds", ["", "> 0 " * 2000], ids=["plain", "after bounds"])
def test_angle_brackets_count_as_nesting(bounds):
    with raises(of.SpecError, "at most 32 deep"):
        declare(attrs=[f"a: list(shape) {bounds} = [{'<dim ' * 2000}"])
