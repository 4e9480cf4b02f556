"""A fault in a spec, and how it is shown."""

from __future__ import annotations

import re
import unicodedata

from opforge.errors import SpecError

_CONTEXT = 50  # characters shown on either side of the caret


class SpecFault(SpecError):
    """What is wrong with `text[start:end]`, before it is known whose spec that is."""

    def __init__(self, problem: str, start: int = 0, end: int = 0) -> None:
        super().__init__(problem)
        self.start, self.end = start, end

    @staticmethod
    def at_word(problem: str, text: str, word: str | None) -> SpecFault:
        """Point at the first `word` after the spec's name, or with None at that name."""
        if word is None:
            found = re.search(r"\w+", text)
        else:
            pattern = rf"\b{word}\b" if word.isidentifier() else re.escape(word)
            found = re.compile(pattern).search(text, text.index(":"))
        return SpecFault(problem, *(found.span() if found else (0, len(text))))

    def explain(self, heading: str, text: str, correction: str | None = None) -> SpecError:
        """The error for users, with a caret under the fault."""
        start = min(self.start, len(text.rstrip()))
        before = text[:start].rpartition("\n")[2]
        rest = text[start:].partition("\n")[0]
        if len(before) > _CONTEXT:
            before = "..." + before[-_CONTEXT:]
        if len(rest) > 2 * _CONTEXT:
            rest = rest[: 2 * _CONTEXT] + "..."
        before, rest = _visible(before), _visible(rest)
        carets = "^" * max(1, _width(rest[: self.end - start]))
        line = (before + rest).rstrip()
        problem = f'{self}\nDid you mean "{correction}"?' if correction else self
        return SpecError(f"{heading}\n    {line}\n    {' ' * _width(before)}{carets}\n{problem}")


def _visible(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )
