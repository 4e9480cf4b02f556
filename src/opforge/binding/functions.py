"""Kernels, shape functions, checks and gradients take their inputs, then the attrs they name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from inspect import Parameter
from typing import Any

from opforge.defs.naming import parameter_name
from opforge.defs.op_def import OpDef
from opforge.errors import RegistrationError
from opforge.support.messages import brief, listing, plural, suggest

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def attr_keywords(op_def: OpDef) -> list[str]:
    return [parameter_name(attr.name) for attr in op_def.attrs]


def as_keywords(attrs: Mapping[str, Any], keywords: Collection[str]) -> dict[str, Any]:
    """Those of the attrs that `keywords` names, under their Python names."""
    spelt = {parameter_name(name): value for name, value in attrs.items()}
    return {keyword: value for keyword, value in spelt.items() if keyword in keywords}


def takes_only(function: Callable[..., Any], keywords: Collection[str]) -> bool:
    """Whether a function has no place for an argument other than these keywords."""
    parameters = _parameters(function)
    return parameters is not None and not any(
        p.kind is p.VAR_POSITIONAL or (p.kind in _POSITIONAL and p.name not in keywords)
        for p in parameters
    )


def has_signature(function: Callable[..., Any]) -> bool:
    return _parameters(function) is not None


def names_nothing(function: Callable[..., Any]) -> bool:
    """As a function in C does, or one that only passes on its `*args` and `**kwargs`."""
    kinds = [p.kind for p in _parameters(function) or ()]
    return kinds == [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD] or not has_signature(function)


def keywords_taken(
    function: Callable[..., Any],
    positionals: Sequence[str],
    offered: Collection[str],
    on_request: Collection[str] = (),
) -> tuple[str, ...]:
    """The keywords that `function` takes after `positionals`.

    It gets one `on_request` only by naming it, and not through `**kwargs`.
    """
    parameters = _parameters(function)
    if parameters is None:
        return ()
    leading = [p.name for p in parameters if p.kind in _POSITIONAL][: len(positionals)]
    takes_any_number = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    # An attr's name in an input's place most likely means that the input was forgotten.
    places = [name for name in leading if name in positionals or name not in offered]
    if len(places) < len(leading if takes_any_number else positionals):
        raise RegistrationError(
            f"{name_of(function)}() must take {plural(len(positionals), 'argument')} "
            f"({listing(positionals)}) before any attrs, but takes {len(places)}"
        )
    if leading != list(positionals) and sorted(leading) == sorted(positionals):
        raise RegistrationError(
            f"{name_of(function)}() takes {listing(leading)}, "
            f"but they are passed in the order {listing(positionals)}"
        )
    known, taken = [*offered, *on_request], []
    for parameter in parameters:
        if parameter.kind is Parameter.VAR_KEYWORD:
            taken += [keyword for keyword in offered if keyword not in leading]
        elif parameter.name in leading or parameter.kind is Parameter.VAR_POSITIONAL:
            continue
        elif parameter.name in known and parameter.kind is not Parameter.POSITIONAL_ONLY:
            taken.append(parameter.name)
        elif parameter.default is Parameter.empty:
            hint = suggest(parameter.name, known) or f". It may take: {listing(known) or 'none'}"
            if parameter.name == "xp":
                hint = ". A kernel gets that with library='array_api'"
            raise RegistrationError(
                f"{name_of(function)}() takes {parameter.name!r}, which is not an attr{hint}"
            )
    return tuple(dict.fromkeys(taken))


def _parameters(function: Callable[..., Any]) -> list[Parameter] | None:
    if not callable(function):
        raise RegistrationError(f"expected a function, not {brief(function)}")
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # written in C, with no signature to read
        return None
