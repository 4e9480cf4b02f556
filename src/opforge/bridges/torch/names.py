"""The name of an op in PyTorch, which is all that a saved program has to find it by.

So a name follows from the declarations alone, and never from the order in which ops are used.
"""

from __future__ import annotations

import gc
import re
import secrets

from opforge.core.op import Op, live_ops
from opforge.core.registry import DEFAULT
from opforge.plugins import is_standard


def lasting_name(op: Op, label: str) -> str | None:
    """The name that the op has in every process. None if it could as well be another op's."""
    root = root_of(op)
    home = _home(root)

    def is_shared() -> bool:
        return any(_home(other) == home for other in _namesakes(root))

    # A cell that is run again may make a new registry too, and leave the old one as garbage.
    if root.origin.is_top_level and is_shared():
        gc.collect()
    if not is_current(root) or is_shared():
        return None
    return plain_name(op, label) + (f"__in_{_escaped(home)}" if home else "")


def short_name(op: Op, label: str) -> str | None:
    """The name without its home, which the programs of release 0.1 hold. None if it is shared."""
    is_shared = not all(is_standard(other.origin) for other in _namesakes(root_of(op)))
    return None if is_shared else plain_name(op, label)


def temporary_name(op_name: str) -> str:
    """A name that no other process has, so that a program that holds it does not load there."""
    return f"{_identifier(op_name)}__temporary_{secrets.token_hex(6)}"


def is_current(op: Op) -> bool:
    """Whether the op has not been declared again."""
    root = root_of(op)
    return root._registry is None or root._registry._holds(root)


def root_of(op: Op) -> Op:
    """The op itself, or the one whose gradient it computes."""
    return root_of(op.parent) if op.parent else op


def _home(op: Op) -> str:
    """What tells the op from those of its name in other registries."""
    if op._registry is None:
        return "no registry"
    if op._registry is DEFAULT or not op.origin.is_importable:
        return ""
    return "standard" if is_standard(op.origin) else str(op.origin.importer)


def _namesakes(op: Op) -> list[Op]:
    name = _identifier(op.name)
    alike = (other for other in live_ops() if _identifier(other.name) == name)
    return [other for other in alike if other is not op and not other.parent and is_current(other)]


def plain_name(op: Op, label: str) -> str:
    return _identifier(op.name) + (f"__{_escaped(label)}" if label else "")


def _identifier(op_name: str) -> str:
    return op_name.replace(">", "_").lstrip("_")


def _escaped(text: str) -> str:
    return re.sub("[^A-Za-z0-9]", lambda match: f"_x{ord(match[0]):x}_", text)
