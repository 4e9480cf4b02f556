"""Who may register something again."""

from __future__ import annotations

from opforge.errors import RegistrationError
from opforge.location import Origin


def check_replaceable(what: str, old: Origin, new: Origin, replace: bool) -> None:
    """A module may register something again, as a notebook cell does. Others must say so."""
    if not (replace or old.is_same_module(new)):
        raise RegistrationError(
            f"{what} at {new} was already registered at {old}. Pass replace=True to replace it"
        )
