"""A residual that is a Handle passes from op to op as a *ticket*: a number that stands for it.

So every framework can carry it, as it would any tensor. The Handle lives as long as that array.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import numpy as np

from opforge.data.arrays import Array
from opforge.data.dtypes import FLOAT32
from opforge.data.handles import Handle
from opforge.errors import ValidationError
from opforge.support.messages import brief

DTYPE = FLOAT32
"""A float, so that autodiff sees it depend on the op's inputs, as what it stands for does."""

_handles: dict[float, Handle[Any]] = {}
_serials = itertools.count()


def issue(handle: object) -> Array:
    if not isinstance(handle, Handle):
        raise ValidationError(
            f"a residual of type resource or variant is a Handle, not {brief(handle)}"
        )
    numbers = (float(serial % 2**24 + 1) for serial in _serials)  # those that a float32 holds
    number = next(number for number in numbers if number not in _handles)
    _handles[number] = handle
    ticket = np.array(number, DTYPE.numpy)
    weakref.finalize(ticket, _handles.pop, number, None)
    return ticket


def redeem(ticket: Any) -> Handle[Any]:
    if (handle := _handles.get(float(ticket))) is None:
        raise ValidationError(
            "a residual that is a Handle cannot be copied or stored, as by a compiler or a vmap"
        )
    return handle


def tie(copy: Any, ticket: Array) -> Any:
    """Keep a ticket's Handle for as long as a framework has this copy of the ticket."""
    weakref.finalize(copy, id, ticket)
    return copy
