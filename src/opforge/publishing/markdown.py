"""Markdown in which users' text stays text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from opforge.support.messages import printable

_CODE_SPAN = re.compile(r"(?<!`)(``?)([^`]+)\1(?!`)")
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$#]|(?<![^\W_])_|_(?![^\W_])")
_LIST_OR_RULE = re.compile(r"^(\d*)((?<=\d)[.)](?!\S)|(?<!\d)[-+=])")
_BULLET = re.compile(r"^[-*] +(?=\S)", re.MULTILINE)
_BLOCK = re.compile(
    r"""
      ^```(?P<language>\w*)\n (?P<fenced>(?:(?!```).*\n)*) ```$
    | ^(?P<doctest>[ ]*>>>.*(?:\n.+)*)
    | ^(?P<indented>[ ]{2,}.+(?:\n[ ].+)*)
    | ^(?P<prose>.+(?:\n(?![ ]*>>>|```).+)*)
    """,
    re.MULTILINE | re.VERBOSE,
)


def document(doc: str) -> Iterator[str]:
    """The blocks of a docstring. Only its code, examples and bullets are taken as markup."""
    lines = (line.rstrip() for line in doc.expandtabs(4).split("\n"))
    for block in _BLOCK.finditer("\n".join(lines)):
        match block.lastgroup:
            case "fenced":
                yield code_block(block["fenced"].removesuffix("\n"), block["language"])
            case "doctest":
                yield code_block(textwrap.dedent(block[0]), "python")
            case "indented":
                yield code_block(textwrap.dedent(block[0]))
            case _:
                lead, *bullets = map(text, _BULLET.split(block[0]))
                yield "\n".join(filter(None, [lead, *(f"- {bullet}" for bullet in bullets)]))


def text(prose: str) -> str:
    """One line, with everything escaped but its code spans."""
    parts = _CODE_SPAN.split(printable(" ".join(prose.split())))
    pieces = [_escape(parts[0])]
    for content, after in zip(parts[2::3], parts[3::3], strict=True):
        pieces += [code(content), _escape(after)]
    return _LIST_OR_RULE.sub(r"\1\\\2", "".join(pieces))


def code(content: str) -> str:
    fence = _fence(content, 1)
    is_padded = content.strip(" ") and (content[0] in "` " or content[-1] in "` ")
    return f"{fence} {content} {fence}" if is_padded else f"{fence}{content}{fence}"


def code_block(content: str, language: str = "") -> str:
    fence = _fence(content, 3)
    return f"{fence}{language}\n{printable(content)}\n{fence}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The cells are Markdown already. In a table, a pipe needs an escape even inside code."""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def _escape(prose: str) -> str:
    # A pipe becomes an entity, which `table` need not tell from a pipe inside code.
    return _MARKUP.sub(lambda mark: "&#124;" if mark[0] == "|" else "\\" + mark[0], prose)


def _fence(content: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])
