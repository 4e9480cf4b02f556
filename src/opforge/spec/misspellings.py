"""Spellings from other languages, and how a spec says the same."""

from __future__ import annotations

import re

_LONGEST = 200
"""A longer spec would make a poor hint."""

_OPTIONAL = (
    r"optional\s*\[(.+)\]",
    r"optional\s*\((.+)\)",
    r"optional\s*<(.+)>",
    r"optional\s+(.+)",
    r"(.+?),?\s+optional",
    r"(.+?)\s*\|\s*none",
    r"none\s*\|\s*(.+)",
    r"\?\s*(.+)",
)
_NONE_AS_DEFAULT = re.compile(r"\s*=\s*(none|null|nil|nullopt)$", re.IGNORECASE)
_PATTERN_AFTER_REF = re.compile(r"(Ref\s*\([^()]*)\)\s*(\[.*\])")


def respelt(text: str, is_attr: bool) -> str:
    """What the author of a faulty spec may have meant. It need not be valid either."""
    if len(text) > _LONGEST:
        return text
    name, _, type_ = map(str.strip, text.partition(":"))
    plain = _NONE_AS_DEFAULT.sub("", type_)
    for spelling in _OPTIONAL:
        if match := re.fullmatch(spelling, plain, re.IGNORECASE):
            plain = match[1]
    plain = plain.replace("?", "").strip()
    mark = "" if plain == type_ else " = None" if is_attr else "?"
    meant = _PATTERN_AFTER_REF.sub(r"\1\2)", plain) + mark
    return text if meant == type_ else f"{name}: {meant}"
