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
_LONE_SLASH = re.compile(r"(?<!/)/(?!/)(?=.*\])")
_PATTERN_AFTER_REF = re.compile(r"(Ref\s*\([^()]*)\)\s*(\[.*\])")


def respelt(text: str, is_attr: bool) -> str:
    """What the author of a faulty spec may have meant. It need not be valid either."""
    if len(text) > _LONGEST:
        return text
    name, _, type_ = map(str.strip, text.partition(":"))
    if name.endswith("?"):
        return respelt(f"{name.rstrip('?')}: {type_}", is_attr).rstrip("?") + _mark(is_attr)
    plain = _NONE_AS_DEFAULT.sub("", type_)
    for spelling in _OPTIONAL:
        if match := re.fullmatch(spelling, plain, re.IGNORECASE):
            plain = match[1]
    plain = plain.replace("?", "").strip()
    mark = "" if plain == type_ else _mark(is_attr)
    meant = _PATTERN_AFTER_REF.sub(r"\1\2)", _LONE_SLASH.sub("//", plain)) + mark
    return text if meant == type_ else f"{name}: {meant}"


def _mark(is_attr: bool) -> str:
    return " = None" if is_attr else "?"
