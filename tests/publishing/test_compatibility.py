import itertools

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import opforge as of
from opforge.binding.matching import match_patterns


def declare(text, name="My"):
    """From "attrs | inputs -> outputs", with ";" between specs."""
    attrs, _, args = text.partition("|")
    inputs, _, outputs = args.partition("->")
    op = of.register_op(name, registry=of.Registry())
    for add, specs in ((op.attr, attrs), (op.input, inputs), (op.output, outputs)):
        for spec in filter(str.strip, specs.split(";")):
            add(spec)
    return op.op_def


def changes(old, new):
    return of.breaking_changes(declare(old), declare(new))


HARMLESS = [
    ("", "fast: bool = false"),
    ("axis: int", "axis: int = -1"),
    ("a: int; b: bool", "b: bool; a: int"),
    ("T: {int8}", "T: numbertype"),
    ("mode: {'up'}", "mode: string"),
    ("k: int >= 3", "k: int > 2"),
    ("k: int > 2", "k: int >= 3"),
    ("k: int >= 3 <= 5", "k: int"),
    ("k: int >= 1 <= 3", "k: {0, 1, 2, 3}"),
    ("k: {1, 2}", "k: int >= 1 <= 2"),
    ("k: {1, 2}", "k: int8"),
    ("k: uint8", "k: int >= 0"),
    ("k: int >= 0", "k: uint64"),
    ("k: int32", "k: int"),
    ("k: int >= 0 <= 100", "k: int8"),
    ("eps: float > 0", "eps: float >= 0"),
    ("eps: float = nan", "eps: float = nan"),
    ("eps: float = 2", "eps: float = 2.0"),
    ("pads: list(int >= 1) >= 2 <= 4", "pads: list(int >= 0) >= 1"),
    ("| x: half", "| renamed: half"),
    ("| x: half -> y: half", "T: type = half | x: T -> y: T"),
    ("| a: half; b: half", "N: int = 2 | parts: N * half"),
    ("| a: half; b: bool", "L: list(type) = [half, bool] | parts: L"),
    ("| x: half", "N: int >= 0 = 0 | more: N * bool; x: half"),
    ("| x: Ref(half) -> y: half", "| x: half -> y: Ref(half)"),
    ("| x: half[n, d]; w: half[d] -> y: half[n]", "| x: half[d, n]; w: half[n] -> y: half[d]"),
    ("| x: half[n, 4] -> y: half[n, 4]", "| x: half[..., d] -> y: half[..., d]"),
    ("| x: half[n]; w: half[n]", "| x: half[...]; w: half[...]"),
    ("| x: half[n, n]", "| x: half[n, m]"),
    ("| x: half[_, _]", "| x: half[n, m]"),
    ("| x: half", "| x: half[...]"),
    ("| x: half[n] -> y: half[n]", "| x: half -> y: half"),
    ("| x: half[n] -> y: half", "| x: half[n] -> y: half[n]"),
    ("| x: half[n] -> y: half[2 * n]", "| x: half[n] -> y: half[n + n]"),
    ("| x: half[4]", "k: int = 4 | x: half[k]"),
    ("k: {3} | x: half[k]", "k: {3} | x: half[3]"),
    ("N: int <= 1 | x: N * half[_]", "N: int <= 1 | x: N * half[n]"),
    ("| a: half[n]; b: half[n]", "N: int = 2 | parts: N * half[n]"),
    ("", "k: int = None"),
    ("k: int", "k: int = None"),
    ("k: int = None", "k: int = None"),
    ("| x: half; w: half", "| x: half?; w: half"),
    ("| x: half?", "| renamed: half?"),
    ("| x: half[n]", "| x: half[n]; a: half[n]?; b: bool[n + 1]?"),
    ("| x: half[n]", "B: type; N: int | x: half[n]; more: N * B[4]?"),
    ("| x: half[n]", "L: list(type) = None | x: half[n]; more: L[4]?"),
    ("| x: half[n]", "N: int = 2 | x: half[n]; more: N * half[4]?"),
    ("| a: half; b: half", "N: int = 2 | parts: N * half?"),
    ("B: type | x: B", "B: type | x: B?"),
    ("B: type = None | x: B?", "B: type | x: B?"),
    ("N: int | x: N * half[n]?", "N: int | x: N * half[m]?"),
    ("| x: half[n]", "n: int = None | x: half[n]"),
    ("| a: half[n]?; b: half[m]? -> y: half[m]", "| c: half[m]?; d: half[n]? -> y: half[n]"),
    ("| x: half[n]; w: half[n + 1]", "| x: half[m - 1]; w: half[m]"),
    ("| x: half[n]; w: half[n + 1]", "| x: half[n]; w: half[_]"),
    ("| x: half[n, m] -> y: half[min(n, m)]", "| x: half[n, m] -> y: half[n + m - max(m, n)]"),
]


@pytest.mark.parametrize(("old", "new"), HARMLESS)
def test_harmless_changes(old, new):
    assert changes(old, new) == []


BREAKING = [
    ("", "k: int", "attr k was added without a default"),
    ("k: int = 1", "", "attr k was removed"),
    ("k: int", "k: float", "attr k changed its type from int to float"),
    ("k: int = 1", "k: int", "attr k lost its default of 1"),
    ("k: int = 0", "k: int = 1", "attr k changed its default from 0 to 1"),
    ("x: float = 0", "x: float = -0.0", "attr x changed its default from 0.0 to -0.0"),
    ("T: {int8, half, bool}", "T: {half}", "attr T no longer allows int8, bool"),
    ("m: list({'a', 'b'})", "m: list({'a', 'c'})", "attr m no longer allows 'b'"),
    ("k: {1, 2}", "k: int >= 2", "attr k no longer allows 1"),
    ("k: {1, 200}", "k: int8", "attr k no longer allows 200"),
    ("k: int = None", "k: int", "attr k lost its default of None"),
    ("k: int = None", "k: int = 0", "attr k changed its default from None to 0"),
    ("k: int = 0", "k: int = None", "attr k changed its default from 0 to None"),
    ("k: int = None", "k: int >= 1 = None", "attr k was narrowed from int to int >= 1"),
    ("B: type | x: B?", "B: type = half | x: B?", "attr B changed its default from None to half"),
    ("", "B: type | x: B? -> y: B", "attr B was added without a default"),
    ("| x: half?", "| x: half", "input x is no longer optional"),
    ("| x: half?", "", "the inputs changed from (x: half?) to ()"),
    ("| a: half?; b: half", "N: int = 2 | parts: N * half?", "input a is no longer optional"),
    (
        "| x: half",
        "N: int = None | x: N * half",
        "input 'x: half' changed to 'x: N * half', where an old node has N = None",
    ),
    ("| x: half", "| x: bool", "input 'x: half' changed to 'x: bool'"),
    ("| x: half", "| x: Ref(half)", "input x became a Ref"),
    ("| -> y: Ref(half)", "| -> y: half", "output y is no longer a Ref"),
    ("| -> y: half", "| -> z: half", "output y was renamed to z"),
    ("| -> y: half", "", "the outputs changed from (y: half) to ()"),
    (
        "| x: half",
        "T: type = bool | x: T",
        "input 'x: half' changed to 'x: T', where an old node has T = bool",
    ),
    (
        "| x: half",
        "N: int = 1000000000000 | x: N * half",
        "the inputs changed from (x: half) to (x: N * half), "
        "where an old node has N = 1000000000000",
    ),
    (
        "N: int; M: int | x: N * half",
        "N: int; M: int >= 1 | x: M * half",
        "input 'x: N * half' changed to 'x: M * half'",
    ),
]


@pytest.mark.parametrize(("old", "new", "message"), BREAKING)
def test_breaking_changes(old, new, message):
    assert message in changes(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("string", "{'a'}"),
        ("type", "numbertype"),
        ("int", "int >= -9223372036854775808"),
        ("int >= 1", "int > 1"),
        ("int", "int <= 9"),
        ("int", "int32"),
        ("int8", "uint8"),
        ("int", "{1, 2}"),
        ("int >= 1 <= 3", "{1, 3}"),
        ("float >= 0", "float > 0"),
        ("float <= 1", "float < 1"),
        ("float", "float <= 1"),
        ("list(float)", "list(float) >= 0"),
        ("list(int) <= 4", "list(int) <= 3"),
        ("list(int >= 0)", "list(int >= 1)"),
    ],
)
def test_narrowed_attrs(old, new):
    assert changes(f"a: {old}", f"a: {new}") == [f"attr a was narrowed from {old} to {new}"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("| x: half", "| x: half[..., d]"),
        ("| x: half[n]", "| x: half[4]"),
        ("| x: half[1000]", "| x: half[1001]"),
        ("| x: half[n, m]", "| x: half[n, n]"),
        ("| x: half[..., d]", "| x: half[n, d]"),
        ("| x: half[n]; w: half[m]", "| x: half[...]; w: half[...]"),
        ("| x: half; w: half", "| x: half[...]; w: half[...]"),
        ("| x: half[..., d]; w: half[..., d]", "| x: half[d, ...]; w: half[d, ...]"),
        ("| x: half[n]", "n: int = 3 | x: half[n]"),
        ("k: int | x: half[n]", "k: int | x: half[k]"),
        ("k: int >= 1000 | x: half[k]", "k: int >= 1000 | x: half[1000]"),
        ("N: int | x: N * half[_]", "N: int | x: N * half[n]"),
        ("L: list(type) | x: L[_]", "L: list(type) | x: L[n]"),
        ("| x: half[n] -> y: half[_]", "| x: half[n] -> y: half[n - 1]"),
        ("| x: half[n]; w: half[m]?", "| x: half[n]; w: half[n]?"),
        ("| x: half[n]; w: half[_]", "| x: half[n]; w: half[n + 1]"),
        ("| x: half[n]; w: half[n + 1]", "| x: half[n]; w: half[n + 2]"),
        ("| x: half[n]; w: half[min(n, 500)]", "| x: half[n]; w: half[min(n, 501)]"),
    ],
)
def test_tightened_patterns(old, new):
    (message,) = changes(old, new)
    assert message.startswith("the shape patterns were tightened: given x")


def test_a_pattern_change_comes_with_an_example():
    assert changes("| x: half[3]; w: half[4]", "| x: half[d]; w: half[d]") == [
        "the shape patterns were tightened: given x [3], w [4], d is 3 in x but 4 in w"
    ]
    assert changes("| x: half[3] -> y: half[3]", "| x: half[n] -> y: half[2 * n]") == [
        "output y changed its shape: given x [3], it was [3] and is now [6]"
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(n + 31) // 32", "(n + 63) // 64"),
        ("n // 64", "n // 128"),
        ("n // 1000 // 1000", "n // 1000 // 2000"),
        ("n % 1000000000000000", "n"),
        ("(n + 99999) // 100000", "(n + 100000) // 100000"),
        ("n // (k + 500)", "n // (k + 501)"),
    ],
)
def test_patterns_that_differ_only_at_large_sizes(old, new):
    (message,) = changes(*(f"k: int >= 1 | x: half[n] -> y: half[{dim}]" for dim in (old, new)))
    assert message.startswith("output y changed its shape")


def test_equal_arithmetic_is_no_change_at_any_size():
    assert changes(*(f"| x: half[n] -> y: half[{d}]" for d in ("n // 64", "n // 8 // 8"))) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("| x: half; w: half", "| x: half; bias: half?; w: half"),
        ("| x: half; w: half?", "| x: half; bias: half?; w: half?"),
        ("| x: half", "| bias: half?; x: half?"),
        ("| a: half?; b: half?", "| b: half?; a: half?"),
        ("| x: half", "| x: half; bias: half?; w: half"),
        ("| x: half", "N: int = 2 | x: N * half?"),
    ],
)
def test_an_optional_input_may_be_added_only_at_the_end(old, new):
    (message,) = changes(old, new)
    assert message.startswith("the inputs changed from")


@pytest.mark.parametrize(
    ("old", "new", "case"),
    [
        ("| x: half[n, 2 * m]; w: half[m]?", "| x: half[n, m]; w: half[m // 2]?", None),
        ("| x: half[n + 1, n + 1]; w: half[n]?", "| x: half[m, m]; w: half[m - 1]?", "no w"),
        ("| x: half[2]; w: half[_]?", "| x: half[n]; w: half[n]?", "in w"),
        ("k: {3} = None | x: half[k]", "k: {3} = None | x: half[3]", "k = None"),
    ],
)
def test_patterns_are_tried_with_and_without_what_is_optional(old, new, case):
    assert [case in message for message in changes(old, new)] == ([] if case is None else [True])


def test_an_attr_that_is_clamped_is_tried_below_zero():
    (message,) = changes(*(f"k: int | -> y: half[{dim}]" for dim in ("max(k, 0)", "k")))
    assert "given k = -" in message


def sharing(sizes):
    a, b = sizes.split(", ", 1)
    return f"| x: half[n, m] -> v: half[{a}]; i: half[{b}]"


@pytest.mark.parametrize(
    ("a", "b", "is_break"),
    [
        ("_k, _k", "_j, _j", False),
        ("_k, _k", "_, _", False),
        ("_k, _k", "_k, _j", False),
        ("_k, _k", "n, n", False),
        ("_k, n", "n, _k", False),
        ("_k, _k + 1", "_k - 1, _k", False),
        ("_k, 2 * _k", "_, 2 * n", False),
        ("_k, _k", "_k, _k + 1", True),
        ("_k, _k", "2 * _j, _j", True),
        ("_k, _k", "n, m", True),
        ("_k, min(_k, 100)", "_k, min(_k, 101)", True),
    ],
)
def test_sizes_that_outputs_share(a, b, is_break):
    for old, new in (a, b), (b, a):
        subjects = [message.partition(":")[0] for message in changes(sharing(old), sharing(new))]
        assert subjects == ["the sizes that outputs share changed"] * is_break


def test_docs_never_count():
    op = of.register_op("My").attr("k: int", doc="A").input("x: half?", doc="B").doc("C")
    documented, bare = op.output("y: half", doc="D").op_def, declare("k: int | x: half? -> y: half")
    assert of.breaking_changes(documented, bare) == of.breaking_changes(bare, documented) == []


def test_every_change_is_reported():
    assert len(changes("a: int; b: int = 1 | x: half[_]", "b: int8 = 2; c: int | x: half[]")) == 5


def test_a_renamed_op():
    assert of.breaking_changes(declare(""), declare("", "New")) == ["op My was renamed to New"]


def test_a_handle_is_refused():
    with pytest.raises(of.ValidationError, match=r"op\.op_def"):
        of.breaking_changes(of.ops.relu, of.ops.relu)


def test_no_standard_op_breaks_itself():
    from opforge_ops import registry

    for op in registry:
        assert of.breaking_changes(of.OpDef.from_dict(op.op_def.to_dict()), op.op_def) == []


SHAPES = [of.Shape(s) for rank in range(4) for s in itertools.product((1, 2, 3), repeat=rank)]
PATTERNS = st.none() | st.lists(st.sampled_from(["...", "_", "n", "m", "1", "2"]), max_size=2)


def accepted(op_def):
    resolved = op_def.resolve({})
    for shapes in itertools.product(SHAPES, repeat=2):
        try:
            match_patterns(resolved, shapes)
        except of.ValidationError:
            continue
        yield shapes


@settings(max_examples=30)
@given(st.lists(PATTERNS, min_size=4, max_size=4))
def test_the_search_agrees_with_trying_every_small_shape(patterns):
    assume(all((dims or []).count("...") < 2 for dims in patterns))
    a, b, c, d = ("" if dims is None else f"[{', '.join(dims)}]" for dims in patterns)
    old, new = declare(f"| x: half{a}; w: half{b}"), declare(f"| x: half{c}; w: half{d}")
    is_tighter = not set(accepted(old)) <= set(accepted(new))
    assert bool(of.breaking_changes(old, new)) == is_tighter
