import contextlib
import random
import tracemalloc
from pathlib import Path

import pytest

import opforge as of
from declaring import raises
from graph_files import FLOAT, const, node, placeholder
from opforge.formats.files import summarize

SAMPLES = Path(__file__).parents[1] / "samples"
X = placeholder("x")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("# nothing\n", "holds no nodes"),
        (X[:-4], "truncated"),
        ("nod {}", 'no field named "nod"'),
        ("node { attr { value { func { " + "attr { value { func { " * 2000, "nested too deeply"),
        ('node { op: "NoOp" }', "node number 1 has no name"),
        (X + 'node { name: "a" }', "node number 2 has no op"),
        (X + X, "duplicate name: two nodes are called 'x'"),
        (X + placeholder("y", _opforge_name='s: "x"'), "two nodes are called 'x'"),
        (node("a", "Neg", "b"), "dangling input: node 'a' needs 'b'"),
        (node("a", "NoOp", "^b"), "dangling input: node 'a' needs 'b'"),
        (X + node("a", "Neg", "x:1"), "needs 'x:1', but that node has 1 output"),
        (node("a", "Neg", "a"), "cycle: 'a' -> 'a'"),
        (
            X + node("a", "Neg", "c") + node("b", "Neg", "a") + node("c", "Neg", "x", "^b"),
            "cycle: 'a' -> 'b' -> 'c' -> 'a'",
        ),
        (
            node("m", "Merge", "n") + node("n", "NextIteration", "m"),
            "NextIteration (node 'n') cannot be part of an If or a While: no Enter leads to it",
        ),
        (placeholder("x", _opforge_version="i: 4"), "format version 4"),
        (placeholder("x", "type: DT_FLOAT_REF"), "node 'x', attr 'dtype': unknown type"),
        (placeholder("x", "type: 77"), "unknown type 'number 77'"),
        (placeholder("x", 'placeholder: "T"'), "only a function's body"),
        (const("c", 'tensor_content: "abc"', [2]), "has 3 bytes, but needs 8"),
        (const("c", "float_val: [1, 2]"), "2 values do not fit"),
        (const("c", "int_val: 1"), "keeps its values in float_val"),
        (const("c", "", [-1]), "needs every size"),
        (const("c", "", [-2]), "a size is an int >= 0"),
        (const("c", "", [1] * 65), "at most 64 axes"),
        (const("c", "", [0, 2**62, 2**62]), "node 'c', attr 'value'"),
        (const("c", "", dtype="DT_RESOURCE"), "no arrays of type resource"),
        (const("c", r'tensor_content: "\005ab"', dtype="DT_STRING"), "strings that it announces"),
        (const("c", r'tensor_content: "\000"', [2], "DT_STRING"), "a length for each string"),
    ],
    ids=lambda value: value[:40],
)
def test_the_error_names_the_file_and_the_cause(load, text, message):
    with raises(of.FormatError, "model.pbtxt: ", message):
        load(text)


def test_an_error_does_not_quote_a_long_line_whole(load):
    with raises(of.FormatError, "1:", "nod") as caught:
        load(X.strip() * 500, "nod {}")
    assert len(str(caught.value)) < 600


def test_a_binary_file_with_the_suffix_of_text(tmp_path):
    (tmp_path / "model.pbtxt").write_bytes((SAMPLES / "format1.pb").read_bytes())
    with raises(of.FormatError, "If it is binary, name it .pb"):
        of.load_graph(tmp_path / "model.pbtxt")


def test_a_saved_file_is_refused_wherever_it_is_cut_short(path):
    with of.Graph() as graph:
        -of.placeholder("float32")
    of.save_graph(graph, path)
    content = path.read_bytes()
    for length in range(1, len(content) - 1):
        path.write_bytes(content[:length])
        with raises(of.FormatError, "truncated"):
            of.load_graph(path)


def test_a_damaged_file_gives_no_error_but_ours(tmp_path):
    content, path = (SAMPLES / "format1.pb").read_bytes(), tmp_path / "model.pb"
    generator = random.Random(0)
    for _ in range(300):
        damaged = bytearray(content)
        damaged[generator.randrange(len(content))] = generator.randrange(256)
        path.write_bytes(damaged)
        with contextlib.suppress(of.OpForgeError):
            summarize(path)
        with pytest.raises(of.OpForgeError):  # at best, its custom op is missing
            of.load_graph(path)


@pytest.mark.parametrize(
    "parts",
    [
        [const("c", "float_val: 1", [2**20, 2**20])],
        [const(f"c{index}", "float_val: 1", [2**27]) for index in range(5)],
        [const("c", f'string_val: "{"a" * 3000}"', [2**20], "DT_STRING")],
        [X, *(node(f"u{i}", "Unpack", "x", T=FLOAT, num=f"i: {2**20}") for i in range(3))],
    ],
    ids=["one constant", "many constants", "a repeated string", "outputs"],
)
def test_a_small_file_that_would_expand_is_refused_before_it_does(load, parts):
    load(X, node("y", "Neg", "x"))  # so that imports are not counted
    tracemalloc.start()
    try:
        with raises(of.FormatError, "past the limit of 2147483648", "max_bytes"):
            load(*parts)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_the_limit_can_be_set(load):
    assert len(load(const("c", "", [100]), max_bytes=400)) == 1
    with raises(of.FormatError, "node 'c'", "400 bytes", "limit of 399"):
        load(const("c", "", [100]), max_bytes=399)
