"""Runs the grammar, and turns what it refuses into faults that a person can act on."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from opforge.errors import ValidationError
from opforge.spec.faults import SpecFault
from opforge.support.messages import brief

if TYPE_CHECKING:
    from lark import Lark, Token

MAX_SPEC_BYTES = 64 * 1024
MAX_DEPTH = 32

_TERMINALS = {
    "NAME": "a name",
    "NUMBER": "a number",
    "DIGITS": "a number",
    "STRING": "a quoted string",
    "$END": "the end of the spec",
}
_HINTS = {
    **dict.fromkeys("'\"", "this string is never closed"),
    **dict.fromkeys("`\u2018\u2019\u201c\u201d", "strings take straight quotes, ' or \""),
    "\u2265": "write this as '>='",
    "\u2264": "write this as '<='",
    "\u2026": "write this as three dots",
}


class Syntax(NamedTuple):
    """A rule of the grammar with its children, or a terminal with its text."""

    kind: str
    start: int
    end: int
    text: str = ""
    children: tuple[Any, ...] = ()

    @property
    def items(self) -> tuple[Syntax, ...]:
        """What stands between the brackets."""
        return self.children[1:-1]

    def fault(self, problem: str) -> SpecFault:
        return SpecFault(problem, self.start, self.end)

    def expect(self, description: str, *kinds: str) -> None:
        if self.kind not in kinds:
            raise self.fault(f"expected {description}")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report an invalid value as a fault in this part of the spec."""
        try:
            yield
        except ValidationError as error:
            raise self.fault(str(error)) from None


def check_size(text: object) -> None:
    if not isinstance(text, str):
        raise SpecFault(f"a spec is a string, not {brief(text)}")
    if len(text) > MAX_SPEC_BYTES or len(text.encode(errors="replace")) > MAX_SPEC_BYTES:
        raise SpecFault(f"a spec may be at most {MAX_SPEC_BYTES >> 10} KiB long")


def parse(text: str, start: str) -> Syntax:
    from lark import UnexpectedCharacters, UnexpectedToken

    parser = _parser().parse_interactive(text, start)
    try:
        depth = 0
        for token in parser.iter_parse():
            depth += (token in ("(", "[", "{", "<")) - (token in (")", "]", "}", ">"))
            depth *= token != "="  # the '<' or '>' of a bound before it was no bracket
            if depth > MAX_DEPTH:
                raise _too_deep(token)
        tree = parser.feed_eof()
    except UnexpectedCharacters as error:
        position = error.pos_in_stream or 0
        found = Syntax("", position, position + 1, error.char)
    except UnexpectedToken as error:
        is_end = error.token.type == "$END"
        found = Syntax("", len(text), len(text)) if is_end else _leaf(error.token)
    else:
        return _node(tree)
    raise found.fault(_HINTS.get(found.text) or _unexpected(found.text, parser.accepts()))


@functools.cache
def _parser() -> Lark:
    # Importing lark and building the tables would double the time of `import opforge`.
    from lark import Lark

    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", start=["attr", "arg"])


def _leaf(token: Token) -> Syntax:
    return Syntax(token.type, token.start_pos or 0, token.end_pos or 0, token.value)


def _node(tree: Any, operators: int = 0) -> Syntax:
    """Transform lark's tree. A chain of arithmetic nests without brackets, so count that too."""
    if isinstance(tree, str):
        return _leaf(tree)  # type: ignore[arg-type]
    if tree.data == "arithmetic":
        operators += 1
        if operators > MAX_DEPTH:
            raise _too_deep(tree.children[1])
    children = tuple([child and _node(child, operators) for child in tree.children])
    present = [child for child in children if child]
    return Syntax(str(tree.data), present[0].start, present[-1].end, "", children)


def _too_deep(token: Token) -> SpecFault:
    return _leaf(token).fault(f"a spec may nest at most {MAX_DEPTH} deep")


def _unexpected(text: str, acceptable: set[str]) -> str:
    options = sorted(
        {
            _TERMINALS.get(name) or repr(_parser().get_terminal(name).pattern.value)
            for name in acceptable
        }
    )
    expected = " or ".join(filter(None, [", ".join(options[:-1]), options[-1]]))
    return f"unexpected {brief(text) if text else 'end of the spec'}; expected {expected}"
