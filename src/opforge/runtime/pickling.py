"""How an op travels to another process.

An op that a module declares as it is imported goes by name, like a function. Any other goes
by value: its declaration and its functions, which pickle or cloudpickle then see to.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from opforge.defs.op_def import OpDef
from opforge.errors import OpLookupError
from opforge.location import MAIN, Origin
from opforge.plugins import load_plugins
from opforge.scope import entered

if TYPE_CHECKING:
    from opforge.runtime.op import Op

_by_name: WeakValueDictionary[tuple[str | None, str], Op] = WeakValueDictionary()
_by_token: WeakValueDictionary[bytes, Op] = WeakValueDictionary()
_tokens: WeakKeyDictionary[Op, tuple[bytes, bool]] = WeakKeyDictionary()
"""What identifies an op that went by value, and whether it is the original."""


def track(op: Op) -> None:
    if op._registry:
        _by_name[op.origin.importer, op.name] = op


def reduce(op: Op) -> tuple[Any, ...]:
    if op.parent:
        return getattr, (op.parent, "gradient_op")
    modules = list(dict.fromkeys(origin.importer for origin in _origins(op)))
    is_current = _by_name.get((op.origin.importer, op.name)) is op
    if is_current and all(module in sys.modules for module in modules if module != MAIN):
        # What a script adds to a module's op, such as a kernel, cannot be had by importing.
        if MAIN not in modules or _only_script_can_rebuild(op):
            return _find, (op.name, modules, op.op_def)
        if op.origin.importer != MAIN:
            modules.remove(MAIN)
            return _find, (op.name, modules, op.op_def), _additions(op), None, None, _add
    token, _ = _tokens.setdefault(op, (os.urandom(16), True))
    _by_token[token] = op
    arguments = type(op), token, op.op_def, op.origin
    return _revive, arguments, _contents(op), None, None, _fill


def _origins(op: Op) -> list[Origin]:
    gradient_kernels = op.gradient_op.kernels if op.gradient_op else ()
    parts = [op, *op.kernels, op.gradient_rule, *gradient_kernels, op.decomposed]
    return [part.origin for part in parts if part]


def _only_script_can_rebuild(op: Op) -> bool:
    """Whether the op has lambdas, which plain pickle cannot send but a spawned script remakes."""
    if sys._getframe(3).f_globals.get("__name__", "").startswith("cloudpickle"):
        return False
    try:
        pickle.dumps(_contents(op) if op.origin.importer == MAIN else _additions(op))
    except (AttributeError, pickle.PicklingError):
        return all(o.module == MAIN for o in _origins(op) if o.importer == MAIN) and hasattr(
            sys.modules[MAIN], "__file__"
        )
    return False


def _find(name: str, modules: list[str], op_def: OpDef) -> Op:
    load_plugins()
    for module in modules:
        try:
            with entered(None):
                importlib.import_module(module)
        except ImportError as error:
            raise OpLookupError(f"op {name} needs the module {module!r}: {error}") from error
    op = _by_name.get((modules[0], name))
    if op is None:
        raise OpLookupError(f"the module {modules[0]!r} does not declare op {name} when imported")
    if op.op_def.to_dict() != op_def.to_dict():
        raise OpLookupError(f"op {name} is declared differently here, at {op.origin}")
    return op


def _additions(op: Op) -> tuple[Any, ...]:
    """The kernels, gradient and decomposition that the running script registered."""

    def from_script(owner: Op | None) -> list[Any]:
        return [k for k in (owner.kernels if owner else ()) if k.origin.importer == MAIN]

    rules = op.gradient_rule, op.decomposed
    ours = [rule if rule and rule.origin.importer == MAIN else None for rule in rules]
    return from_script(op), from_script(op.gradient_op), *ours


def _add(op: Op, additions: tuple[Any, ...]) -> None:
    kernels, gradient_kernels, rule, decomposed = additions
    if gradient_kernels and op.gradient_op is None:
        op.gradient_op = op._derive(gradient_kernels[0].origin)
    for owner, added in ((op, kernels), (op.gradient_op, gradient_kernels)):
        for kernel in added:
            assert owner
            owner._table = owner.kernel_table.with_kernel(kernel, replace=True)
    op.gradient_rule = rule or op.gradient_rule
    op.decomposed = decomposed or op.decomposed


def _contents(op: Op) -> tuple[Any, ...]:
    gradient_kernels = op.gradient_op.kernels if op.gradient_op else ()
    return op._draft.rules, (op.kernels, gradient_kernels, op.gradient_rule, op.decomposed)


def _revive(cls: type[Op], token: bytes, op_def: OpDef, origin: Origin) -> Op:
    op = _by_token.get(token)
    if op is None:
        op = _by_token[token] = cls(op_def, origin, None)
        _tokens[op] = token, False
    return op


def _fill(op: Op, contents: tuple[Any, ...]) -> None:
    rules, additions = contents
    _, is_original = _tokens[op]
    if not is_original:
        op._draft.rules = rules
        _add(op, additions)
