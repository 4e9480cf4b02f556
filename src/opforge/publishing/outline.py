"""Reduces a module's source to what a stub needs of it.

A stub hides its module from type checkers, so it has to carry the module's other names too.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Set
from typing import TypeAlias

_Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_ACTIONS = (ast.Expr, ast.Assert, ast.Raise, ast.AugAssign, ast.Delete, ast.Pass)


def outline(source: str, without: Set[str]) -> tuple[str, set[str]]:
    """The source less its bodies, its actions and the names `without`; and the names it binds.

    The text expects `import typing as _typing` above it.
    """
    module = _Outliner(without).generic_visit(ast.parse(source))
    return ast.unparse(ast.fix_missing_locations(module)), set(_bound_names(module))


class _Outliner(ast.NodeTransformer):
    def __init__(self, without: Set[str]) -> None:
        self._without = without
        self._overloaded: set[str] = set()

    def visit(self, node: ast.AST) -> ast.AST | None:
        return None if isinstance(node, _ACTIONS) else super().visit(node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if getattr(node, "body", None) == [] and not isinstance(node, ast.Module):
            node.body = [_ellipsis()]  # type: ignore[attr-defined]
        if isinstance(node, ast.Try | ast.TryStar) and not (node.handlers or node.finalbody):
            node.finalbody = [_ellipsis()]
        return node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        is_main = ast.unparse(node.test) == "__name__ == '__main__'"
        self.generic_visit(node)
        return node.orelse if is_main else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        for alias in node.names:
            if _imported_as(alias) in self._without:
                # The import stays, since it also makes a submodule an attribute of its package.
                alias.asname = f"_{_imported_as(alias)}_imported"
        return None if node.module == "__future__" else node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        node.targets = [target for target in node.targets if self._keeps(target)]
        return node if node.targets else None

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node if self._keeps(node.target) else None

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        docstring, attributes = _docstring(node), dict(_instance_attributes(node))
        _Outliner(frozenset()).generic_visit(node)
        declared = set(_bound_names(node))
        # A decorator such as `dataclass` would take an annotation for a parameter of the class.
        form = "{} = _typing.cast({!r}, ...)" if node.decorator_list else "{}: {}"
        fields = [
            ast.parse(form.format(name, annotation)).body[0]
            for name, annotation in attributes.items()
            if name not in declared
        ]
        node.body = [*docstring, *node.body, *fields]
        return node

    def visit_FunctionDef(self, node: _Function) -> ast.AST | None:
        if any(ast.unparse(item).endswith("overload") for item in node.decorator_list):
            self._overloaded.add(node.name)
        elif node.name in self._overloaded or node.name in self._without or node.name == "_":
            return None
        is_generator = any(isinstance(item, ast.Yield) for item in _own_nodes(node))
        node.body = _docstring(node) or [_ellipsis()]
        # Without its `yield`, an async generator would read as a coroutine.
        return ast.FunctionDef(**dict(ast.iter_fields(node))) if is_generator else node

    visit_AsyncFunctionDef = visit_FunctionDef

    def _keeps(self, target: ast.expr) -> bool:
        if isinstance(target, ast.Name):
            return target.id not in self._without
        return isinstance(target, ast.Tuple | ast.List)


def _instance_attributes(cls: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """What methods assign to `self`. Of two with one name, the later is the better typed."""
    methods = [item for item in cls.body if isinstance(item, _Function)]
    for node in (node for method in methods for node in ast.walk(method)):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr, "_typing.Any"
    for method in reversed(methods):
        parameters = [*method.args.posonlyargs, *method.args.args, *method.args.kwonlyargs]
        types = {item.arg: item.annotation for item in parameters if item.annotation}
        for node in ast.walk(method):
            match node:
                case ast.AnnAssign(ast.Attribute(ast.Name("self"), name), annotation):
                    yield name, ast.unparse(annotation)
                case ast.Assign([ast.Attribute(ast.Name("self"), name)], ast.Name(given)):
                    if given in types:
                        yield name, ast.unparse(types[given])


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    """All that is in a scope, but not inside the functions and classes that it defines."""
    pending = list(ast.iter_child_nodes(scope))
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, (*_SCOPES, ast.comprehension)):
            pending += ast.iter_child_nodes(node)


def _bound_names(scope: ast.AST) -> Iterator[str]:
    for node in _own_nodes(scope):
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                yield name
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name
            case ast.alias():
                yield _imported_as(node)


def _imported_as(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _docstring(node: _Function | ast.ClassDef) -> list[ast.stmt]:
    return node.body[:1] if ast.get_docstring(node) else []


def _ellipsis() -> ast.stmt:
    return ast.Expr(ast.Constant(...))
