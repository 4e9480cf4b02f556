"""Keeps `torch.compile` out of the code besides ops that a compiled function may call.

The compiler would rewrite its NumPy in terms of PyTorch. A branch or a loop's body is still
compiled, since only the steps around it are hidden.
"""

from contextlib import suppress

from opforge.bridges.torch.private import hide_from_compiler
from opforge.data import operators
from opforge.errors import ReleaseError
from opforge.functions import control
from opforge.functions.function import Function

# The program may have no use for the bridge, which reports a wrong release when it is used.
with suppress(ReleaseError):
    hide_from_compiler(operators.apply, Function.__call__, Function.inline, *control.OWN_STEPS)
