"""`opforge list` and `opforge show`."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from textwrap import indent

import click

from opforge.cli.loading import load_all, load_ops, ops_option
from opforge.cli.terminal import echo, print_table
from opforge.core.op import Op
from opforge.core.registry import DEFAULT
from opforge.data.frameworks import TITLES
from opforge.data.libraries import CPU, NUMPY
from opforge.defs.naming import function_name
from opforge.dispatch.selection import Demand
from opforge.publishing.derivatives import derivative_facts


@click.command("list")
@click.argument("source", metavar="[MODULE_OR_FILE]", required=False)
@ops_option
def list_ops(source: str | None, sources: tuple[str, ...]) -> None:
    """List the ops of a module, or else every op."""
    load_all(sources)
    rows = [
        (
            op.name,
            function_name(op.name),
            ", ".join(sorted({kernel.options.place for kernel in op.kernels})) or "none",
            " ".join(op.op_def.summary.split()),
        )
        for op in (load_ops(source) if source else DEFAULT)
    ]
    print_table(("Op", "In of.ops", "Kernels", "Summary"), rows)


@click.command()
@click.argument("name", metavar="OP")
@ops_option
def show(name: str, sources: tuple[str, ...]) -> None:
    """Show an op's signature and kernels, and where each was registered."""
    load_all(sources)
    op = _find(name)
    echo(f"{op.__doc__}\n")
    if op.op_def.residuals:
        entries = (f"{arg}\n{indent(arg.doc, 8 * ' ')}".rstrip() for arg in op.op_def.residuals)
        echo("\n    ".join(["Residuals:", *entries]) + "\n")
    if facts := list(derivative_facts(op)):
        echo("\n    ".join(["Derivatives:", *facts]) + "\n")
    echo(f"Declared at {op.origin}\n")
    if op.derivative.origin:
        echo(f"Gradient at {op.derivative.origin}\n")
    if op.derivative.jvp_op:
        echo(f"Jvp at {op.derivative.jvp_op.origin}\n")
    if op.decomposed:
        echo(f"Decomposition at {op.decomposed.origin}\n")
    if not op.kernels:
        echo("No kernels")
        return
    rows = [
        (kernel.name, kernel.options.place, kernel.options.describe(op.op_def), kernel.origin)
        for kernel in op.kernels
    ]
    print_table(("Kernel", "Device", "For", "Registered at"), rows)
    if any(kernel.options.library != NUMPY for kernel in op.kernels):
        echo("")
        choices = [
            (title, _preferences(op, name)) for name, title in {NUMPY: "NumPy", **TITLES}.items()
        ]
        print_table(("Called from", "Tries in turn"), choices)


def _preferences(op: Op, framework: str) -> str:
    """Kernels of equal standing are joined by "or": the narrowest that fits a call runs."""
    demand, tiers = Demand(framework, CPU.name), defaultdict(list)
    names = Counter(name for name, _ in {(x.name, x.options.library) for x in op.kernels})
    for kernel in op.kernels:
        options = kernel.options
        if not options.label:
            place = "" if options.device in (None, CPU.name) else f" on {options.device}"
            library = f" ({options.library})" if names[kernel.name] > 1 else ""
            tiers[-options.priority, demand.distance(kernel)].append(kernel.name + library + place)
    steps = [" or ".join(dict.fromkeys(tiers[standing])) for standing in sorted(tiers)]
    return ", then ".join(steps + ["the decomposition"] * bool(op.decomposed))


def _find(name: str) -> Op:
    """By its own name or its snake_case one."""
    if name not in DEFAULT and any(function_name(op.name) == name for op in DEFAULT):
        op: Op = operator.attrgetter(name)(DEFAULT.ops)
        return op
    return DEFAULT.get(name)
