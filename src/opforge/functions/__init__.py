"""Functions made of ops, and the control flow that is built from them."""

from opforge.functions.control import cond, while_loop
from opforge.functions.function import Function
from opforge.functions.tracing import trace

__all__ = ["Function", "cond", "trace", "while_loop"]
