"""Pages are judged by what a Markdown parser makes of them."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import opforge as of
from opforge.publishing import markdown
from opforge.publishing.reference import reference_page

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def page(*ops):
    return PARSER.parse(reference_page("my_ops", ops))


def shown(inline):
    """The text that a reader sees, which must have no markup but code."""
    assert {child.type for child in inline.children} <= {"text", "code_inline"}
    return "".join(child.content for child in inline.children)


def inside(tokens, tag):
    return [tokens[i + 1] for i, token in enumerate(tokens) if token.type == f"{tag}_open"]


def fences(tokens):
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def test_a_page():
    op = (
        of.register_op("Ns>Scale")
        .attr("T: {half, float}")
        .attr("by: float > 0 = 2")
        .input("x: T[...]")
        .input("mask: bool")
        .output("y: T[...]")
        .doc("Scales `x`\nby a factor.\n\n>>> 1 + 1\n2")
        .batched()
        .not_differentiable("mask")
        .deprecated("Use Mul.")
    )
    op.gradient(lambda ctx, dy: (dy, None))
    assert reference_page("my_ops", [op]).split("\n\n") == [
        "# Ops of my_ops",
        "Generated from the declarations by `opforge docs`.",
        "| Op | Summary |\n| --- | --- |\n| [Ns\\>Scale](#nsscale) | Scales `x` by a factor. |",
        "## Ns\\>Scale",
        "```python\nns.scale(x, mask, by=2.0, *, T=None, name=None)\n```",
        "**Deprecated.** Use Mul.",
        "Scales `x` by a factor.",
        "```python\n>>> 1 + 1\n2\n```",
        "| Role | Name | Type | Default |\n"
        "| --- | --- | --- | --- |\n"
        "| input | `x` | `T[...]` |  |\n"
        "| input | `mask` | `bool` |  |\n"
        "| attr | `by` | `float > 0` | `2.0` |\n"
        "| attr, inferred | `T` | `{half, float}` |  |\n"
        "| output | `y` | `T[...]` |  |",
        "Properties: batched, differentiable (except in `mask`).",
        "Derivatives: reverse mode and forward mode; saves every input and output.\n",
    ]


@pytest.mark.parametrize(
    "doc",
    [
        "<script>alert(\"a\")</script> &amp; 'b' <!--",
        r"a | b \| c \\ d\ ",
        "# Not a heading",
        "1. *not* a __list__, [link](x), ![image](x) or ~~deletion~~",
        "---",
        "> no quote",
        "```unclosed",
        "[label]: x",
    ],
)
def test_doc_text_stays_text_in_the_index_and_the_body(doc):
    tokens = page(of.register_op("My").doc(doc))
    assert shown(inside(tokens, "td")[1]) == shown(inside(tokens, "paragraph")[-1]) == doc.strip()


def test_optional_arguments_and_their_docs():
    op = of.register_op("My").attr("k: int >= 1 = None", doc="At most `k`.")
    op.input("bias: float[n]?", doc="Added\nlast.").input("x: float").output("y: float", doc="Sum.")
    assert reference_page("m", [op]).split("\n\n")[-2:] == [
        "```python\nmy(bias=None, x=<required>, k=None, *, name=None)\n```",
        "| Role | Name | Type | Default | Description |\n"
        "| --- | --- | --- | --- | --- |\n"
        "| input, optional | `bias` | `float[n]?` | `None` | Added last. |\n"
        "| input | `x` | `float` |  |  |\n"
        "| attr, optional | `k` | `int >= 1` | `None` | At most `k`. |\n"
        "| output | `y` | `float` |  | Sum. |\n",
    ]


def test_the_doc_of_an_argument_stays_text_in_its_cell():
    doc = "a | `b|c` <i>&amp;</i>\n\n# ``` \x1b[2J \\"
    cells = inside(page(of.register_op("My").input("x: float", doc=doc)), "td")[2:]
    assert [*map(shown, cells)][3:] == ["", "a | b|c <i>&amp;</i> # ``` \\x1b[2J \\"]


def test_control_characters_are_escaped():
    text = reference_page("m", [of.register_op("My").doc("\x1b[2J\ud800\n\n>>> \x07")])
    assert all(line.isprintable() for line in text.split("\n"))


def test_values_stay_text_in_tables():
    op = of.register_op("My").attr(r"""mode: {'a|b', '`\\|', '<b>\n"'} = '`\\|'""")
    cells = [shown(cell) for cell in inside(page(op), "td")[2:]]
    assert cells == ["attr", "mode", r"""{'a|b', '`\\|', '<b>\n"'}""", r"'`\\|'"]


def test_code_examples_and_bullets_are_kept():
    doc = """Gives `a | <b>`.
    >>> print("```")
    ```

    Modes:
    - up, or
      <down>
    * left

        x * y

    ```c
    int *a;

    int *b;
    ```
    """
    tokens = page(of.register_op("My").doc(doc))
    assert shown(inside(tokens, "td")[1]) == "Gives a | <b>."
    assert [shown(item) for item in inside(tokens, "paragraph")[1:]] == [
        "Gives a | <b>.",
        "Modes:",
        "up, or <down>",
        "left",
    ]
    assert fences(tokens)[1:] == [
        ("python", '>>> print("```")\n```\n'),
        ("", "x * y\n"),
        ("c", "int *a;\n\nint *b;\n"),
    ]


def test_ops_that_share_an_anchor_get_their_own():
    text = reference_page("m", [of.register_op("A>B"), of.register_op("AB")])
    assert "(#ab) " in text
    assert "[AB](#ab-1) " in text


TRICKY = st.lists(
    st.sampled_from([*"\\`*_[]()<>&|~#!-+=.:1a \n", "```", ">>>", "\n\n", "&lt;"]), max_size=14
).map("".join)


@settings(max_examples=500)
@given(TRICKY.filter(str.strip))
def test_any_text_is_shown_as_it_is(prose):
    (paragraph,) = inside(PARSER.parse(markdown.text(prose)), "paragraph")
    (cell,) = inside(PARSER.parse(markdown.table(["h"], [[markdown.text(prose)]])), "td")
    assert shown(cell) == shown(paragraph)
    assert shown(cell).replace("`", "") == " ".join(prose.split()).replace("`", "")


@settings(max_examples=300)
@given(TRICKY)
def test_no_doc_disturbs_the_rest_of_the_page(doc):
    tokens = page(of.register_op("My", registry=of.Registry()).doc(doc).stateful())
    assert [shown(heading) for heading in inside(tokens, "heading")] == ["Ops of my_ops", "My"]
    assert [*map(shown, inside(tokens, "paragraph"))][-1] == "Properties: stateful."
    assert len(inside(tokens, "td")) == 2
    assert not {token.type for token in tokens} & {"html_block", "hr", "blockquote_open"}


def test_the_reference_of_the_standard_ops_is_current():
    command = [sys.executable, "-m", "opforge", "docs", "opforge_ops"]
    generated = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    saved = (Path(__file__).parents[2] / "docs" / "ops.md").read_text(encoding="utf-8")
    is_current = saved == generated  # pytest would take minutes to compare the two
    assert is_current, "docs/ops.md is out of date; run `make docs`"
