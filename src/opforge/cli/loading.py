"""Imports the module or file that a command is given, and finds the ops in it."""

from __future__ import annotations

import importlib
import os
import sys
import traceback
from collections.abc import Iterable
from contextlib import redirect_stdout
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

import click

from opforge.core.op import Op
from opforge.core.registry import DEFAULT, Registry
from opforge.errors import OpForgeError
from opforge.support.messages import printable

ops_option = click.option(
    "--ops",
    "sources",
    multiple=True,
    metavar="MODULE_OR_FILE",
    help="Import this first, for the ops and kernels that it registers. May be repeated.",
)


def load_module(source: str) -> ModuleType:
    """What the module prints goes to stderr, so that it cannot mix with a command's output."""
    path = Path(source)
    is_path = path.suffix == ".py" or os.sep in source
    if is_path and not path.exists():
        raise click.ClickException(f"there is no file {source!r}")
    try:
        with redirect_stdout(sys.stderr):
            return _import_path(path.resolve()) if is_path else _import(source, Path.cwd())
    except OpForgeError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise click.ClickException(f"there is no module {source!r}") from error
        raise click.ClickException(f"importing {source!r} failed:\n{_describe(error)}") from error


def load_ops(source: str) -> list[Op]:
    """The ops that a module or package declares or adds kernels to, in order of name."""
    module = load_module(source)

    def is_inside(name: str | None) -> bool:
        return f"{name}.".startswith(f"{module.__name__}.")

    candidates = list(DEFAULT)
    for value in list(vars(module).values()):
        if isinstance(value, Op | Registry):
            candidates += value if isinstance(value, Registry) else [value]
    ops = [
        op
        for op in dict.fromkeys(candidates)
        if is_inside(op.origin.module) or any(is_inside(k.origin.module) for k in op.kernels)
    ]
    if not ops:
        raise click.ClickException(f"{source!r} declares no ops")
    return sorted(ops, key=lambda op: op.name)


def load_all(sources: Iterable[str]) -> None:
    for source in sources:
        load_module(source)


def _import(name: str, folder: Path) -> ModuleType:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    return importlib.import_module(name)


def _import_path(path: Path) -> ModuleType:
    """Under the name that `import` would give it, so that its ops are declared only once."""
    parts = [] if path.stem == "__init__" else [path.stem]
    root = path.parent
    while (root / "__init__.py").exists():
        parts.insert(0, root.name)
        root = root.parent
    if len(parts) > 1 or path.is_dir() or path.stem == "__init__":
        return _import(".".join(parts), root)
    name = path.stem
    while name in sys.modules:  # such as a user's random.py
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec
    assert spec.loader
    sys.path.insert(0, str(root))
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe(error: BaseException) -> str:
    """The error with the user's own frames."""
    report = traceback.TracebackException.from_exception(error)
    ours = (__file__, importlib.__file__)
    report.stack[:] = [
        f for f in report.stack if f.filename not in ours and "<frozen" not in f.filename
    ]
    return printable("".join(report.format()).rstrip())
