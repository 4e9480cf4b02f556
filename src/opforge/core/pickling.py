"""How an op travels to another process.

An op that a module declares as it is imported goes by name, like a function. Any other goes
by value: its declaration and its functions, which pickle or cloudpickle then see to.
"""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from collections.abc import Set
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from attrs import evolve

from opforge._moved import MOVED
from opforge.binding.rules import RuleSource
from opforge.core.derivative import Derivative
from opforge.core.derived_ops import Mode
from opforge.core.registry import note_change
from opforge.defs.op_def import OpDef
from opforge.dispatch.table import KernelTable
from opforge.errors import OpLookupError
from opforge.plugins import load_plugins
from opforge.support.location import MAIN, Origin, user_frame
from opforge.support.scope import outside_graphs

if TYPE_CHECKING:
    from opforge.core.op import Op

_by_name: WeakValueDictionary[tuple[str | None, str], Op] = WeakValueDictionary()
_by_token: WeakValueDictionary[bytes, Op] = WeakValueDictionary()
_tokens: WeakKeyDictionary[Op, tuple[bytes, bool]] = WeakKeyDictionary()
"""What identifies an op that went by value, and whether it is the original."""


class _Part(NamedTuple):
    """Something that was registered on an op."""

    role: str
    item: Any
    path: tuple[Mode, ...] = ()
    """It leads from the op to the derived op that has the item."""

    @property
    def importer(self) -> str | None:
        importer: str | None = self.item.origin.importer
        return importer


def track(op: Op) -> None:
    if op._registry:
        _by_name[op.origin.importer, op.name] = op


def reduce(op: Op) -> tuple[Any, ...]:
    if op.parent:
        mode = Mode.of(op.name)
        assert mode
        return _derived_op, (op.parent, mode)
    parts = _parts(op)
    modules = list(dict.fromkeys([op.origin.importer, *(part.importer for part in parts)]))
    # What a script or a thread adds to a module's op, such as a kernel, no import can bring.
    added = [part for part in parts if not part.item.origin.is_importable]
    if _by_name.get((op.origin.importer, op.name)) is op:
        is_repeatable = all(module in sys.modules for module in modules)
        is_imported = op.origin.is_importable and not added
        if is_imported or (is_repeatable and _only_script_can_remake(op, parts)):
            return _find, (op.name, modules, op.op_def, _script_lines(parts))
        if op.origin.is_importable:
            imports = [module for module in modules if all(p.importer != module for p in added)]
            return _find, (op.name, imports, op.op_def), added, None, None, _attach
    token, _ = _tokens.setdefault(op, (os.urandom(16), True))
    _by_token[token] = op
    # The functions come afterwards, as state, since they may refer to the op.
    arguments = type(op), token, op.op_def, op.origin
    return _revive, arguments, (op._draft.rules, parts), None, None, _fill


def _derived_op(parent: Op, mode: Mode) -> Op | None:
    return parent.derivative.derived_op(mode)


def _parts(op: Op, path: tuple[Mode, ...] = ()) -> list[_Part]:
    parts = [_Part("kernel", kernel, path) for kernel in op.kernels]
    for mode, derived in zip(Mode, (op.gradient_op, op.derivative.jvp_op), strict=True):
        parts += _parts(derived, (*path, mode)) if derived else []
    rules = _Part("gradient_rule", op.gradient_rule, path), _Part("decomposed", op.decomposed, path)
    return parts + [part for part in rules if part.item]


def _attach(op: Op, parts: list[_Part]) -> None:
    for role, item, path in parts:
        owner = op
        for mode in (Mode.REVERSE,) if role == "gradient_kernel" else path:  # as release 0.1 has it
            owner = _attached_op(owner, mode, item.origin)
        if role == "gradient_rule":
            owner._revise(rule=item)
        elif role == "decomposed":
            owner._revise(decomposition=item)
        else:
            owner._table = owner.kernel_table.with_kernel(item, replace=True)
            note_change()


def _attached_op(op: Op, mode: Mode, origin: Origin) -> Op:
    if mode is Mode.FORWARD:
        derived = op.derivative.jvp_op or op._derive(origin, mode)
        op._revise(jvp_op=derived)
    else:  # a rule that still holds comes later among the parts
        derived = op.gradient_op or op._derive(origin, mode)
        op._revise(rule=None, gradient_op=derived)
    return derived


def _only_script_can_remake(op: Op, parts: list[_Part]) -> bool:
    """Whether a script gave the op lambdas, which a spawned process gets by running it again."""
    pickler = user_frame()[0].f_globals.get("__name__", "")
    if pickler.startswith("cloudpickle") or not hasattr(sys.modules[MAIN], "__file__"):
        return False
    added: list[Any] = [part.item for part in parts if part.importer == MAIN]
    is_declared_here = op.origin.importer == MAIN
    if any(item.origin.module != MAIN for item in (added + [op] * is_declared_here)):
        return False
    try:
        pickle.dumps((added, op._draft.rules if is_declared_here else None))
    except (AttributeError, pickle.PicklingError):
        return True
    return False


def _script_lines(parts: list[_Part]) -> set[int]:
    return {part.item.origin.location.line for part in parts if part.importer == MAIN}


def _find(name: str, modules: list[str], op_def: OpDef, script_lines: Set[int] = frozenset()) -> Op:
    load_plugins()
    modules = [MOVED.get(module, module) for module in modules]
    for module in modules:
        try:
            outside_graphs(importlib.import_module, module)
        except ImportError as error:
            raise OpLookupError(f"op {name} needs the module {module!r}: {error}") from error
    op = _by_name.get((modules[0], name))
    if op is None:
        raise OpLookupError(f"the module {modules[0]!r} does not declare op {name} when imported")
    if _interface(op.op_def) != _interface(op_def):
        raise OpLookupError(f"op {name} is declared differently here, at {op.origin}")
    if missing := script_lines - _script_lines(_parts(op)):
        raise OpLookupError(
            f"op {name} lacks what line {min(missing)} of the script registered, as that line has "
            "not run in this process. Move it to the top level, or use functions and not lambdas"
        )
    return op


def _interface(op_def: OpDef) -> dict[str, Any]:
    """What callers rely on. A later release of a module may change the rest."""
    return evolve(op_def.without_docs(), saves=None, linear=()).to_dict()


def _revive(cls: type[Op], token: bytes, op_def: OpDef, origin: Origin) -> Op:
    op = _by_token.get(token)
    if op is None:
        op = _by_token[token] = cls(op_def, origin, None)
        _tokens[op] = token, False
    return op


def _fill(op: Op, state: tuple[list[RuleSource], list[_Part]]) -> None:
    _, is_original = _tokens[op]
    if not is_original:
        op._draft.rules, parts = state
        op._table = KernelTable(op.op_def)
        op.derivative = Derivative(op)
        _attach(op, parts)
