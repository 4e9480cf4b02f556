"""The `opforge` command."""

from __future__ import annotations

from typing import Any

import click

import opforge
from opforge.cli.browse import list_ops, show
from opforge.cli.build import build
from opforge.cli.check import check
from opforge.cli.graph_files import convert, draw, inspect
from opforge.cli.progress import showing_progress
from opforge.cli.publish import compat, docs, snapshot, stubs
from opforge.cli.run import run
from opforge.errors import OpForgeError
from opforge.support.messages import printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with showing_progress():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this one
        except (OpForgeError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error


def _print_version(ctx: click.Context, option: click.Parameter, is_given: bool) -> None:
    if is_given and not ctx.resilient_parsing:  # looking it up would slow every other command
        click.echo(f"opforge, version {opforge.__version__}")
        ctx.exit()


@click.group(
    cls=_Commands,
    commands=[
        *(list_ops, show, check, docs, stubs, snapshot, compat, build),
        *(run, inspect, draw, convert),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version and exit.",
)
def main() -> None:
    """Browse, check, document and run tensor ops."""
