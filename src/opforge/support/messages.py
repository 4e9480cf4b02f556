"""Phrases that error messages share. Each keeps its result short, whatever it is given."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable

_repr = reprlib.Repr()
_repr.maxstring = _repr.maxother = 80
_repr.maxlevel = 2


def brief(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 256:  # repr() refuses huge ints
        return f"an integer of {value.bit_length()} bits"
    return shorten(_repr.repr(value), 120)


def shorten(text: str, limit: int = 80) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def listing(items: Iterable[object], limit: int = 400) -> str:
    return shorten(", ".join(map(str, items)), limit)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def suggest(word: str, candidates: Iterable[str]) -> str:
    """A sentence to append that names the closest candidate, or nothing if none is close."""
    import difflib

    by_lowercase = {name.lower(): name for name in candidates if name != word}
    matches = difflib.get_close_matches(word[:100].lower(), by_lowercase, n=1)
    return f". Did you mean {brief(by_lowercase[matches[0]])}?" if matches else ""


def printable(text: str) -> str:
    """Escape what a terminal would act on, except line breaks."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
