"""What a release offered, and the files that it wrote. Each release has a folder in `release`."""

import contextlib
import importlib
import inspect
import json
import sys
from pathlib import Path
from types import ModuleType

import opforge as of
from opforge.cli import main

FIRST = Path(__file__).parent / "release" / "d399510"

_PLUMBING = {"init", "new", "attrs_post_init", "repr", "str", "getattr", "setattr", "delattr"}
_PLUMBING |= {"reduce", "getstate", "setstate", "getnewargs", "replace"}


@contextlib.contextmanager
def stored_ops(folder=FIRST):
    """The user's module that the stored files refer to, imported afresh and under no path."""
    module = sys.modules["stored_ops"] = ModuleType("stored_ops")
    source = (folder / "stored_ops.py").read_text(encoding="utf-8")
    try:
        exec(compile(source, "stored_ops.py", "exec"), vars(module))
        yield module
    finally:
        del sys.modules["stored_ops"]


def offered(group, folder=FIRST):
    """What `names_in` a module, `standard_ops` or `commands` gave in that release."""
    lines = (folder / "interface.jsonl").read_text(encoding="utf-8").splitlines()
    return {name: words for own, name, words in map(json.loads, lines) if own == group}


def broken(group, now):
    """For each name that a released program can no longer use as it did, the reasons."""
    found = {
        name: ["it is gone"]
        if name not in now
        else old is not None and breaks(old, now[name] or [])
        for name, old in offered(group).items()
    }
    assert found, f"the release has no {group}"
    return {name: reasons for name, reasons in found.items() if reasons}


def breaks(old, new):
    """The calls that `old` parameters took, and that `new` ones refuse or read differently."""

    def bare(parameter):
        return parameter.partition("=")[0].strip(":/")

    def default(parameter):
        return parameter.partition("=")[2]

    def by_position(parameters):
        return [p for p in parameters if not p.startswith(("*", ":"))]

    def by_keyword(parameters):
        return {bare(p): p for p in parameters if p[0] != "*" and "/" not in p.partition("=")[0]}

    def stars(parameters):
        return {p.count("*") for p in parameters if p.startswith("*")}

    found, kept = [], set()
    successors = dict(zip(by_position(old), by_position(new), strict=False))
    for parameter in (p for p in old if not p.startswith("*")):
        now = [successors.get(parameter)] if parameter in by_position(old) else []
        now += [by_keyword(new).get(bare(parameter))] if bare(parameter) in by_keyword(old) else []
        kept.update(now)
        if None in now or len(set(now)) > 1:
            found.append(f"{bare(parameter)} is gone, or has moved")
        elif default(parameter) and default(parameter) != default(now[0]):
            found.append(f"{bare(parameter)} has another default")
    found += [f"{bare(p)} is required" for p in new if not (p in kept or default(p) or p[0] == "*")]
    return found + [f"{'*' * count} is gone" for count in stars(old) - stars(new)]


def names_in(module_name):
    """Each export of a module, and each member of its classes, with its parameters."""
    module, names = importlib.import_module(module_name), {}
    for name in module.__all__:
        export = getattr(module, name)
        names[name] = _parameters(export)
        if isinstance(export, type):
            for member in _members(export):
                names[f"{name}.{member}"] = _parameters(getattr(export, member))
    return names


def standard_ops():
    return {name: _parameters(getattr(of.ops, name)) for name in dir(of.ops)}


def commands():
    """Each command's arguments in order, then its flags, with `=` after one that takes a value."""
    return {
        name: [p.name + "..." * (p.nargs == -1) for p in command.params if not _is_option(p)]
        + [flag + "=" * (not p.is_flag) for p in command.params if _is_option(p) for flag in p.opts]
        for name, command in {"opforge": main, **main.commands}.items()
    }


def _is_option(parameter):
    return parameter.param_type_name == "option"


def _members(cls):
    """The public members and the operators that opforge gives a class, short of OpForgeError's."""
    bases = [cls] if issubclass(cls, Exception) else cls.__mro__
    ours = [base for base in bases if base.__module__.startswith("opforge")]
    return sorted(
        {
            name
            for base in ours
            for name in vars(base)
            if not (name.startswith("_") or name.endswith("_"))
            or (
                name.startswith("__")
                and inspect.isfunction(getattr(cls, name, None))
                and name[2:-2] not in _PLUMBING
            )
        }
    )


def _parameters(function):
    """As in a `def`, but with a mark on each: `x/` is positional only, and `:x` keyword only."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [_spell(parameter) for parameter in parameters if parameter.name != "self"]


def _spell(parameter):
    form = ("{}/", "{}", "*{}", ":{}", "**{}")[parameter.kind]
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return form.format(parameter.name) + default
