"""Finds ops by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from opforge.defs.naming import function_name
from opforge.errors import OpLookupError, check_replaceable
from opforge.plugins import STANDARD, load_plugins
from opforge.support.forks import new_lock
from opforge.support.messages import brief, listing, suggest

if TYPE_CHECKING:
    from opforge.core.op import Op

_lock = new_lock()
_revision = 0
"""Counts changes to any registry or op, so that a look-up can tell that it was overtaken."""
_remembered: list[tuple[object, str]] = []
"""The look-ups that namespaces hold as attributes, until the next change."""


def revision() -> int:
    return _revision


def note_change() -> None:
    global _revision
    with _lock:
        _revision += 1


class Registry:
    """A set of ops, apart from any other. `registry.ops.my` is `registry.get("My")`."""

    def __init__(self) -> None:
        # A draft stands above the op that it redefines, which comes back if the draft fails.
        self._stacks: dict[str, tuple[Op, ...]] = {}
        self._names_by_path: dict[str, frozenset[str]] = {}
        self.ops: Any = _Namespace(self, "")

    def get(self, name: str) -> Op:
        """The op of this name. Raises a LookupError if there is none."""
        found = self._first(lambda registry: registry._stacks.get(name, ())[-1:])
        if not found:
            hint = suggest(str(name), (op.name for op in self))
            raise OpLookupError(f"there is no op {brief(name)}{hint}")
        return _only(found, name)

    def __contains__(self, name: str) -> bool:
        return bool(self._first(lambda registry: registry._stacks.get(name, ())))

    def _holds(self, op: Op) -> bool:
        """Whether `op` is the latest that was declared here under its name."""
        return self._stacks.get(op.name, ())[-1:] == (op,)

    def __iter__(self) -> Iterator[Op]:
        """The ops in order of name, without those that are shadowed."""
        registries = [registry for tier in self._tiers() for registry in tier]
        tops = {
            name: stack[-1] for r in registries[::-1] for name, stack in r._stacks.copy().items()
        }
        return (tops[name] for name in sorted(tops))

    def _tiers(self) -> Iterator[list[Registry]]:
        """Where to look. An op in one tier shadows those in later ones."""
        yield [self]

    def _first(self, search: Callable[[Registry], Iterable[Op]]) -> list[Op]:
        for tier in self._tiers():
            if found := [op for registry in tier for op in search(registry)]:
                return found
        return []

    def _under(self, path: str) -> list[Op]:
        """The ops with this path under `ops`, or inside the namespace that has it."""
        stacks = [self._stacks.get(name) for name in sorted(self._names_by_path.get(path, ()))]
        return [stack[-1] for stack in stacks if stack]

    def _enter(self, op: Op, replace: bool) -> None:
        with _lock:
            stack = self._stacks.get(op.name, ())
            if op in stack:
                return
            if stack:
                check_replaceable(f"op {op.name}", stack[-1].origin, op.origin, replace)
            parts = function_name(op.name).split(".")
            for path in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
                self._names_by_path[path] = self._names_by_path.get(path, frozenset()) | {op.name}
            self._set(op.name, (*stack, op))

    def _withdraw(self, op: Op) -> None:
        with _lock:
            self._set(op.name, tuple(x for x in self._stacks.get(op.name, ()) if x is not op))

    def _settle(self, op: Op) -> None:
        """Forget what `op` redefined, now that it can no longer fail."""
        with _lock:
            if op in (stack := self._stacks.get(op.name, ())):
                self._stacks[op.name] = stack[stack.index(op) :]

    def _set(self, name: str, stack: tuple[Op, ...]) -> None:
        if stack:
            self._stacks[name] = stack
        else:
            self._stacks.pop(name, None)
        note_change()
        for namespace, attribute in _remembered:
            vars(namespace).pop(attribute, None)
        _remembered.clear()


class _DefaultRegistry(Registry):
    def _tiers(self) -> Iterator[list[Registry]]:
        yield [self]
        plugins = load_plugins()
        yield [self]  # a plugin may register here as it is imported
        others = [plugin for name, plugin in plugins.items() if name != STANDARD]
        yield [plugin for plugin in others if isinstance(plugin, Registry)]
        yield from STANDARD_OPS._tiers()


class _StandardRegistry(Registry):
    """Holds Const and Placeholder itself, and shows the standard library's ops beside them."""

    def _tiers(self) -> Iterator[list[Registry]]:
        yield [self]
        if isinstance(library := load_plugins().get(STANDARD), Registry):
            yield [library]


class _Namespace(ModuleType):
    """Ops under their snake_case names. As it is a module, torch.compile can look them up too."""

    __getattribute__ = object.__getattribute__  # a module's own is slow to find nothing

    def __init__(self, registry: Registry, prefix: str) -> None:
        super().__init__(f"opforge.ops.{prefix}".removesuffix("."))
        self.__registry, self.__prefix = registry, prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name.endswith("__"):  # tools probe for these
            raise AttributeError(name)
        revision = _revision
        found = self.__find(name)
        with _lock:
            if revision == _revision:  # as a plain attribute, it is found without coming here
                _remembered.append((self, name))
                vars(self)[name] = found
        return found

    def __find(self, name: str) -> Any:
        path = self.__prefix + name
        ops = self.__registry._first(lambda registry: registry._under(path))
        if not ops:
            raise OpLookupError(f"there is no op {brief(path)}{suggest(name, dir(self))}")
        if all(function_name(op.name) != path for op in ops):
            return _Namespace(self.__registry, path + ".")
        return _only(ops, path)

    def __dir__(self) -> list[str]:
        paths = (function_name(op.name) for op in self.__registry)
        inside = (p.removeprefix(self.__prefix) for p in paths if p.startswith(self.__prefix))
        return sorted({path.partition(".")[0] for path in inside})

    def __reduce__(self) -> tuple[Any, ...]:
        return _Namespace, (self.__registry, self.__prefix)

    def __repr__(self) -> str:
        return f"<ops {self.__prefix}*>"


def _only(ops: list[Op], name: str) -> Op:
    if len(ops) > 1:
        places = listing(f"{op.name} at {op.origin}" for op in ops)
        raise OpLookupError(f"the name {name!r} is ambiguous: it could be {places}")
    return ops[0]


DEFAULT: Registry = _DefaultRegistry()
STANDARD_OPS: Registry = _StandardRegistry()
"""The standard ops alone, whatever users have shadowed."""

ops: Any = DEFAULT.ops
"""Every op under its name in snake_case: `of.ops.mat_mul` is `get_op("MatMul")`."""


def get_op(name: str) -> Op:
    """The op of this name: the user's if there is one, else a plugin's, else the standard one."""
    return DEFAULT.get(name)
