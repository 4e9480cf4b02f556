"""`opforge check`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import click

from opforge.cli.loading import load_all, load_ops, ops_option
from opforge.cli.terminal import echo, print_table
from opforge.core.op import Op
from opforge.errors import OpForgeError
from opforge.support import progress
from opforge.support.messages import brief, plural, suggest
from opforge.testing import reproduction
from opforge.testing.checking import check_op
from opforge.testing.report import CheckError, Failure, Report


@click.command()
@click.argument("source", metavar="MODULE_OR_FILE")
@click.argument("names", metavar="[OP]...", nargs=-1)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Seeds the made-up inputs.")
@click.option(
    "--all-frameworks", is_flag=True, help="Compare with PyTorch, JAX and TensorFlow, if installed."
)
@ops_option
def check(
    source: str, names: tuple[str, ...], seed: int, all_frameworks: bool, sources: tuple[str, ...]
) -> None:
    """Test the ops of a module against their declarations: all of them, or those named.

    The exit status is 1 if any has a fault.
    """
    load_all(sources)
    reports = _examine_all(_chosen(load_ops(source), names, source), seed, all_frameworks)
    print_table(("Op", "Cases", "Result", "Notes"), map(_row, reports))
    failed = [report for report in reports if not report.ok]
    for report in failed:
        echo(f"\n{report}")
    echo(f"\n{plural(len(reports) - len(failed), 'op')} passed, {len(failed)} failed")
    if failed:
        sys.exit(1)


def _chosen(ops: list[Op], names: Sequence[str], source: str) -> list[Op]:
    known = [op.name for op in ops]
    for name in names:
        if name not in known:
            raise click.ClickException(f"{source!r} has no op {brief(name)}{suggest(name, known)}")
    return [op for op in ops if not names or op.name in names]


def _examine_all(ops: list[Op], seed: int, all_frameworks: bool) -> list[Report]:
    reports = []
    with redirect_stdout(sys.stderr):  # what kernels print must not mix with the table
        for op in progress.counting("Checking ops", ops):
            with progress.task(op.name):
                reports.append(_examine(op, seed, all_frameworks))
    return reports


def _examine(op: Op, seed: int, all_frameworks: bool) -> Report:
    """An op whose declaration or samples are broken fails, and the others are still checked."""
    try:
        return check_op(op, seed=seed, all_frameworks=all_frameworks)
    except CheckError as error:
        return error.report
    except OpForgeError as error:
        failure = Failure("declaration", str(error), reproduction.recheck(op, None, seed, ""))
        return Report(op.name, 0, (), (failure,), ())


def _row(report: Report) -> tuple[object, ...]:
    checks = dict.fromkeys(failure.check for failure in report.failures)
    result = "ok" if report.ok else f"FAILED: {', '.join(checks)}"
    return report.op, report.cases, result, "; ".join(report.notes)
