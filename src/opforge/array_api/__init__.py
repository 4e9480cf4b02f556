"""The array API standard, for values whose own library does not provide it.

A `Namespace` holds all that the standard says about arguments, dtypes and shapes. It computes
through a `Backend`, which knows one kind of value and a few primitives on it.
"""

from opforge.array_api.array import Array, unwrapped
from opforge.array_api.backend import Backend
from opforge.array_api.elementwise import binary, unary
from opforge.array_api.namespace import Namespace
from opforge.array_api.promotion import FLOATING, INTEGRAL, REAL, REAL_FLOATING
from opforge.errors import NotCoveredError

__all__ = [
    "FLOATING",
    "INTEGRAL",
    "REAL",
    "REAL_FLOATING",
    "Array",
    "Backend",
    "Namespace",
    "NotCoveredError",
    "binary",
    "unary",
    "unwrapped",
]
